"""What kubeadm does for us: build, change, reset and join."""
