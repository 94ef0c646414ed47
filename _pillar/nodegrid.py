"""
Give pillar to each Nodegrid in a CSV, Excel or YAML file, or in NetBox, and to its ports.

.. code-block:: yaml

    ext_pillar:
      - nodegrid:
          file: /srv/pillar/consoles.csv
          groups_file: /srv/pillar/consoles-groups.yaml
          ports_file: /srv/pillar/ports.csv
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.errors import EstateError
    from saltext_estate.nodegrid.inventory import external_pillar

__opts__: dict[str, Any]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def ext_pillar(minion_id: str, pillar: Any, /, *positional_options: Any, **options: Any) -> dict[str, Any]:
    """Return the minion's pillar. Options that are not a mapping arrive by position, and are refused."""
    try:
        return external_pillar.build_pillar(__opts__, list(positional_options) or options, minion_id, pillar)
    except EstateError as error:
        return external_pillar.fail_pillar(__opts__, "nodegrid", error, pillar)
