"""
The git repository that holds the backups.

Only git's plumbing commands are used, on a private index. The user's hooks, filters, ignore rules and staged
changes therefore do not affect a backup, and a backup does not affect them.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 300.0  # to wait for another run, or for one git command
_STALE_LOCK_SECONDS = 30.0  # git holds a ref's lock for milliseconds, so an older lock was abandoned
_FILES_PER_READ = 100  # limits how many files are in memory at once
_GIT_CONFIG = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.filesRefLockTimeout=5000",
    "gc.autoDetach=no",
)
_GIT_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "saltext-estate"), ("EMAIL", "saltext-estate@localhost"))
}


class BackupRepository:
    """A git repository with a work tree and one file for each device. It is created on the first write."""

    def __init__(self, folder: Path) -> None:
        if not commands.find_program("git"):
            raise EstateError("Backups need the program git on the master. Install it.")
        with suppress(OSError):  # an unreadable folder is reported when it is used
            if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
                raise InputError(f"pillar nodegrid:fleet:backups: {folder} is bare. Name a clone of it.")
        self.folder = folder

    def _run_git(self, *args: str, stdin: str = "", index: Path | None = None) -> commands.CommandResult:
        """Run git and return its result, whatever the exit status."""
        # A run that starts from a git hook inherits variables that point to another repository.
        argv = ["env", *(f"-u{name}" for name in os.environ if name.startswith("GIT_"))]
        argv += [f"{name}={value}" for name, value in _GIT_ENVIRONMENT.items()]
        argv += [f"GIT_INDEX_FILE={index}"] if index else []
        argv += ["git", "-C", str(self.folder), "--git-dir=.git", "--work-tree=."]
        argv += [word for setting in _GIT_CONFIG for word in ("-c", setting)]
        return commands.run([*argv, *args], _TIMEOUT_SECONDS, check=False, stdin=stdin)

    def _git_output(self, *args: str, stdin: str = "", index: Path | None = None) -> str:
        """Run git and return its output. Raise EstateError if it fails."""
        result = self._run_git(*args, stdin=stdin, index=index)
        if result.status:
            raise EstateError(f"{self.folder}: git {args[0]} failed:\n{result.output_tail()}")
        return result.stdout.removesuffix("\n")

    def _git_path(self, name: str) -> Path:
        """Return the path of a file in the git directory, which a linked work tree keeps elsewhere."""
        return self.folder / self._git_output("rev-parse", "--git-path", name)

    def resolve_commit(self, revision: str = "HEAD") -> str | None:
        """Return the commit's full id, or None if there is none. Raise if the repository is damaged."""
        result = self._run_git(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
        )
        if not result.status and not result.stdout.startswith("^"):
            return result.stdout.strip()
        self._raise_if_damaged()
        return None

    def _has_content(self) -> bool:
        """Return whether there are backups or objects, as opposed to what a killed ``git init`` leaves."""
        try:
            has_backups = any(path.suffix == ".nodegrid" for path in self.folder.iterdir())
            return has_backups or any(self.folder.glob(".git/objects/*/*"))
        except FileNotFoundError:
            return False
        except OSError as error:
            raise EstateError(
                f"{self.folder} cannot be read: {error.strerror}. See pillar nodegrid:fleet:backups."
            ) from error

    def _damage_error(self, cause: str) -> file_io.DamagedFileError:
        return file_io.DamagedFileError(
            f"The backup repository {self.folder} is damaged. Repair it (see git fsck), restore it from a "
            f"copy, or move it away to start anew. Cause: {cause}"
        )

    def _raise_if_damaged(self) -> None:
        """Tell a damaged repository from one without commits, since ``rev-parse`` fails alike for both."""
        if not self._has_content():
            return
        fsck_result = self._run_git("fsck", "--connectivity-only", "--no-dangling", "--no-progress")
        if fsck_result.status:
            raise self._damage_error(fsck_result.output_tail(3))
        # Git treats a branch whose ref file is lost like one without commits. Only its reflog differs.
        branch = self._run_git("symbolic-ref", "--quiet", "HEAD").stdout.strip()
        is_unborn = branch and self._run_git("rev-parse", "--verify", "--quiet", branch).status
        if is_unborn and self._git_path(f"logs/{branch}").exists():
            raise self._damage_error(f"{branch} is lost. Its last commit is named in .git/logs/{branch}.")

    def read_files(self, commit: str | None, names: Sequence[str]) -> Iterator[str | None]:
        """Yield the text of each named file at this commit, or None for a file that it lacks."""
        tree_entries = self._git_output("ls-tree", "-z", commit).split("\0")[:-1] if commit else []
        blob_ids = {}
        for entry in tree_entries:
            mode_type_and_id, _, name = entry.partition("\t")
            blob_ids[name] = mode_type_and_id.split()[2]
        separator = os.urandom(16).hex()  # git prints this before each file
        for start in range(0, len(names), _FILES_PER_READ):
            batch = names[start : start + _FILES_PER_READ]
            request = "".join(f"{blob_ids[name]}\n" for name in batch if name in blob_ids)
            output = self._git_output("cat-file", f"--batch={separator}", stdin=request) if request else ""
            texts = f"\n{output}".split(f"\n{separator}\n")[1:]
            if len(texts) != request.count("\n"):
                raise self._damage_error("it lacks some of its objects.")
            yield from (texts.pop(0) if name in blob_ids else None for name in batch)

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Create the repository if it is missing, and lock it against other runs."""
        dot_git = self.folder / ".git"
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if not dot_git.exists():
                dot_git.mkdir(mode=0o700, exist_ok=True)
            git_dir = dot_git if dot_git.is_dir() else self._git_path(".")
            with filelock.FileLock(git_dir / "estate-run", _TIMEOUT_SECONDS):
                if self._run_git("rev-parse", "--git-dir").status:
                    self._raise_if_damaged()
                    log.debug("Creating the backup repository %s", self.folder)
                    self._git_output("-c", "init.defaultBranch=main", "init", "--quiet", "--template=")
                if self._run_git("symbolic-ref", "--quiet", "HEAD").status:
                    self._raise_if_damaged()
                    raise EstateError(
                        f"{self.folder} is on no branch. Run git switch there to return to one."
                    )
                yield
        except filelock.Timeout as error:
            raise EstateError(
                f"{self.folder} is still locked by another backup after {_TIMEOUT_SECONDS:g} s. Try again."
            ) from error
        except OSError as error:
            raise EstateError(
                f"{self.folder} cannot be written: {error.strerror}. See pillar nodegrid:fleet:backups."
            ) from error

    def write_file(self, name: str, text: str) -> None:
        """Write a file in the work tree, unless it is already a regular file with this text."""
        path = self.folder / name
        content = text.encode()
        if path.is_symlink() or not path.is_file() or path.read_bytes() != content:
            file_io.write_atomic(path, content)

    def commit(self, parent: str | None, names: Iterable[str], message: str) -> tuple[str | None, str]:
        """Commit the named files if they differ from ``parent``. Return the newest commit and any warning."""
        names = list(names)
        if not names:
            return parent, ""
        path_lines = "".join(f"{name}\n" for name in names)
        blob_ids = self._git_output(
            "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=path_lines
        ).split()
        index_info = "".join(
            f"100644 {blob_id}\t{name}\n" for blob_id, name in zip(blob_ids, names, strict=True)
        )
        private_index = self._git_path("estate-index")
        for leftover in (private_index, private_index.with_suffix(".lock")):
            leftover.unlink(missing_ok=True)
        self._git_output("read-tree", parent or "--empty", index=private_index)
        self._git_output("update-index", "--index-info", stdin=index_info, index=private_index)
        tree = self._git_output("write-tree", index=private_index)
        head = parent
        if not parent or tree != self._git_output("rev-parse", f"{parent}^{{tree}}"):
            head = self._git_output("commit-tree", tree, *(["-p", parent] if parent else []), stdin=message)
            self._remove_stale_ref_locks()
            self._git_output("update-ref", "-m", "backup", "HEAD", head, parent or "")
            self._run_git("gc", "--auto", "--quiet")
        log.debug("%s: HEAD was %s and is now %s", self.folder, parent, head)
        # Also update the user's index, so that git status is clean. Never break its lock: a git command
        # that is waiting for the user may hold it.
        if self._run_git("update-index", "--index-info", stdin=index_info).status:
            return head, "git status is out of date there. If no git is running, delete .git/index.lock"
        return head, ""

    def _remove_stale_ref_locks(self) -> None:
        for ref in ("HEAD", self._git_output("symbolic-ref", "HEAD")):
            lock_file = self._git_path(f"{ref}.lock")
            with suppress(FileNotFoundError):
                if time.time() - lock_file.stat().st_mtime > _STALE_LOCK_SECONDS:
                    log.debug("Removing the stale lock %s", lock_file)
                    lock_file.unlink()
