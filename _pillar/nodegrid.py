"""
Gives each Nodegrid of a CSV, Excel or YAML inventory, or of NetBox, its pillar.

.. code-block:: yaml

    ext_pillar:
      - nodegrid:
          file: /srv/pillar/consoles.csv
          groups_file: /srv/pillar/consoles-groups.yaml
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import saltext_estate

MISSING = None
try:
    from saltext_estate.nodegrid import inventory
except ImportError as err:
    MISSING = err

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}


def __virtual__() -> str | tuple[bool, str]:
    return saltext_estate.virtual("nodegrid", "0.1.0", MISSING)


def ext_pillar(minion_id: str, pillar: Any, /, *bare: Any, **options: Any) -> dict[str, Any]:
    # Salt turns what this raises into a pillar error, which stops highstate and the runner.
    return inventory.pillar_of(__opts__, list(bare) or options, minion_id)
