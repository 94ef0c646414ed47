"""Drives many devices from one process, on the master or on a gateway, with no proxy for any of them."""
