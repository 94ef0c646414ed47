"""Firmware upgrades from pillar ``nodegrid:firmware``: its model, staging the image, and flashing it."""
