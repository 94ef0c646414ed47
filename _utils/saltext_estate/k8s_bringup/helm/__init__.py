"""Helm repositories and releases."""
