"""Stand-ins for the programs that run on a node: Rancher's installer and agents, and ``docker``."""
