"""Shows the return of ``estate.plan``, ``show`` and ``apply`` by resource. ``--out=json`` gives the data."""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.estate.output import terminal

__opts__: dict[str, Any]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def output(data: dict[str, Any], **kwargs: Any) -> str:
    """Return a plan or an apply as text, in colour on a terminal or with ``--force-color``."""
    return terminal.render(data, __opts__)
