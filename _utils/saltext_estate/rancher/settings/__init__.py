"""A cluster's declared settings: their API fields, their Kubernetes version and their secrets."""
