"""The ``salt.loader`` entry point: where an installed pack keeps its loader files and SLS files."""

from __future__ import annotations

import sys
from pathlib import Path

from saltext_estate.core.runtime.salt_internals import proxy_startup

_PACKAGE = Path(__file__).resolve().parent
_KINDS = ("modules", "output", "pillar", "proxy", "runners", "states")


def _folder(in_wheel: str, in_checkout: str) -> Path:
    packaged = _PACKAGE / "_salt" / in_wheel
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent / in_checkout


def dirs() -> dict[str, list[str]]:
    """Return the folders of the loader files by kind, and install the patches that a daemon needs early."""
    # Salt calls this while it builds its first loader, which is before a proxy would hang.
    proxy_startup.apply_workaround()
    if hasattr(sys.modules.get("salt.master"), "Master"):  # in the daemon, before it renders any pillar
        from saltext_estate.core.runtime.salt_internals import pillar_source

        pillar_source.wrap_pillar_compiler()
    return {kind: [str(_folder(kind, f"_{kind}"))] for kind in _KINDS}


def sls_dir() -> Path:
    """Return the folder of the formulas, which belongs in ``file_roots``."""
    return _folder("sls", "states")
