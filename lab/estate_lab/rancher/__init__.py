"""
A stand-in for a Rancher server, and for the programs that join a node to it.

``server`` is the entry point. It was written from Rancher's source, and shares no code with the product.
"""
