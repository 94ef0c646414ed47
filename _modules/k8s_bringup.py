"""
A Kubernetes controller, built with kubeadm from pillar ``k8s_bringup``. The minion must run as root.

Except for ``steps``, these functions render pillar afresh, so they need no ``saltutil.refresh_pillar``.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="k8s_bringup") as _imports:
    from saltext_estate.core import pillars
    from saltext_estate.core.errors import reported
    from saltext_estate.k8s_bringup import duties, networks, pillar
    from saltext_estate.k8s_bringup import plan as _plan
    from saltext_estate.k8s_bringup import status as _status
    from saltext_estate.k8s_bringup import steps as _steps
    from saltext_estate.k8s_bringup.host import Host

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _pillar() -> pillars.Pillar:
    return pillars.render(__opts__, __grains__, __opts__["id"])


def addresses() -> dict[str, Any]:
    """
    Return the derived addresses by network, with ``hosts``, ``loopback`` and ``no_proxy``. From pillar alone.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.addresses
    """
    with reported():
        return networks.addresses(pillar.load(pillar.need(_pillar()), None))


def plan() -> dict[str, Any]:
    """
    Return the ``changes`` since the last run, each with its ``old`` and ``new`` value and its ``cost``.

    The highest ``cost`` is one of ``nothing``, ``in_place``, ``rebuild`` and ``first_run``. For a rebuild,
    ``rebuild_id`` goes into ``allow_rebuild``. ``last_run`` is ``none``, ``incomplete`` or ``complete``.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.plan
    """
    with reported():
        return _plan.make(Host.of(pillar.need(_pillar()), __opts__, __salt__.value()))


def status() -> dict[str, Any]:
    """
    Return the ``nodes``, the ``pods_not_ready``, the faulty ``objects`` and when the ``certificates`` expire.

    The job fails if there are ``problems``: a node or a pod that is not Ready, a missing object of a manifest
    or a Helm release, a release that is not deployed, or under 30 days left.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.status
    """
    with reported():
        return _status.report(Host.of(_pillar(), __opts__, __salt__.value()))


def steps() -> list[str]:
    """
    Return the states that the formula runs on this host, in order.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.steps
    """
    return _steps.of(Host.of(__pillar__.value(), __opts__, __salt__.value()))


def duty(name: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Do this host's part in ``salt-run k8s_bringup.run``. Only ``survey`` is of use by hand.

    CLI Example:

    .. code-block:: bash

        salt controller-0 k8s_bringup.duty survey
    """
    with reported():
        return duties.do(Host.of(_pillar(), __opts__, __salt__.value()), name, given or {})
