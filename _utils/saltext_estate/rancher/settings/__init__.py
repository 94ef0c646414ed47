"""A cluster's declared settings: API fields, the Kubernetes version, secrets, and the nodes' labels."""
