"""The ``deployd`` runner: the master's side of a rollout, each host's side, and the fleet's status."""
