"""Stand-ins for monky-deployd: its package, its grants and the registry that serves it."""
