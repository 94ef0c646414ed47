"""The node below Kubernetes: the ``Host`` that each step receives, and the steps that prepare its OS."""
