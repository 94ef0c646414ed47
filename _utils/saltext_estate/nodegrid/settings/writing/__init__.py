"""Sending planned edits to a device: the CLI lines, the transactions, and the lock-out checks."""
