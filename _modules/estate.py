"""Functions that span every system of the estate."""

from __future__ import annotations

from typing import Any

from salt.exceptions import CommandExecutionError

import saltext_estate
from saltext_estate.core.errors import as_salt_error
from saltext_estate.estate.doctor import host_checks as _doctor

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.estate.pillar_checks import validate as _validate
    from saltext_estate.estate.status import health as _health

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

__proxyenabled__ = ["*"]


def __virtual__() -> str:
    """It always loads, so that ``doctor`` can say what is wrong. The other functions refuse instead."""
    return "estate"


def _refusal() -> str:
    problem = _imports.problem()
    return f"{problem} See estate.doctor." if problem else ""


def _need_library() -> None:
    if refusal := _refusal():
        raise CommandExecutionError(refusal)


def validate() -> dict[str, Any]:
    """
    Check this minion's pillar, freshly rendered, and look up its ``sdb://`` addresses.

    Returns ``result``, ``systems``, and every one of the ``errors`` and ``warnings`` with its
    pillar key. An error fails the job. No managed system is contacted.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.validate
    """
    _need_library()
    pillar = pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])
    return _validate.validate_pillar(pillar, __salt__["sdb.get"])


def systems() -> list[str]:
    """
    Return the systems whose formulas the ``estate`` SLS applies to this minion.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.systems
    """
    _need_library()
    return _validate.declared_systems({"proxy": __opts__.get("proxy"), **__pillar__})


def health(system: str) -> dict[str, Any]:
    """
    Return how one of this minion's systems is, for ``salt-run estate.status``.

    That is whether it is ``reachable``, its ``versions``, ``problems`` and ``certificates``, and the
    ``plans`` that wait for approval.

    CLI Example:

    .. code-block:: bash

        salt infra estate.health rancher
    """
    _need_library()
    with as_salt_error():
        return vars(_health.of(_health.Minion(__opts__, __grains__, __salt__), system))


def doctor() -> dict[str, Any]:
    """
    Check how the pack is installed on this minion. It answers even when the other functions cannot.

    Returns the pack's ``version``, and ``findings``, each with its ``level``, ``check``, ``problem`` and
    ``advice``. An error fails the job.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.doctor
    """
    # In a deltaproxy, only the grains are sure to have the device's id.
    pillar = __pillar__ if _refusal() else pillar_loader.render_pillar(__opts__, __grains__, __grains__["id"])
    return _doctor.examine(__opts__, pillar, _imports.version, _imports.import_error)
