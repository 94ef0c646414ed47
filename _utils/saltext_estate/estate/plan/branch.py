"""
Checks and fetches the pillar environment that ``estate.plan pillarenv=`` names.

Salt renders an environment that does not exist as an empty pillar, or from a fallback branch. A plan of
either would be taken for a plan of the branch.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.salt_internals import git_pillar, pillar_roots
from saltext_estate.core.runtime.salt_internals.pillar_compiler import TopFile

OPTION = "estate_plan_pillarenvs"

# Salt puts the name into paths, and a top file puts it into YAML.
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(/\w[\w.-]*)*", re.ASCII)
_MAX_NAME_LENGTH = 200
_FOR_LIVE_PILLAR = "To plan the live pillar, leave pillarenv out."


def parse_name(opts: Mapping[str, Any], value: object) -> str | None:
    """Return the argument ``pillarenv``. Raises InputError unless the master allows planning it."""
    if value is None:
        return None
    name = validation.parse_argument("pillarenv", validation.parse_text, value)
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise InputError(
            f"pillarenv: need a name such as feature/ntp-2, of up to {_MAX_NAME_LENGTH} letters, digits, "
            "_, ., - and /."
        )
    if name == "base":
        raise InputError(f"pillarenv: Salt reads base as the main branch. {_FOR_LIVE_PILLAR}")
    patterns = validation.parse_argument(OPTION, validation.parse_names, opts.get(OPTION) or None)
    if not any(fnmatchcase(name, pattern) for pattern in patterns):
        raise InputError(
            f"pillarenv: {name} matches no glob in the master's option {OPTION}. Planning a branch runs "
            "its code on the master, so allow only branches whose authors may do that."
        )
    return name


def fetch(opts: Mapping[str, Any], name: str) -> list[str]:
    """
    Fetch and check out an environment, and return a warning for each part of the live pillar that it lacks.

    ``opts`` are those of the live pillar. Raises EstateError if it does not exist, or cannot be fetched.
    """
    git_pillar.fetch(opts)
    remotes = git_pillar.find_remotes_with_env(opts, name)
    if not remotes and not pillar_roots.has_env(opts, name):
        raise InputError(
            f"pillarenv: {name} is neither a branch that git_pillar serves nor a folder of pillar_roots. "
            "Push the branch. To serve every branch, give its remote as __env__ URL."
        )
    branch_opts = {**opts, "pillarenv": name}
    git_pillar.fetch(branch_opts, only_env_clones=True)
    sources = _list_sources(branch_opts)
    if not remotes <= sources:
        raise InputError(
            f"pillarenv: {format_names(sorted(remotes - sources))} gives the branch {name} to another "
            f"environment, or Salt could not check it out. {_FOR_LIVE_PILLAR}"
        )
    return [
        f"{source}: it is part of the live pillar, but gives nothing to the environment {name}."
        for source in sorted(_list_sources(opts) - sources)
    ]


def _list_sources(opts: Mapping[str, Any]) -> set[str]:
    sources = {checkout.remote for checkout in git_pillar.check_out(opts)}
    if any((folder / "top.sls").exists() for folder in pillar_roots.find_folders(opts)):
        sources.add("pillar_roots")
    return sources


def require_in_top_files(name: str, top_files: Iterable[TopFile]) -> None:
    """Raise InputError unless there is a top file, and each has targets in this environment."""
    has_targets = [bool(top.get(name)) for top in top_files if top]
    if not has_targets or not all(has_targets):
        raise InputError(
            f"pillarenv: a top.sls has no targets in the environment {name}, so Salt would leave its pillar "
            "out. In that file, write {{ saltenv | json }}: in place of base:."
        )
