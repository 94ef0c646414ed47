"""The minions' side of a running cluster's upkeep: snapshots, certificates, upgrades and membership."""
