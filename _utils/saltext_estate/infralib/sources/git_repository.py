"""Reads a git source's files at any release, from a bare clone in the minion's cache."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from saltext_estate.core import hashing
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import locks
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Source
from saltext_estate.infralib.config.versions import Version

from . import git
from .repositories import Repository

log = logging.getLogger(__name__)

# The files that rendering reads. They are all loaded with the first, to save starting git for each.
_PRELOADED_FILES = re.compile(
    r"providers/[^/]*|.*/(agent_input\w*\.yaml|argo-apps\.yaml|versions\.tf|outputs\.tf)"
)


class GitRepository(Repository):
    """A git source, read from a bare clone at ``path``. Each job fetches it once, when it is first needed."""

    def __init__(self, source: Source, cache_folder: Path, access: git.GitAccess, timeout: float) -> None:
        super().__init__(source)
        self.path = cache_folder / f"{hashing.sha256_hex(source.url)[:16]}.git"
        self._git = git.BareRepository(source.url, self.path, access.variables(), timeout)
        self._timeout = timeout
        self._blobs: dict[str, bytes] = {}

    def format_module_address(self, url: str, module_source: str, ref: str) -> str:
        """Return the module's folder in the repository, at ``ref``."""
        return f"git::{git.clone_url(url)}//modules/{module_source}?ref={ref}"

    @cached_property
    def _fetched_refs(self) -> dict[str, str]:
        """Fetch the source, and return the object id of each tag and branch, by its full name."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy_message = f"{self.source.url}: another job is still fetching it."
        with locks.file_lock(Path(f"{self.path}.lock"), self._timeout, busy_message):
            # No other job can be running git here now, so git's own locks and drafts are left from a crash.
            for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
                for stale_file in self.path.glob(pattern):
                    log.debug("Removing git's stale file %s", stale_file)
                    stale_file.unlink()
            self._git.run("init", "--quiet", "--bare")
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            self._git.run("fetch", "--quiet", "--prune", "--", git.clone_url(self.source.url), *refspecs)
            listing = self._git.run("for-each-ref", "--format=%(refname) %(objectname)")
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
        listing = self._git.run(
            "ls-tree", "-r", "--long", "-z", self.get_revision(ref), "--", "modules", "providers"
        )
        lines = [line.split("\t", 1) for line in listing.decode(errors="replace").split("\0") if line]
        entries = [(*fields.split(), path) for fields, path in lines]
        self._check_size(ref, [int(size) for _, kind, _, size, _ in entries if kind == "blob"])
        return {path: blob_id for _, kind, blob_id, _, path in entries if kind == "blob"}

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
        output = self._git.run("cat-file", "--batch", stdin="\n".join(blob_ids).encode())
        position = 0
        while position < len(output):
            content_start = output.index(b"\n", position) + 1
            blob_id, _, size = output[position:content_start].decode().split()
            content_end = content_start + int(size)
            self._blobs[blob_id] = output[content_start:content_end]
            position = content_end + 1
