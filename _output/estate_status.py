"""Shows the return of ``estate.status`` on a terminal. ``--out=json`` gives the data."""

from __future__ import annotations

from typing import Any

import saltext_estate

MISSING = None
try:
    from saltext_estate.estate.status import screen
except ImportError as err:
    MISSING = err


def __virtual__() -> str | tuple[bool, str]:
    return saltext_estate.virtual("estate_status", "0.1.0", MISSING)


def output(data: dict[str, Any], **kwargs: Any) -> str:
    return screen.render(data)
