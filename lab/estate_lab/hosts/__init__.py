"""Test hosts in namespaces, with a real systemd, dpkg and Salt minion. They need root."""
