"""
Give each gateway minion the pillar of the Nodegrids whose ``nodegrid:gateway`` names it, and of no others.

.. code-block:: yaml

    ext_pillar:
      - nodegrid_gateway: gw-*

The globs do not grant access. They only save the master from searching the devices for other minions.
"""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.core.errors import EstateError
    from saltext_estate.nodegrid.fleet import catalog
    from saltext_estate.nodegrid.fleet.gateways import gateway_minion
    from saltext_estate.nodegrid.inventory import external_pillar

__opts__: dict[str, Any]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def ext_pillar(minion_id: str, pillar: Any, *globs: Any, extra_minion_data: Any = None) -> dict[str, Any]:
    """Return the pillar of the minion's devices under ``nodegrid_gateway:devices``, if a glob matches it."""
    if not any(fnmatchcase(minion_id, str(pattern or "*")) for pattern in globs):
        return {}
    requested_ids = None
    if not __opts__.get("pillar_cache"):  # a cached pillar is reused, so it must hold all the devices
        requested_ids = (extra_minion_data or {}).get(gateway_minion.DEVICE_FILTER_KEY)
    try:
        device_pillars = gateway_minion.render_device_pillars(__opts__, minion_id, requested_ids)
    except EstateError as error:  # for example, the inventory is broken
        return external_pillar.fail_pillar(__opts__, "nodegrid_gateway", error, pillar)
    return {catalog.GATEWAY_PILLAR_KEY: {"devices": device_pillars}}
