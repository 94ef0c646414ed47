"""One run of the full demo, with every system, which several tests examine."""
