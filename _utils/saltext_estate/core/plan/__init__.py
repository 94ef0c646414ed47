"""Comparing desired and actual state, and making changes so that a dry run takes the same code path."""
