"""The files that pillar names, on the host or on Salt's file server."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.utils.data

from saltext_estate.core import hashing
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

SALT_PREFIX = "salt://"


@dataclass
class FileSources:
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str

    def _call(self, function: str, *arguments: str) -> Any:
        return self.functions[function](*arguments, saltenv=self.saltenv)

    def _missing(self, source: str) -> InputError:
        place = f"on the file server, in {self.saltenv}" if source.startswith(SALT_PREFIX) else "on this host"
        return InputError(f"there is no {source} {place}.")

    def local_path(self, source: str, copy_to: Path | None = None) -> Path:
        found = source
        if source.startswith(SALT_PREFIX) and copy_to:
            copy_to.parent.mkdir(parents=True, exist_ok=True)
            found = self._call("cp.get_file", source, str(copy_to))
        elif source.startswith(SALT_PREFIX):
            found = self._call("cp.cache_file", source)
        if not found or not Path(found).exists():
            raise self._missing(source)
        if not Path(found).is_file() and not Path(found).is_dir():
            raise InputError(f"{source} is not a regular file.")
        return Path(found)

    def read_text(self, source: str) -> str:
        return file_io.read_text(self.local_path(source), source)

    def digest(self, source: str) -> str:
        """Of a file, or of a folder on the host."""
        if source.startswith(SALT_PREFIX):
            if not (found := self._call("cp.hash_file", source)):
                raise self._missing(source)
            return str(salt.utils.data.decode(found)["hsum"])  # gitfs gives a cached one as bytes
        if (path := self.local_path(source)).is_file():
            return file_io.sha256_of_file(path)
        parts = [
            (str(one.relative_to(path)), file_io.sha256_of_file(one))
            for one in path.rglob("*")
            if one.is_file()
        ]
        return hashing.sha256_hex(repr(sorted(parts)))

    def change_stamp(self, source: str) -> str:
        """Changes with the file, without reading gigabytes on each run."""
        if source.startswith(SALT_PREFIX):
            return self.digest(source)
        found = self.local_path(source).stat()
        return f"{found.st_size}:{found.st_mtime_ns}"

    def list_files(self, folder: str, suffix: str) -> list[str]:
        """The files directly in ``folder``, without hidden ones."""
        if folder.startswith(SALT_PREFIX):
            prefix = folder.removeprefix(SALT_PREFIX).rstrip("/")
            names = self.functions["cp.list_master"](self.saltenv, prefix=prefix)
            found = [SALT_PREFIX + name for name in names if name.rpartition("/")[0] == prefix]
        else:
            found = [str(path) for path in self.local_path(folder).glob("*") if path.is_file()]
        return sorted(one for one in found if one.endswith(suffix) and not Path(one).name.startswith("."))

    def list_tree(self, folder: str) -> dict[str, str]:
        """Every file below ``folder``, by its path from there. A folder that does not exist is empty."""
        if folder.startswith(SALT_PREFIX):
            prefix = folder.removeprefix(SALT_PREFIX).strip("/") + "/"
            names = self.functions["cp.list_master"](self.saltenv, prefix=prefix)
            return {
                name.removeprefix(prefix): SALT_PREFIX + name for name in names if name.startswith(prefix)
            }
        found = sorted(Path(folder).rglob("*"))
        if linked := [path for path in found if path.is_symlink() and not path.is_file()]:
            raise InputError(f"{linked[0]} is a link, and not to a file. Put a copy there instead.")
        return {str(path.relative_to(folder)): str(path) for path in found if path.is_file()}

    def render_template(self, text: str, source: str, context: Mapping[str, Any]) -> str:
        """Salt's error would quote the template, and with it any secret."""
        try:
            return str(
                self.functions["file.apply_template_on_contents"](text, "jinja", context, {}, self.saltenv)
            )
        except Exception as err:  # noqa: BLE001 - a template can raise anything
            reason = getattr(err, "error", type(err).__name__).partition("\n")[0]
            raise InputError(f"{source} cannot be rendered: {reason}") from None
