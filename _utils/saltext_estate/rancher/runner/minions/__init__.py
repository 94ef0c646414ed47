"""The master's work on the minions of nodes: waiting for them, and accepting or deleting their keys."""
