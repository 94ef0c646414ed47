"""Pillar ``nodegrid:proxies``: the devices for which a host runs a ``salt-proxy``."""

from __future__ import annotations

from ..core.config import Model


class Proxies(Model):
    """The `salt-proxy` services of this host."""
