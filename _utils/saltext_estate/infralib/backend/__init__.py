"""Reads and writes what an account keeps in its bucket: state, outputs, the lock, plans and the config."""
