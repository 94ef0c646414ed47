"""Manage the ``salt-proxy`` services that a host runs for Nodegrids. Needs root and systemd."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import salt.utils.platform

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.core.plan.recorder import Recorder
    from saltext_estate.nodegrid.proxy import services

__opts__: dict[str, Any]
__pillar__: dict[str, Any]


def __virtual__() -> str | tuple[bool, str]:
    if salt.utils.platform.is_proxy():
        return False, "nodegrid_proxies runs on the minion that hosts the proxies, not on a proxy."
    return _imports.virtual()


def _converge(name: str, step: Callable[[Recorder], None]) -> dict[str, Any]:
    recorder = Recorder(services.SYSTEM, __opts__["id"], bool(__opts__["test"]))
    return state_return(name, recorder.dry_run, lambda: recorder.run(step).to_salt())


def running(name: str) -> dict[str, Any]:
    """
    Ensure that each device in pillar ``nodegrid:proxies:devices`` has a running proxy on this host.

    A proxy whose configuration changes is restarted. Those under ``absent`` are removed. One that has
    merely left pillar stays, with a warning, until a saved plan removes it.

    .. code-block:: yaml

        nodegrid-proxies:
          nodegrid_proxies.running: []
    """
    return _converge(name, partial(services.converge, __pillar__, __opts__))


def absent(name: str) -> dict[str, Any]:
    """
    Stop and remove every proxy that ``running`` has set up. Their keys, caches and logs stay.

    .. code-block:: yaml

        nodegrid-proxies-clean:
          nodegrid_proxies.absent: []
    """
    return _converge(name, services.remove_all)
