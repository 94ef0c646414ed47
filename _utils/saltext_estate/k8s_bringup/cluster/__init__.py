"""The cluster itself: its identity, health, readiness, join tokens, backup and rebuild."""
