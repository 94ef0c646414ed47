"""Clients for other machines: HTTP downloads, JSON APIs and the Kubernetes API."""
