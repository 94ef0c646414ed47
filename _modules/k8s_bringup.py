"""
Inspect the Kubernetes node that pillar ``k8s_bringup`` declares. The minion must run as root.

Except for ``steps``, these functions render pillar on each call, so they need no ``saltutil.refresh_pillar``.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="k8s_bringup") as _imports:
    from saltext_estate.core.errors import as_salt_error
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.k8s_bringup import pillar
    from saltext_estate.k8s_bringup import plan as _plan
    from saltext_estate.k8s_bringup import steps as _steps
    from saltext_estate.k8s_bringup.cluster import health as _health
    from saltext_estate.k8s_bringup.config import networks
    from saltext_estate.k8s_bringup.host.context import Host
    from saltext_estate.k8s_bringup.maintenance import snapshots as _snapshots
    from saltext_estate.k8s_bringup.runner import handlers

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _render_pillar() -> pillar_loader.Pillar:
    return pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])


def addresses() -> dict[str, Any]:
    """
    Return the addresses that are derived from pillar's subnets, without looking at the host.

    They are listed by network, and under ``hosts``, ``loopback`` and ``no_proxy``.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.addresses
    """
    with as_salt_error():
        return networks.derive_addresses(pillar.load(pillar.require_key(_render_pillar()), None))


def plan() -> dict[str, Any]:
    """
    Return the ``changes`` since the last run, each with its ``old`` and ``new`` value and its ``cost``.

    The overall ``cost`` is ``nothing``, ``in_place``, ``rebuild`` or ``first_run``. To allow a rebuild, put
    ``rebuild_id`` in pillar's ``allow_rebuild``. ``last_run`` is ``none``, ``incomplete`` or ``complete``.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.plan
    """
    with as_salt_error():
        return _plan.build(Host.from_opts(pillar.require_key(_render_pillar()), __opts__, __salt__.value()))


def status() -> dict[str, Any]:
    """
    Return the ``nodes``, the ``pods_not_ready``, the faulty ``objects`` and when the ``certificates`` expire.

    The job fails if there are ``problems``: a node or a pod that is not Ready, a missing object of a manifest
    or a Helm release, a release that is not deployed, or a certificate with less than 30 days left.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.status
    """
    with as_salt_error():
        return _health.build_report(Host.from_opts(_render_pillar(), __opts__, __salt__.value()))


def snapshots() -> dict[str, Any]:
    """
    Return this controller's snapshots by name, the oldest first.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.snapshots
    """
    with as_salt_error():
        existing = _snapshots.read_all(
            Host.from_opts(pillar.require_key(_render_pillar()), __opts__, __salt__.value())
        )
    return {
        name: {key: item[key] for key in ("created", "reason", "kubernetes_version", "had_leader")}
        for name, item in existing.items()
    }


def snapshot_if_due() -> str | None:
    """
    Take a scheduled snapshot if pillar's ``snapshots`` makes one due, prune old ones, and return its name.

    The minion's schedule calls this. To take one now, use ``salt-run k8s_bringup.snapshot``.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.snapshot_if_due
    """
    with as_salt_error():
        return _snapshots.take_if_due(Host.from_opts(_render_pillar(), __opts__, __salt__.value()))


def steps() -> list[str]:
    """
    Return the states that the formula runs on this host, in order.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.steps
    """
    return _steps.names_for(Host.from_opts(__pillar__.value(), __opts__, __salt__.value()))


def duty(name: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Handle the request ``name`` from ``salt-run k8s_bringup.run``, with the arguments in ``given``.

    Only ``survey``, which shows what a run would change, is useful on the command line.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.duty survey
    """
    with as_salt_error():
        host = Host.from_opts(_render_pillar(), __opts__, __salt__.value())
        return (
            handlers.handle_for_display(host, name) if given is None else handlers.handle(host, name, given)
        )
