"""The library behind the saltext-estate loader files. This file imports nothing that can be missing."""

from __future__ import annotations

import importlib.util
import time

__version__ = "0.1.0"
LOADED_AT = time.time()  # a daemon keeps this library, whatever then happens to its files


def virtual(name: str, version: str, missing: ImportError | None, extra: str = "") -> str | tuple[bool, str]:
    """
    Answer ``__virtual__`` for a loader file that was written for ``version`` of this library.

    ``missing`` is what the file's imports raised, and ``extra`` the extra that would supply it.
    """
    if version != __version__:
        return False, (
            f"{name} is from saltext-estate {version}, but the loaded library is {__version__}. "
            "Install by pip or by sync, not both, and restart the daemon after an upgrade."
        )
    if missing:
        requirement = f"saltext-estate[{extra}]" if extra else "saltext-estate"
        return False, f"{name} needs the Python package {missing.name}. Install {requirement} with salt-pip."
    return name


def need(*names: str) -> None:
    """Raise what importing them would, without the time that takes."""
    for name in names:
        if not importlib.util.find_spec(name):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
