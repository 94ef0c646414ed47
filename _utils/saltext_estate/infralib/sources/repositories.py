"""The files of a source at any release: from a bare clone in the minion's cache, or from a folder."""

from __future__ import annotations

import os
import re
import subprocess
import threading
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io, locks
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.config.versions import Version

from . import git

# What rendering reads, which is fetched from git in one go.
_READ = re.compile(r"providers/[^/]*|.*/(agent_input\w*\.yaml|argo-apps\.yaml|versions\.tf|outputs\.tf)")
_IGNORED = ("test", "readme", "go.")


class Repository(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source
        self._trees: dict[str, tuple[list[str], dict[str, str]]] = {}
        self._guard = threading.RLock()

    @property
    def releases(self) -> list[Version]:
        """The oldest first."""
        return []

    @abstractmethod
    def _list(self, ref: str) -> dict[str, str]:
        """A digest for each path."""

    @abstractmethod
    def _read(self, paths: Iterable[str], tree: Mapping[str, str]) -> dict[str, bytes]: ...

    def _tree(self, ref: str) -> tuple[list[str], dict[str, str]]:
        with self._guard:
            if ref not in self._trees:
                tree = self._list(ref)
                self._trees[ref] = (sorted(tree), tree)
            return self._trees[ref]

    def _below(self, ref: str, folder: str) -> list[str]:
        paths = self._tree(ref)[0]
        return paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]  # 0 follows /

    def has(self, ref: str, folder: str) -> bool:
        return bool(self._below(ref, folder))

    def text(self, ref: str, path: str) -> str | None:
        tree = self._tree(ref)[1]
        return (
            file_io.decode_text(self._read([path], tree)[path], self.name(ref, path))
            if path in tree
            else None
        )

    def files(self, ref: str, folder: str) -> dict[str, bytes]:
        found = self._read(self._below(ref, folder), self._tree(ref)[1])
        return {path.removeprefix(f"{folder}/"): data for path, data in found.items()}

    def digest(self, ref: str, folder: str) -> str:
        """Tests and readmes do not count, as with the agent, but a ``testing.tf`` does."""
        tree = self._tree(ref)[1]
        counted = [
            (path, tree[path])
            for path in self._below(ref, folder)
            if not (name := path[len(folder) + 1 :]).lower().startswith(_IGNORED)
            or re.fullmatch(r"[^/]*\.tf", name)
        ]
        return hashing.sha256_hex(repr(counted))

    def name(self, ref: str, path: str) -> str:
        return f"{path} of {self.source.url} at {ref}"


class Folder(Repository):
    def _list(self, ref: str) -> dict[str, str]:
        root = Path(self.source.url)
        if not (root / "modules").is_dir():
            raise InputError(f"The source {root} has no folder modules on this minion.")
        found = [path for top in ("modules", "providers") for path in (root / top).rglob("*")]
        return {
            str(path.relative_to(root)): file_io.sha256_of_file(path)
            for path in found
            if ".terraform" not in path.parts and path.is_file()
        }

    def _read(self, paths: Iterable[str], tree: Mapping[str, str]) -> dict[str, bytes]:
        return {path: Path(self.source.url, path).read_bytes() for path in paths}


class Clone(Repository):
    def __init__(self, source: Source, cache: Path, access: git.Access, timeout: float) -> None:
        super().__init__(source)
        self.path = cache / f"{hashing.sha256_hex(source.url)[:16]}.git"
        self._access, self._timeout = access, timeout
        self._blobs: dict[str, bytes] = {}

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        if not (program := commands.find_program("git")):
            raise EstateError("Install git on this minion.")
        try:
            done = subprocess.run(
                [program, f"--git-dir={self.path}", *arguments],
                input=stdin,
                capture_output=True,
                timeout=self._timeout,
                env={**os.environ, "LC_ALL": "C", **self._access.variables()},
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise EstateError(f"{self.source.url}: git had not ended after {self._timeout:g} s.") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
            raise EstateError(f"{self.source.url}: git {arguments[0]} failed: {said}")
        return done.stdout

    @cached_property
    def _refs(self) -> list[str]:
        """Fetches, once in a job. Nobody else is at work under the lock, so git's own are left over."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy = f"{self.source.url}: another job is still fetching it."
        with locks.file_lock(Path(f"{self.path}.lock"), self._timeout, busy):
            for leftover in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
                leftover.unlink()
            self._git("init", "--quiet", "--bare")
            specs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            self._git("fetch", "--quiet", "--prune", "--", git.clone_url(self.source.url), *specs)
            return self._git("for-each-ref", "--format=%(refname)").decode(errors="replace").split()

    @cached_property
    def releases(self) -> list[Version]:
        """Of two tags for one version, the one with a ``v``."""
        names = sorted(
            (ref.removeprefix("refs/tags/") for ref in self._refs if ref.startswith("refs/tags/")),
            reverse=True,
        )
        return sorted(set(filter(None, map(versions.parse, names))))

    def _list(self, ref: str) -> dict[str, str]:
        full = next((one for one in (f"refs/tags/{ref}", f"refs/heads/{ref}") if one in self._refs), None)
        if not full:
            raise InputError(f"{self.source.url} has no tag or branch {ref}.")
        rows = self._git("ls-tree", "-r", "-z", full, "--", "modules", "providers").decode(errors="replace")
        cells = [row.replace("\t", " ", 1).split(" ", 3) for row in rows.split("\0") if row]
        return {path: blob for _, kind, blob, path in cells if kind == "blob"}

    def _read(self, paths: Iterable[str], tree: Mapping[str, str]) -> dict[str, bytes]:
        wanted = {path: tree[path] for path in paths}
        with self._guard:
            if missing := {blob for blob in wanted.values() if blob not in self._blobs}:
                missing |= {
                    blob for path, blob in tree.items() if blob not in self._blobs and _READ.fullmatch(path)
                }
                data, at = self._git("cat-file", "--batch", stdin="\n".join(missing).encode()), 0
                while at < len(data):
                    start = data.index(b"\n", at) + 1
                    blob, _, size = data[at:start].decode().split()
                    self._blobs[blob], at = data[start : start + int(size)], start + int(size) + 1
        return {path: self._blobs[blob] for path, blob in wanted.items()}
