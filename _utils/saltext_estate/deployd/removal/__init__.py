"""What pillar has added to a host, and its removal once it has left pillar."""
