"""Rancher custom clusters, and the nodes that register with them."""
