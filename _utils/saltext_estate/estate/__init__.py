"""What spans all systems."""
