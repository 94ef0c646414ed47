"""Reads the files that pillar names, whether they are on the host or on Salt's file server."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.utils.data

from saltext_estate.core import hashing
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

log = logging.getLogger(__name__)

SALT_PREFIX = "salt://"


@dataclass
class FileSources:
    """Gives access to each ``source``, which is a path on this host or a ``salt://`` address."""

    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str

    def _call_file_server(self, function: str, *arguments: str) -> Any:
        log.debug("Calling %s for %s in %s", function, arguments[0], self.saltenv)
        return self.functions[function](*arguments, saltenv=self.saltenv)

    def _missing_error(self, source: str) -> InputError:
        place = f"on the file server, in {self.saltenv}" if source.startswith(SALT_PREFIX) else "on this host"
        return InputError(f"there is no {source} {place}.")

    def local_path(self, source: str, copy_to: Path | None = None) -> Path:
        """Return a source's path here. A ``salt://`` file is fetched to ``copy_to``, or to Salt's cache."""
        path = source
        if source.startswith(SALT_PREFIX) and copy_to:
            copy_to.parent.mkdir(parents=True, exist_ok=True)
            path = self._call_file_server("cp.get_file", source, str(copy_to))
        elif source.startswith(SALT_PREFIX):
            path = self._call_file_server("cp.cache_file", source)
        if not path or not Path(path).exists():
            raise self._missing_error(source)
        if not Path(path).is_file() and not Path(path).is_dir():
            raise InputError(f"{source} is not a regular file.")
        return Path(path)

    def read_text(self, source: str) -> str:
        """Return the text of a source, in any of the encodings that ``file_io.decode_text`` accepts."""
        return file_io.read_text(self.local_path(source), source)

    def digest(self, source: str) -> str:
        """Return a digest of a file, or of all the files in a folder on this host."""
        if source.startswith(SALT_PREFIX):
            file_hash = self._call_file_server("cp.hash_file", source)
            if not file_hash:
                raise self._missing_error(source)
            return str(salt.utils.data.decode(file_hash)["hsum"])  # gitfs gives a cached hash as bytes
        path = self.local_path(source)
        if path.is_file():
            return file_io.sha256_of_file(path)
        file_digests = [
            (str(file.relative_to(path)), file_io.sha256_of_file(file))
            for file in path.rglob("*")
            if file.is_file()
        ]
        return hashing.sha256_hex(repr(sorted(file_digests)))

    def change_stamp(self, source: str) -> str:
        """Return text that changes when the file does, without reading gigabytes on each run."""
        if source.startswith(SALT_PREFIX):
            return self.digest(source)
        file_stat = self.local_path(source).stat()
        return f"{file_stat.st_size}:{file_stat.st_mtime_ns}"

    def list_files(self, folder: str, suffix: str) -> list[str]:
        """Return the sources directly in ``folder`` that end with ``suffix``, except for hidden files."""
        if folder.startswith(SALT_PREFIX):
            prefix = folder.removeprefix(SALT_PREFIX).rstrip("/")
            names = self.functions["cp.list_master"](self.saltenv, prefix=prefix)
            sources = [SALT_PREFIX + name for name in names if name.rpartition("/")[0] == prefix]
        else:
            sources = [str(path) for path in self.local_path(folder).glob("*") if path.is_file()]
        return sorted(
            source for source in sources if source.endswith(suffix) and not Path(source).name.startswith(".")
        )

    def list_tree(self, folder: str) -> dict[str, str]:
        """Return the source of every file below ``folder``, by relative path. A missing folder is empty."""
        if folder.startswith(SALT_PREFIX):
            prefix = folder.removeprefix(SALT_PREFIX).strip("/") + "/"
            names = self.functions["cp.list_master"](self.saltenv, prefix=prefix)
            return {
                name.removeprefix(prefix): SALT_PREFIX + name for name in names if name.startswith(prefix)
            }
        paths = sorted(Path(folder).rglob("*"))
        for path in paths:
            if path.is_symlink() and not path.is_file():
                raise InputError(f"{path} is a link, and not to a file. Put a copy there instead.")
        return {str(path.relative_to(folder)): str(path) for path in paths if path.is_file()}

    def render_template(self, template: str, source: str, context: Mapping[str, Any]) -> str:
        """Render the text of a Jinja template. ``source`` names it in an error."""
        try:
            render = self.functions["file.apply_template_on_contents"]
            return str(render(template, "jinja", context, {}, self.saltenv))
        except Exception as error:  # noqa: BLE001 - a template can raise anything
            reason = getattr(error, "error", type(error).__name__).partition("\n")[0]
            # Salt's error quotes the template, and with it any secret.
            raise InputError(f"{source} cannot be rendered: {reason}") from None
