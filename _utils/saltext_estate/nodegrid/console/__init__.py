"""Work on what is cabled to a unit: consoles, logs, sessions and outlets."""
