"""From a prepared host to a ready Kubernetes controller, safe to replay."""
