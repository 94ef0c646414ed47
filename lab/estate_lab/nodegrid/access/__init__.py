"""What is cabled to a unit, and who uses it: serial ports, routers, outlets, sessions and events."""
