"""
Backups of a device's settings: the snapshot, its text format, the git repository and the restore plan.

The runner functions that use these are in ``fleet.operations``.
"""
