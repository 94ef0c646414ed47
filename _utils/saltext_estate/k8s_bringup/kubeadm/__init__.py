"""Everything that runs kubeadm: building, reconfiguring, resetting and joining a cluster."""
