"""
Gives each gateway minion the pillar of the Nodegrids whose ``nodegrid:gateway`` names it, and of no others.

.. code-block:: yaml

    ext_pillar:
      - nodegrid_gateway: gw-*

The globs only spare other minions the search.
"""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.nodegrid.fleet import gateway_minion, targeting

__opts__: dict[str, Any]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def ext_pillar(minion_id: str, pillar: Any, *globs: Any, extra_minion_data: Any = None) -> dict[str, Any]:
    if not any(fnmatchcase(minion_id, str(one or "*")) for one in globs):
        return {}
    # What Salt caches must be whole.
    only = (
        None
        if __opts__.get("pillar_cache")
        else (extra_minion_data or {}).get(gateway_minion.DEVICE_FILTER_KEY)
    )
    return {
        targeting.GATEWAY_PILLAR_KEY: {
            "devices": gateway_minion.render_device_pillars(__opts__, minion_id, only)
        }
    }
