"""Throwaway hosts in Linux namespaces, with a real systemd, dpkg and Salt minion. They need root."""
