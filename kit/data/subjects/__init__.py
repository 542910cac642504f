"""Rows about a real subject, from what a model knows of it."""
