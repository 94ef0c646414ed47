"""Commands for the estate as a whole."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import saltext_estate

MISSING = None
try:
    from saltext_estate.core.results import runner_return
    from saltext_estate.estate import targets
except ImportError as err:
    MISSING = err

if TYPE_CHECKING:
    __context__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}


def __virtual__() -> str | tuple[bool, str]:
    return saltext_estate.virtual("estate", "0.1.0", MISSING)


def validate(tgt: str | list[str] = "*", tgt_type: str = "glob") -> dict[str, Any]:
    """
    Check the pillar of the targeted minions on the master, so it works when they are down.

    An id that is spelt out needs no accepted key. ``sdb://`` addresses are not looked up, since
    their profiles belong to the minions: the execution function of the same name does that.

    CLI Example:

    .. code-block:: bash

        salt-run estate.validate 'con-*'
    """
    return runner_return(__context__, lambda: targets.validate_all(__opts__, tgt, tgt_type))
