"""Implements the commands that neither plan nor apply a step."""
