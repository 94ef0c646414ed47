"""What Rancher rolls out by itself, and the pack starts and waits for: upgrades, snapshots and restores."""
