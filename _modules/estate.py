"""Functions that span every system of the estate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import saltext_estate

MISSING = None
try:
    from saltext_estate.core import pillars
    from saltext_estate.estate import validate as _validate
except ImportError as err:
    MISSING = err

if TYPE_CHECKING:
    __grains__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}
    __salt__: dict[str, Any] = {}

__proxyenabled__ = ["*"]


def __virtual__() -> str | tuple[bool, str]:
    return saltext_estate.virtual("estate", "0.1.0", MISSING)


def validate() -> dict[str, Any]:
    """
    Check this minion's pillar, freshly rendered, and look up its ``sdb://`` addresses.

    Returns ``result``, ``systems``, and every one of the ``errors`` and ``warnings`` with its
    pillar key. An error fails the job. No managed system is contacted.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.validate
    """
    pillar = pillars.render(__opts__, __grains__, __opts__["id"])
    return _validate.validate(pillar, __salt__["sdb.get"])


def systems() -> list[str]:
    """
    Return the systems whose formulas the ``estate`` SLS applies to this minion.

    CLI Example:

    .. code-block:: bash

        salt '*' estate.systems
    """
    return _validate.systems({"proxy": __opts__.get("proxy"), **__pillar__})
