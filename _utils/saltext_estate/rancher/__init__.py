"""
Rancher custom clusters, their nodes and their kubeconfigs.

The files here run on the manager, which is the minion that holds pillar ``rancher`` and the API key.
"""
