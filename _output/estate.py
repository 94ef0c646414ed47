"""Shows the return of this pack's runners as a table. ``--out=json`` gives the data."""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output import text_table


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def output(data: dict[str, Any], **kwargs: Any) -> str:
    """Return a runner's report as a table."""
    return text_table.render_report(data)
