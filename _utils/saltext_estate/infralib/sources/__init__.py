"""Reads the module repositories that a config names, and chooses the release of each module."""
