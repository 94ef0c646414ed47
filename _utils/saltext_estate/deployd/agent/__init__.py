"""The installed agent: its systemd units, its OpenZiti identity and its bootstrap grant."""
