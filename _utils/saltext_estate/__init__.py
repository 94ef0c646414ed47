"""
The library behind the loader files of saltext-estate.

Every loader file imports this module first, so it uses the standard library only.
"""

from __future__ import annotations

import importlib.util
import re
import time
from pathlib import Path

__version__ = "0.1.0"  # the only place to change it
LOADED_AT = time.time()  # a daemon keeps this library in memory, whatever then happens to its files

# Where this file is, seen from the parent of a loader folder: after a sync, in a checkout, and in a wheel.
_LIBRARY_FOLDERS = ("utils/saltext_estate", "_utils/saltext_estate", "..")


class ImportGuard:
    """
    Wraps the imports of a loader file, so that its ``__virtual__`` can say why it does not load.

    ``extra`` names the extra that supplies the packages which the file needs.
    """

    def __init__(self, loader_file: str, extra: str = "") -> None:
        self._path = Path(loader_file)
        self._extra = extra
        self.import_error: ImportError | None = None

    def __enter__(self) -> ImportGuard:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, ImportError):
            self.import_error = error
            return True
        return False

    @property
    def version(self) -> str:
        """The version of the library that was installed or synced together with the loader file."""
        for folder in _LIBRARY_FOLDERS:
            path = self._path.parent.parent / folder / "__init__.py"
            match = path.is_file() and re.search(rb'^__version__ = "(.+?)"', path.read_bytes(), re.MULTILINE)
            if match:
                return match[1].decode()
        return __version__  # the loader file was synced alone

    def problem(self) -> str:
        """Return why the loader file cannot work, or an empty string."""
        name = self._path.stem
        if self.version != __version__:
            return (
                f"{name} is from saltext-estate {self.version}, but the loaded library is {__version__}. "
                "Install by pip or by sync, not both, and restart the daemon after an upgrade."
            )
        if not self.import_error:
            return ""
        package = self.import_error.name or ""
        if package.startswith("saltext_estate"):
            return (
                f"{name} does not match the loaded library: {self.import_error}. "
                "Run saltutil.sync_all if the pack is synced, and restart the daemon."
            )
        requirement = f"saltext-estate[{self._extra}]" if self._extra else "saltext-estate"
        return f"{name} needs the Python package {package}. Install {requirement} with salt-pip."

    def virtual(self) -> str | tuple[bool, str]:
        """Return what the loader file's ``__virtual__`` should."""
        problem = self.problem()
        return (False, problem) if problem else self._path.stem


def require_packages(*names: str) -> None:
    """Raise ModuleNotFoundError unless the packages are installed. It is faster than importing them."""
    for name in names:
        if not importlib.util.find_spec(name):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
