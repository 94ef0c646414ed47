"""The monky-deployd pull agent on a Docker host, and its rollout."""
