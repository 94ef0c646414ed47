"""Real Kubernetes nodes and API servers that need no registry, and stand-ins for StarlingX."""
