"""What pillar installs into the cluster: plain manifests, such as the CNI, and Helm releases."""
