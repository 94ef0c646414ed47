"""Deletes VMs that are absent, dropped or to be replaced, and undoes what has left a VM's pillar."""
