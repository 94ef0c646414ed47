"""Typed changes, and how they are recorded in a dry run, made in a real run, and checked against a plan."""
