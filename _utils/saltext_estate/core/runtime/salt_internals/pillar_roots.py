"""Finds the folders of ``pillar_roots`` that Salt renders. Salt resolves ``__env__`` in a private method."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .git_pillar import ANY_ENV


def find_folders(opts: Mapping[str, Any]) -> list[Path]:
    """Return the existing folders that these options render. Without a ``pillarenv``, Salt renders all."""
    roots = dict(opts.get("pillar_roots") or {})
    env = opts.get("pillarenv") or opts.get("saltenv") or "base"
    roots.setdefault(env, [folder.replace(ANY_ENV, env) for folder in roots.pop(ANY_ENV, ())])
    envs = [env] if opts.get("pillarenv") else list(roots)
    return [Path(folder) for name in envs for folder in roots[name] if Path(folder).is_dir()]


def has_env(opts: Mapping[str, Any], env: str) -> bool:
    """Return whether an environment has a folder of its own, and not only those that every name gets."""
    roots = opts.get("pillar_roots") or {}
    named_folders = [folder.replace(ANY_ENV, env) for folder in roots.get(ANY_ENV, ()) if ANY_ENV in folder]
    return any(Path(folder).is_dir() for folder in roots.get(env, named_folders))
