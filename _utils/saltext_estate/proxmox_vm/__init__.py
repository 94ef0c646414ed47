"""
Proxmox VE virtual machines, cloned from templates.

This folder holds the pillar model, the API client and the lookup of VMs. ``commands`` is the entry point.
"""
