"""Defines how a source's files are read at any release, and reads those of a local folder."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.config.versions import Version

# The limits of ``modules/`` and ``providers/`` together, in one release.
MAX_FILES = 100_000
MAX_BYTES = 512 * 2**20

_PREFIXES_OUTSIDE_DIGEST = ("test", "readme", "go.")


class _Tree(NamedTuple):
    sorted_paths: list[str]
    digests: dict[str, str]  # of each file's content, by path


class Repository(ABC):
    """The files of one source. A ``ref`` is a release, a branch or a digest."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._trees: dict[str, _Tree] = {}
        self._lock = threading.RLock()

    @property
    def releases(self) -> list[Version]:
        """The source's releases, oldest first. A local folder has none."""
        return []

    @abstractmethod
    def format_module_address(self, url: str, module_source: str, ref: str) -> str:
        """Return the address from which Terraform fetches a module. ``url`` may be that of a proxy."""

    @abstractmethod
    def _list_files(self, ref: str) -> dict[str, str]:
        """Return a digest of each file's content, by path."""

    @abstractmethod
    def _read_files(self, paths: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
        """Return the content of some files. ``digests`` is the listing of the ref to read them at."""

    def _check_size(self, ref: str, file_sizes: Collection[int]) -> None:
        if len(file_sizes) > MAX_FILES or sum(file_sizes) > MAX_BYTES:
            raise InputError(
                f"{self.source.url} has {len(file_sizes):,} files "
                f"of {sum(file_sizes) // 2**20:,} MiB at {ref}. "
                f"The limits are {MAX_FILES:,} files and {MAX_BYTES // 2**20} MiB."
            )

    def _get_tree(self, ref: str) -> _Tree:
        with self._lock:
            if ref not in self._trees:
                digests = self._list_files(ref)
                self._trees[ref] = _Tree(sorted(digests), digests)
            return self._trees[ref]

    def _list_folder(self, ref: str, folder: str) -> list[str]:
        paths = self._get_tree(ref).sorted_paths
        return paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]  # 0 sorts after /

    def has_folder(self, ref: str, folder: str) -> bool:
        """Return whether ``folder`` holds any file at ``ref``."""
        return bool(self._list_folder(ref, folder))

    def read_text(self, ref: str, path: str) -> str | None:
        """Return the text of a file at ``ref``, or None if there is no such file."""
        digests = self._get_tree(ref).digests
        if path not in digests:
            return None
        return file_io.decode_text(self._read_files([path], digests)[path], self.describe_path(ref, path))

    def get_chart_version(self, module_source: str, ref: str) -> str:
        """Return the ``targetRevision`` of a module's Application."""
        return ref

    def read_chart(self, ref: str, folder: str) -> dict[str, bytes]:
        """Return every file of the chart in ``folder``, by its path relative to that folder."""
        files = self._read_files(self._list_folder(ref, folder), self._get_tree(ref).digests)
        return {path.removeprefix(f"{folder}/"): data for path, data in files.items()}

    def digest_folder(self, ref: str, folder: str) -> str:
        """Return a digest of a module. As with the agent it skips tests and readmes, but not ``test*.tf``."""
        digests = self._get_tree(ref).digests
        counted_files = []
        for path in self._list_folder(ref, folder):
            name = path[len(folder) + 1 :]
            if not name.lower().startswith(_PREFIXES_OUTSIDE_DIGEST) or re.fullmatch(r"[^/]*\.tf", name):
                counted_files.append((path, digests[path]))
        return hashing.sha256_hex(repr(counted_files))

    def get_revision(self, ref: str) -> str:
        """Return what ``ref`` stands for now. It differs whenever any of the source's modules does."""
        return hashing.sha256_of_json(self._get_tree(ref).digests)

    def describe_path(self, ref: str, path: str) -> str:
        """Return a path together with its source and ref, for a message."""
        return f"{path} of {self.source.url} at {ref}"


class FolderRepository(Repository):
    """A source that is a folder on the minion. It has the same files at every ref."""

    def __init__(self, source: Source, root: Path) -> None:
        super().__init__(source)
        self._root = root

    def format_module_address(self, url: str, module_source: str, ref: str) -> str:
        """Return the module's absolute path."""
        return str(self._root / "modules" / module_source)

    def _list_files(self, ref: str) -> dict[str, str]:
        root = self._root
        if not (root / "modules").is_dir():
            raise InputError(f"The source {root} has no folder modules on this minion.")
        paths = [
            path
            for folder in ("modules", "providers")
            for path in (root / folder).rglob("*")
            if ".terraform" not in path.parts and path.is_file()
        ]
        self._check_size(ref, [path.stat().st_size for path in paths])
        return {str(path.relative_to(root)): file_io.sha256_of_file(path) for path in paths}

    def _read_files(self, paths: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
        return {path: (self._root / path).read_bytes() for path in paths}
