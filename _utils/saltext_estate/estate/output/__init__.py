"""Formats the result of a plan or an apply, as a table for the terminal or as an HTML page."""
