"""Shows the return of this pack's runners as a table. ``--out=json`` gives the data."""

from __future__ import annotations

from typing import Any

import saltext_estate
from saltext_estate.core import table


def __virtual__() -> str | tuple[bool, str]:
    return saltext_estate.virtual("estate", "0.1.0", None)


def output(data: dict[str, Any], **kwargs: Any) -> str:
    return table.render(data)
