"""The Kubernetes clusters that Rancher manages, which it calls downstream clusters."""
