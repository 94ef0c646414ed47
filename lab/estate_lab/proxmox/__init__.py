"""A stand-in for the API of a Proxmox VE cluster. ``server`` is the entry point."""
