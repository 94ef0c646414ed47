"""
Runs single steps of Salt's local pillar compiler, ``salt.pillar.Pillar``.

Its only public step is ``compile_pillar``, which also runs every external pillar. The source check must
render just the files a second time, and must be called with an argument that Salt would not pass. So this
module relies on the compiler's ``get_top``, ``top_matches``, ``render_pillar``, ``ext_pillars`` and
``merge_strategy``.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import salt.pillar
import salt.utils.dictupdate

from . import pillar_source


def find_external_pillar(compiler: salt.pillar.Pillar, name: str) -> Callable[..., Any] | None:
    """Return an external pillar's function with the minion id filled in, or None if it did not load."""
    if name not in compiler.ext_pillars:
        return None
    return functools.partial(compiler.ext_pillars[name], compiler.minion_id)


def read_source(compiler: salt.pillar.Pillar) -> pillar_source.PillarSource:
    """Render the compiler's files in ``pillar_roots`` and ``git_pillar``, keeping the text of each value."""
    opts = compiler.opts

    def render_files() -> tuple[Any, list[str]]:
        top, _ = compiler.get_top()
        data, errors = compiler.render_pillar(compiler.top_matches(top))
        for entry in opts["ext_pillar"]:
            git_pillar = find_external_pillar(compiler, "git") if "git" in entry else None
            if git_pillar is None:
                continue
            remotes = entry["git"] if isinstance(entry["git"], list) else [entry["git"]]
            git_data = git_pillar({}, *remotes)
            base, overrides = (git_data, data) if opts.get("ext_pillar_first") else (data, git_data)
            merge_lists = opts.get("pillar_merge_lists", False)
            data = salt.utils.dictupdate.merge(
                base, overrides, compiler.merge_strategy, opts["renderer"], merge_lists
            )
        return data, errors

    return pillar_source.read(opts, render_files)
