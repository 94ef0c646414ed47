"""What every system shares. Nothing here knows a particular system."""
