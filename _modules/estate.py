"""Functions that span every system of the estate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from salt.exceptions import CommandExecutionError

import saltext_estate
from saltext_estate.core.errors import as_salt_error
from saltext_estate.estate.doctor import host_checks

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.providers.discovery import all_providers
    from saltext_estate.core.providers.health import check_health
    from saltext_estate.core.providers.minion import Minion, handle_request
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.estate.doctor.requirements import formulas_of
    from saltext_estate.estate.pillar_checks.validate import declared_systems, validate_pillar

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

__proxyenabled__ = ["*"]


def __virtual__() -> str:
    """Always load, so that ``doctor`` can say what is wrong. The other functions then fail instead."""
    return "estate"


def _require_library() -> None:
    problem = _imports.problem()
    if problem:
        raise CommandExecutionError(f"{problem} See estate.doctor.")


def validate() -> dict[str, Any]:
    """
    Check this minion's pillar, freshly rendered, and look up its ``sdb://`` addresses.

    Returns ``result``, ``systems``, and all ``errors`` and ``warnings``, each with its
    pillar key. An error fails the job. No managed system is contacted.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.validate
    """
    _require_library()
    pillar = pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])
    return validate_pillar(pillar, __salt__["sdb.get"])


def systems() -> list[str]:
    """
    Return the systems whose formulas the ``estate`` SLS applies to this minion.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.systems
    """
    _require_library()
    with as_salt_error():
        return formulas_of(declared_systems({"proxy": __opts__.get("proxy"), **__pillar__}))


def health(system: str) -> dict[str, Any]:
    """
    Return the health of one of this minion's systems. ``salt-run estate.status`` calls this.

    Returns whether it is ``reachable``, its ``versions``, ``problems`` and ``certificates``, and the
    ``plans`` that wait for approval.

    CLI Example:

    .. code-block:: bash

        salt infra estate.health rancher
    """
    _require_library()
    with as_salt_error():
        return vars(check_health(Minion(__opts__, __grains__, __salt__), system))


def run_provider(request: dict[str, Any]) -> dict[str, Any]:
    """
    Do one piece of a stage's work on this minion. ``salt-run estate.plan`` and ``estate.apply`` call this.

    It changes the system that ``request`` names, as far as the share of a saved plan in ``request`` allows.

    CLI Example:

    .. code-block:: bash

        salt web estate.run_provider "$REQUEST"
    """
    _require_library()
    with as_salt_error():
        return handle_request(Minion(__opts__, __grains__, __salt__), request)


def recorded_scopes() -> dict[str, list[str]]:
    """
    Return the VMs, clusters and other scopes that this minion has managed, by system.

    ``salt-run estate.plan`` calls this, to find those that have left pillar. No managed system is contacted.

    CLI Example:

    .. code-block:: bash

        salt infra estate.recorded_scopes
    """
    _require_library()
    minion = Minion(__opts__, __grains__, __salt__)
    with as_salt_error():
        return {
            name: provider.recorded_scopes(minion)
            for name, provider in all_providers().items()
            if provider.has_named_scopes
        }


def doctor() -> dict[str, Any]:
    """
    Check how the pack is installed on this minion. It answers even when the other functions cannot.

    Returns the pack's ``version``, and ``findings``, each with its ``level``, ``check``, ``problem`` and
    ``advice``. An error fails the job.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.doctor
    """
    pillar: Mapping[str, Any] = __pillar__
    if not _imports.problem():
        # In a deltaproxy, only the grains are sure to have the device's id.
        pillar = pillar_loader.render_pillar(__opts__, __grains__, __grains__["id"])
    return host_checks.diagnose_minion(__opts__, pillar, _imports.version, _imports.import_error)
