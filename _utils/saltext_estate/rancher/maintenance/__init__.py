"""The manager's side of work that takes a node out of service: removing, replacing and restarting it."""
