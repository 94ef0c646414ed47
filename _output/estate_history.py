"""Shows the return of ``estate.history`` on a terminal. ``--out=json`` gives the data."""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.estate.history import terminal


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def output(data: dict[str, Any], **kwargs: Any) -> str:
    """Return the history as a table."""
    return terminal.render(data)
