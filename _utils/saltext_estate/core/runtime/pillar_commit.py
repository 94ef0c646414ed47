"""Finds the git commit that pillar is rendered from, for a plan and for the history."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.runtime.salt_internals import git_pillar, pillar_roots

_GIT_SECONDS = 10


def describe_pillar_commit(opts: Mapping[str, Any]) -> str | None:
    """
    Return the commit of the pillar that these options render, or None if it has none or git fails.

    A folder with uncommitted changes adds ``-dirty``. The commits of several repositories are joined by ", ".
    """
    try:
        folders = [checkout.clone for checkout in git_pillar.check_out(opts)]
        commits = list(map(_describe_folder, [*folders, *pillar_roots.find_folders(opts)]))
    except Exception as error:  # noqa: BLE001 - the commit is only a note, and must not fail a run
        log_failure(error)
        return None
    return ", ".join(dict.fromkeys(filter(None, commits))) or None


def _describe_folder(folder: Path) -> str | None:
    git = ["git", "--no-optional-locks", "-C", str(folder)]
    # The second name fails for a folder that lies in a work tree, but is not part of its commit.
    head = commands.run([*git, "rev-parse", "HEAD", "HEAD:./"], _GIT_SECONDS, check=False)
    if head.status:
        return None
    status = commands.run([*git, "status", "--porcelain", "--untracked-files=normal", "."], _GIT_SECONDS)
    return head.stdout.split()[0] + ("-dirty" if status.stdout else "")
