"""What Rancher does in the background: it builds, upgrades, shrinks, backs up and restores clusters."""
