"""Test beds for Infralib: clouds, OpenTofu, git and a module repository."""
