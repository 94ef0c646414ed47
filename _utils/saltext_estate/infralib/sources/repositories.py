"""Reads a source's files at any release, from a bare clone in the minion's cache or from a local folder."""

from __future__ import annotations

import logging
import os
import re
import subprocess
import threading
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io, locks
from saltext_estate.core.redaction import mask_urls
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.config.versions import Version

from . import git

log = logging.getLogger(__name__)

# The files that rendering reads. They are all loaded with the first, to save starting git for each.
_PRELOADED_FILES = re.compile(
    r"providers/[^/]*|.*/(agent_input\w*\.yaml|argo-apps\.yaml|versions\.tf|outputs\.tf)"
)
_PREFIXES_OUTSIDE_DIGEST = ("test", "readme", "go.")


class _Tree(NamedTuple):
    sorted_paths: list[str]
    digests: dict[str, str]  # of each file's content, by path


class Repository(ABC):
    """The files of one source. A ``ref`` is a git tag or branch."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._trees: dict[str, _Tree] = {}
        self._lock = threading.RLock()

    @property
    def releases(self) -> list[Version]:
        """The source's releases, oldest first. A local folder has none."""
        return []

    @abstractmethod
    def _list_files(self, ref: str) -> dict[str, str]:
        """Return a digest of each file's content, by path."""

    @abstractmethod
    def _read_files(self, paths: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
        """Return the content of some files. ``digests`` is the listing of the ref to read them at."""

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

    def read_folder(self, ref: str, folder: str) -> dict[str, bytes]:
        """Return every file in ``folder`` at ``ref``, by its path relative to that folder."""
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

    def _list_files(self, ref: str) -> dict[str, str]:
        root = Path(self.source.url)
        if not (root / "modules").is_dir():
            raise InputError(f"The source {root} has no folder modules on this minion.")
        paths = [path for folder in ("modules", "providers") for path in (root / folder).rglob("*")]
        return {
            str(path.relative_to(root)): file_io.sha256_of_file(path)
            for path in paths
            if ".terraform" not in path.parts and path.is_file()
        }

    def _read_files(self, paths: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
        return {path: Path(self.source.url, path).read_bytes() for path in paths}


class GitRepository(Repository):
    """A git source, read from a bare clone at ``path``. Each job fetches it once, when it is first needed."""

    def __init__(self, source: Source, cache_folder: Path, access: git.GitAccess, timeout: float) -> None:
        super().__init__(source)
        self.path = cache_folder / f"{hashing.sha256_hex(source.url)[:16]}.git"
        self._access = access
        self._timeout = timeout
        self._blobs: dict[str, bytes] = {}

    def _run_git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        program = commands.find_program("git")
        if not program:
            raise EstateError("Install git on this minion.")
        try:
            process = subprocess.run(
                [program, f"--git-dir={self.path}", *arguments],
                input=stdin,
                capture_output=True,
                timeout=self._timeout,
                env={**os.environ, "LC_ALL": "C", **self._access.variables()},
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise EstateError(f"{self.source.url}: git had not ended after {self._timeout:g} s.") from error
        log.debug("git %s for %s exited %d", arguments[0], mask_urls(self.source.url), process.returncode)
        if process.returncode:
            stderr_tail = " ".join(process.stderr.decode(errors="replace").strip().splitlines()[-3:])
            raise EstateError(f"{self.source.url}: git {arguments[0]} failed: {stderr_tail}")
        return process.stdout

    @cached_property
    def _fetched_refs(self) -> dict[str, str]:
        """Fetch the source, and return the object id of each tag and branch, by its full name."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy_message = f"{self.source.url}: another job is still fetching it."
        with locks.file_lock(Path(f"{self.path}.lock"), self._timeout, busy_message):
            # No other job can be running git here now, so git's own lock files are left from a crash.
            for stale_lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
                log.debug("Removing the stale git lock %s", stale_lock)
                stale_lock.unlink()
            self._run_git("init", "--quiet", "--bare")
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            self._run_git("fetch", "--quiet", "--prune", "--", git.clone_url(self.source.url), *refspecs)
            listing = self._run_git("for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split(" ") for line in listing.decode(errors="replace").split("\n") if line)

    @cached_property
    def releases(self) -> list[Version]:
        """The tags that are versions, oldest first. Of two tags for one version, that with a ``v`` wins."""
        tag_names = [
            ref.removeprefix("refs/tags/") for ref in self._fetched_refs if ref.startswith("refs/tags/")
        ]
        return sorted(set(filter(None, map(versions.parse, sorted(tag_names, reverse=True)))))

    def get_revision(self, ref: str) -> str:
        """Return the commit or tag object that ``ref`` named when this job fetched the source."""
        candidates = (f"refs/tags/{ref}", f"refs/heads/{ref}")
        full_ref = next((candidate for candidate in candidates if candidate in self._fetched_refs), None)
        if not full_ref:
            raise InputError(f"{self.source.url} has no tag or branch {ref}.")
        return self._fetched_refs[full_ref]

    def _list_files(self, ref: str) -> dict[str, str]:
        listing = self._run_git("ls-tree", "-r", "-z", self.get_revision(ref), "--", "modules", "providers")
        lines = listing.decode(errors="replace").split("\0")
        entries = [line.replace("\t", " ", 1).split(" ", 3) for line in lines if line]
        return {path: blob_id for _, kind, blob_id, path in entries if kind == "blob"}

    def _read_files(self, paths: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
        blob_ids = {path: digests[path] for path in paths}
        with self._lock:
            missing_ids = {blob_id for blob_id in blob_ids.values() if blob_id not in self._blobs}
            if missing_ids:
                missing_ids |= {
                    blob_id
                    for path, blob_id in digests.items()
                    if blob_id not in self._blobs and _PRELOADED_FILES.fullmatch(path)
                }
                self._load_blobs(missing_ids)
        return {path: self._blobs[blob_id] for path, blob_id in blob_ids.items()}

    def _load_blobs(self, blob_ids: Iterable[str]) -> None:
        """Cache some blobs. For each, git prints the line ``ID TYPE SIZE``, the content and a newline."""
        output = self._run_git("cat-file", "--batch", stdin="\n".join(blob_ids).encode())
        position = 0
        while position < len(output):
            content_start = output.index(b"\n", position) + 1
            blob_id, _, size = output[position:content_start].decode().split()
            content_end = content_start + int(size)
            self._blobs[blob_id] = output[content_start:content_end]
            position = content_end + 1
