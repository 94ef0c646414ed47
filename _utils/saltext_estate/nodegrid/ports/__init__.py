"""Pillar ``nodegrid:ports``: the names, settings and grants of physical ports."""
