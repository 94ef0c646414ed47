"""
Checks that the pack's keys arrive in pillar as they were typed, so that ``22:23`` is never used as 1343.

.. code-block:: yaml

    ext_pillar:
      - estate: {}

If a minion has such keys, its pillar files are rendered again, including those of ``git_pillar``. Errors go
to the key ``estate_errors``, where they stop the pack's own states and no others.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.estate.pillar_checks import source_check

__grains__: dict[str, Any]
__opts__: dict[str, Any]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def ext_pillar(minion_id: str, pillar: Any, *ignored: Any, read_source: Any = None) -> dict[str, Any]:
    """
    Return the errors of the pack's keys in ``pillar``, under ``estate_errors``.

    Only the pack's own pillar compiler passes ``read_source``, a function that reads the files for it.
    """
    if read_source:
        return source_check.check_and_correct(pillar, read_source)
    return source_check.check_as_ext_pillar(__opts__, __grains__, minion_id, pillar)
