"""Formats the rows of a plan or an apply, as text for the terminal or as an HTML page."""
