"""The names and the syntax of the options in a Proxmox VM's configuration. Nothing here does any I/O."""
