"""A stand-in for Rancher, and for the programs that join a node to it."""
