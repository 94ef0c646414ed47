"""Turns a step into the files that the agent would write."""
