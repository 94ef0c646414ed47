"""What leaves the pillar of a cluster: the record of what pillar drove, undoing it, and deleting clusters."""
