"""Figures and HTML, drawn from plain typed records.

Each module defines the records that it draws, and knows no result. plotly is imported only when a
figure is made.
"""
