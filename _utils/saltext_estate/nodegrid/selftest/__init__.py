"""``nodegrid.selftest``: tries the pack's assumptions on a unit, and only reads."""
