"""Figures and HTML for the results, which load a module here when they are first shown.

A view reads a result, and knows nothing of models. plotly is imported only when a figure is made.
"""
