"""
Fetches the master's ``git_pillar`` remotes, and finds their checkouts.

Salt's runner ``git_pillar.update`` knows no pillar environment, returns the same for a failure and for a busy
remote, and removes locks that are not its own. So this module uses ``salt.utils.gitfs.GitPillar``, and maps
its checkouts to environments as Salt's external pillar does.

A remote whose branch is ``__env__`` has one clone for each environment, made when that is first asked for.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import salt.pillar.git_pillar
import salt.utils.gitfs
from salt.exceptions import FileserverConfigError

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, InputError, TransientError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry_until

log = logging.getLogger(__name__)

ANY_ENV = "__env__"

_FETCH_SECONDS = 120
_BUSY_SECONDS = 15  # how long to wait for the master's own fetch of the same clone
_FOR_THE_CAUSE = "For the cause, run salt-run git_pillar.update."


class Checkout(NamedTuple):
    """The files that one remote gives to one pillar environment."""

    env: str
    folder: Path
    clone: Path
    remote: str  # its name for a message, since its URL may hold a password
    roots: list[str]  # where its top file and what that names are looked up. Empty if it is only mounted.


def _open(opts: Mapping[str, Any]) -> Iterator[Any]:
    """Yield Salt's object for each ``git`` entry of ``ext_pillar``. This creates the clones' folders."""
    if "git" in (opts.get("exclude_ext_pillar") or ()):
        return
    for entry in opts.get("ext_pillar") or ():
        if isinstance(entry, Mapping) and "git" in entry:
            try:
                yield salt.utils.gitfs.GitPillar(
                    dict(opts),
                    validation.wrap_in_list(validation.to_plain_data(entry["git"])),
                    per_remote_overrides=salt.pillar.git_pillar.PER_REMOTE_OVERRIDES,
                    per_remote_only=salt.pillar.git_pillar.PER_REMOTE_ONLY,
                    global_only=salt.pillar.git_pillar.GLOBAL_ONLY,
                )
            except FileserverConfigError as error:
                raise InputError("ext_pillar git: Salt cannot load it. Its log has the cause.") from error


def _list_remotes(opts: Mapping[str, Any]) -> list[Any]:
    return [remote for git_pillar in _open(opts) for remote in git_pillar.remotes]


def _describe(remote: Any) -> str:
    """Return the last part of a remote's URL."""
    return f"git_pillar {remote.url.partition('?')[0].rstrip('/').rpartition('/')[2].rpartition('@')[2]}"


def _follows_env(remote: Any) -> bool:
    return remote.branch == ANY_ENV and not hasattr(remote, "all_saltenvs")


def fetch(opts: Mapping[str, Any], only_env_clones: bool = False) -> None:
    """
    Fetch the clones that these options render, or only those that belong to their ``pillarenv``.

    Raises EstateError if one cannot be fetched.
    """
    for remote in _list_remotes(opts):
        if _follows_env(remote) or not only_env_clones:
            _fetch_remote(remote)


def _fetch_remote(remote: Any) -> None:
    """Fetch in a thread, since Salt's fetch has no time limit."""
    has_fetched = threading.Event()

    def attempt() -> None:
        if remote.fetch() is False:  # None means that there was nothing new
            raise TransientError("The clone is locked, or the fetch failed.")

    def fetch_when_free() -> None:
        try:
            retry_until(Deadline(_BUSY_SECONDS), attempt)
            has_fetched.set()
        except Exception as error:  # noqa: BLE001 - each of Salt's git providers has errors of its own
            log_failure(error)

    log.debug("Fetching %s", _describe(remote))
    thread = threading.Thread(target=fetch_when_free, daemon=True)
    thread.start()
    thread.join(_FETCH_SECONDS)
    if not has_fetched.is_set():
        raise EstateError(f"{_describe(remote)} could not be fetched. {_FOR_THE_CAUSE}")


def find_remotes_with_env(opts: Mapping[str, Any], env: str) -> set[str]:
    """
    Return the remotes that have a branch for this environment. A fallback does not count.

    It looks in the clones that ``opts`` use, so a wrong name creates none.
    """
    names = set()
    for remote in _list_remotes(opts):
        if _follows_env(remote):
            refs = [f"refs/remotes/origin/{env}"]
        elif env == (remote.env or remote.branch):
            refs = [f"refs/remotes/origin/{remote.branch}", f"refs/tags/{remote.branch}"]
        else:
            continue
        if any(_has_ref(remote, ref) for ref in refs):
            names.add(_describe(remote))
    return names


def _has_ref(remote: Any, ref: str) -> bool:
    show_ref = ["git", "--git-dir", remote.gitdir, "show-ref", "--verify", "--quiet", ref]
    return commands.run(show_ref, check=False).status == 0


def has_every_branch(opts: Mapping[str, Any]) -> bool:
    """Return whether each remote can be checked out without a fetch. Salt leaves out one that cannot."""
    return all(
        git_pillar.do_checkout(remote, fetch_on_fail=False)
        for git_pillar in _open(opts)
        for remote in git_pillar.remotes
    )


def check_out(opts: Mapping[str, Any]) -> list[Checkout]:
    """Check out what was last fetched, and return the checkouts that these options render."""
    checkouts = []
    for git_pillar in _open(opts):
        try:
            git_pillar.checkout()  # this fetches a branch that the clone lacks
        except Exception as error:  # each of Salt's git providers has errors of its own
            raise InputError(f"git_pillar could not be checked out. {_FOR_THE_CAUSE}") from error
        follows_saltenv = opts.get("pillarenv_from_saltenv")
        pillarenv = opts.get("pillarenv") or (follows_saltenv and opts.get("saltenv"))
        for remote in git_pillar.remotes:
            is_mounted = bool(remote.mountpoint())
            folder = remote.get_linkdir() if is_mounted else remote.check_root()
            env = git_pillar.pillar_dirs.get(folder)
            if folder and not env and _has_ref(remote, f"refs/remotes/origin/{remote.get_checkout_target()}"):
                raise InputError(  # all that it declares would look as if it had left pillar
                    f"{_describe(remote)} could not be checked out, so Salt would leave its pillar out. If "
                    "a lock was left behind, run salt-run cache.clear_git_lock git_pillar type=checkout"
                )
            if env == ANY_ENV:
                env = opts.get("pillarenv") or opts.get("saltenv") or opts["git_pillar_base"]
            if not env or (pillarenv and pillarenv != env):
                continue
            if follows_saltenv and not is_mounted:  # Salt keeps the environment of the first that it renders
                pillarenv = env
            roots = [] if is_mounted else [folder]
            if roots and opts["git_pillar_includes"]:
                folders = git_pillar.pillar_dirs.items()
                roots += [other for other, other_env in folders if other_env == env and other != folder]
            clone = Path(remote.get_cachedir())
            checkouts.append(Checkout(env, Path(folder), clone, _describe(remote), roots))
    return checkouts
