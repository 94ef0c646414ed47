"""Reads and drives one Application."""
