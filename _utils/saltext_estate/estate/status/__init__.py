"""``estate.status``: how every host is, and what waits for a person."""
