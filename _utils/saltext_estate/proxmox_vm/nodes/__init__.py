"""VMs that are a Kubernetes cluster's nodes, and that only their cluster may restart, replace or delete."""
