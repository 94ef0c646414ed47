"""
The git repository of backups.

Only plumbing is used, on an index of our own, so that the user's hooks, filters, ignore rules and staged
work neither affect a backup nor are affected by one.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io

_WAIT = 300.0  # seconds, for another run or for one git command
_STALE = 30.0  # git holds a reference's lock for milliseconds
_AT_ONCE = 100  # files in memory
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.filesRefLockTimeout=5000",
    "gc.autoDetach=no",
)
_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "saltext-estate"), ("EMAIL", "saltext-estate@localhost"))
}


class BackupRepository:
    def __init__(self, folder: Path) -> None:
        if not commands.find_program("git"):
            raise EstateError("Backups need the program git on the master. Install it.")
        with suppress(OSError):  # reported when the folder is used
            if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
                raise InputError(f"pillar nodegrid:fleet:backups: {folder} is bare. Name a clone of it.")
        self.folder = folder

    def _run(self, *words: str, stdin: str = "", index: Path | None = None) -> commands.CommandResult:
        # A run from a git hook inherits variables that point to another repository.
        argv = ["env", *(f"-u{name}" for name in os.environ if name.startswith("GIT_"))]
        argv += [f"{name}={value}" for name, value in _ENVIRONMENT.items()]
        argv += [f"GIT_INDEX_FILE={index}"] if index else []
        argv += ["git", "-C", str(self.folder), "--git-dir=.git", "--work-tree=."]
        argv += [word for setting in _SETTINGS for word in ("-c", setting)]
        return commands.run([*argv, *words], _WAIT, check=False, stdin=stdin)

    def _git(self, *words: str, stdin: str = "", index: Path | None = None) -> str:
        done = self._run(*words, stdin=stdin, index=index)
        if done.status:
            raise EstateError(f"{self.folder}: git {words[0]} failed:\n{done.output_tail()}")
        return done.stdout.removesuffix("\n")

    def _inside(self, name: str) -> Path:
        return self.folder / self._git("rev-parse", "--git-path", name)

    def resolve_commit(self, revision: str = "HEAD") -> str | None:
        """Return the commit's full id, or None if there is none. Raises if the repository is damaged."""
        done = self._run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if not done.status and not done.stdout.startswith("^"):
            return done.stdout.strip()
        self._check_sound()
        return None

    def _has_content(self) -> bool:
        """Return whether there are backups or objects, as opposed to what a killed ``git init`` leaves."""
        try:
            has_backups = any(path.suffix == ".nodegrid" for path in self.folder.iterdir())
            return has_backups or any(self.folder.glob(".git/objects/*/*"))
        except FileNotFoundError:
            return False
        except OSError as err:
            raise EstateError(
                f"{self.folder} cannot be read: {err.strerror}. See pillar nodegrid:fleet:backups."
            ) from None

    def _damaged(self, cause: str) -> file_io.DamagedFileError:
        return file_io.DamagedFileError(
            f"The backup repository {self.folder} is damaged. Repair it (see git fsck), restore it from a "
            f"copy, or move it away to start anew. Cause: {cause}"
        )

    def _check_sound(self) -> None:
        """Tell a repository without a commit from a damaged one, since ``rev-parse`` fails alike for both."""
        if not self._has_content():
            return
        check = self._run("fsck", "--connectivity-only", "--no-dangling", "--no-progress")
        if check.status:
            raise self._damaged(check.output_tail(3))
        # To git, a branch whose file is lost is one that is yet to be started. Only its log tells.
        branch = self._run("symbolic-ref", "--quiet", "HEAD").stdout.strip()
        is_unborn = branch and self._run("rev-parse", "--verify", "--quiet", branch).status
        if is_unborn and self._inside(f"logs/{branch}").exists():
            raise self._damaged(f"{branch} is lost. Its last commit is named in .git/logs/{branch}.")

    def read_files(self, commit: str | None, names: Sequence[str]) -> Iterator[str | None]:
        """The text of each file in turn, or ``None`` where the commit lacks it."""
        rows = self._git("ls-tree", "-z", commit).split("\0")[:-1] if commit else []
        blobs = {name: about.split()[2] for about, _, name in (row.partition("\t") for row in rows)}
        mark = os.urandom(16).hex()
        for start in range(0, len(names), _AT_ONCE):
            some = names[start : start + _AT_ONCE]
            asked = "".join(f"{blobs[name]}\n" for name in some if name in blobs)
            answer = self._git("cat-file", f"--batch={mark}", stdin=asked) if asked else ""
            texts = f"\n{answer}".split(f"\n{mark}\n")[1:]
            if len(texts) != asked.count("\n"):
                raise self._damaged("it lacks some of its objects.")
            yield from (texts.pop(0) if name in blobs else None for name in some)

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Make the repository if need be, and keep other runs out of it."""
        own = self.folder / ".git"
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if not own.exists():
                own.mkdir(mode=0o700, exist_ok=True)
            with filelock.FileLock((own if own.is_dir() else self._inside(".")) / "estate-run", _WAIT):
                if self._run("rev-parse", "--git-dir").status:
                    self._check_sound()
                    self._git("-c", "init.defaultBranch=main", "init", "--quiet", "--template=")
                if self._run("symbolic-ref", "--quiet", "HEAD").status:
                    self._check_sound()
                    raise EstateError(
                        f"{self.folder} is on no branch. Run git switch there, to go back to one."
                    )
                yield
        except filelock.Timeout:
            raise EstateError(f"{self.folder}: another backup still has it after {_WAIT:g} s.") from None
        except OSError as err:
            raise EstateError(
                f"{self.folder} cannot be written: {err.strerror}. See pillar nodegrid:fleet:backups."
            ) from None

    def write_file(self, name: str, text: str) -> None:
        path, data = self.folder / name, text.encode()
        if path.is_symlink() or not path.is_file() or path.read_bytes() != data:
            file_io.write_atomic(path, data)

    def commit(self, parent: str | None, names: Iterable[str], message: str) -> tuple[str | None, str]:
        """Commit what was ``put``, if it differs from ``parent``. Returns the newest commit and a warning."""
        if not (listed := list(names)):
            return parent, ""
        paths = "".join(f"{name}\n" for name in listed)
        blobs = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        entries = "".join(f"100644 {blob}\t{name}\n" for blob, name in zip(blobs, listed, strict=True))
        index = self._inside("estate-index")
        for leftover in (index, index.with_suffix(".lock")):
            leftover.unlink(missing_ok=True)
        self._git("read-tree", parent or "--empty", index=index)
        self._git("update-index", "--index-info", stdin=entries, index=index)
        tree, newest = self._git("write-tree", index=index), parent
        if not parent or tree != self._git("rev-parse", f"{parent}^{{tree}}"):
            newest = self._git("commit-tree", tree, *(["-p", parent] if parent else []), stdin=message)
            self._free_references()
            self._git("update-ref", "-m", "backup", "HEAD", newest, parent or "")
            self._run("gc", "--auto", "--quiet")
        # The user's index may be locked by a git command that waits for them, so its lock is never broken.
        if self._run("update-index", "--index-info", stdin=entries).status:
            return newest, "git status is out of date there. If no git is running, delete .git/index.lock"
        return newest, ""

    def _free_references(self) -> None:
        for reference in ("HEAD", self._git("symbolic-ref", "HEAD")):
            lock = self._inside(f"{reference}.lock")
            with suppress(FileNotFoundError):
                if time.time() - lock.stat().st_mtime > _STALE:
                    lock.unlink()
