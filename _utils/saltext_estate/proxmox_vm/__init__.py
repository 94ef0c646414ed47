"""Proxmox VE virtual machines, cloned from templates."""
