"""Proxy minions: the services for pillar ``nodegrid:proxies``, and a proxy's side of a stage."""
