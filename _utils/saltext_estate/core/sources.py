"""The files that pillar names, on the host or on Salt's file server."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.utils.data

from . import digests, files
from .errors import InputError

SALT = "salt://"


@dataclass
class Sources:
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str

    def _call(self, function: str, *arguments: str) -> Any:
        return self.functions[function](*arguments, saltenv=self.saltenv)

    def _missing(self, source: str) -> InputError:
        place = f"on the file server, in {self.saltenv}" if source.startswith(SALT) else "on this host"
        return InputError(f"there is no {source} {place}.")

    def path(self, source: str, copy_to: Path | None = None) -> Path:
        found = source
        if source.startswith(SALT) and copy_to:
            copy_to.parent.mkdir(parents=True, exist_ok=True)
            found = self._call("cp.get_file", source, str(copy_to))
        elif source.startswith(SALT):
            found = self._call("cp.cache_file", source)
        if not found or not Path(found).exists():
            raise self._missing(source)
        if not Path(found).is_file() and not Path(found).is_dir():
            raise InputError(f"{source} is not a regular file.")
        return Path(found)

    def text(self, source: str) -> str:
        return files.read_text(self.path(source), source)

    def digest(self, source: str) -> str:
        """Of a file, or of a folder on the host."""
        if source.startswith(SALT):
            if not (found := self._call("cp.hash_file", source)):
                raise self._missing(source)
            return str(salt.utils.data.decode(found)["hsum"])  # gitfs gives a cached one as bytes
        if (path := self.path(source)).is_file():
            return files.sha256(path)
        parts = [(str(one.relative_to(path)), files.sha256(one)) for one in path.rglob("*") if one.is_file()]
        return digests.of(repr(sorted(parts)))

    def stamp(self, source: str) -> str:
        """Changes with the file, without reading gigabytes on each run."""
        if source.startswith(SALT):
            return self.digest(source)
        found = self.path(source).stat()
        return f"{found.st_size}:{found.st_mtime_ns}"

    def listing(self, folder: str, suffix: str) -> list[str]:
        """The files directly in ``folder``, without hidden ones."""
        if folder.startswith(SALT):
            prefix = folder.removeprefix(SALT).rstrip("/")
            names = self.functions["cp.list_master"](self.saltenv, prefix=prefix)
            found = [SALT + name for name in names if name.rpartition("/")[0] == prefix]
        else:
            found = [str(path) for path in self.path(folder).glob("*") if path.is_file()]
        return sorted(one for one in found if one.endswith(suffix) and not Path(one).name.startswith("."))

    def tree(self, folder: str) -> dict[str, str]:
        """Every file below ``folder``, by its path from there. A folder that does not exist is empty."""
        if folder.startswith(SALT):
            prefix = folder.removeprefix(SALT).strip("/") + "/"
            names = self.functions["cp.list_master"](self.saltenv, prefix=prefix)
            return {name.removeprefix(prefix): SALT + name for name in names if name.startswith(prefix)}
        found = sorted(Path(folder).rglob("*"))
        if linked := [path for path in found if path.is_symlink() and not path.is_file()]:
            raise InputError(f"{linked[0]} is a link, and not to a file. Put a copy there instead.")
        return {str(path.relative_to(folder)): str(path) for path in found if path.is_file()}

    def render(self, text: str, source: str, context: Mapping[str, Any]) -> str:
        """Salt's error would quote the template, and with it any secret."""
        try:
            return str(
                self.functions["file.apply_template_on_contents"](text, "jinja", context, {}, self.saltenv)
            )
        except Exception as err:  # noqa: BLE001 - a template can raise anything
            reason = getattr(err, "error", type(err).__name__).partition("\n")[0]
            raise InputError(f"{source} cannot be rendered: {reason}") from None
