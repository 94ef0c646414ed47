"""Renders pillar now. The copy in a daemon's memory predates the latest edit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.pillar
import yaml

from . import config, documents, files
from .errors import InputError

Pillar = Mapping[str, Any]


def render(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str, asked: Mapping[str, Any] | None = None
) -> Pillar:
    """``asked`` reaches external pillars as their ``extra_minion_data``."""
    compiler = salt.pillar.get_pillar(
        {**opts, "pillar_cache": False, "minion_data_cache": False},  # neither read the master's nor write it
        dict(grains),
        minion,
        opts.get("saltenv"),
        pillarenv=opts.get("pillarenv"),
        extra_minion_data=dict(asked or {}),
    )
    try:
        return with_causes(dict(compiler.compile_pillar()), opts)
    finally:
        compiler.destroy()


def with_causes(pillar: dict[str, Any], opts: Mapping[str, Any]) -> Pillar:
    """Salt keeps to its log why a file failed, as that may quote a secret. How it was saved is no secret."""
    if "_errors" in pillar and opts.get("file_client") == "local":
        pillar["_errors"] = [f"{error}{_cause(str(error), opts)}" for error in pillar["_errors"]]
    return pillar


def _cause(error: str, opts: Mapping[str, Any]) -> str:
    if not (failed := re.match(r"Rendering SLS '([^']+)' failed", error)):
        return ""
    name = failed[1].replace(".", "/")
    roots = [root for some in opts.get("pillar_roots", {}).values() for root in some]
    for path in (Path(root, name + end) for root in roots for end in (".sls", "/init.sls")):
        try:
            lines = files.read_utf8(path, str(path)).split("\n")
        except OSError:
            continue
        except InputError as err:
            return f" {err}"
        for number, line in enumerate(lines, 1):
            if problem := documents.unseen(line):
                return f" It may be {path}, line {number}: {problem}."
        if broken := _broken_line("\n".join(lines)):
            return f" {path}, line {broken}: not valid YAML. Check the indentation and quotes up to there."
    return ""


def _broken_line(text: str) -> int | None:
    """Only of a file that is plain YAML. The parser's own words may quote a secret."""
    if re.search(r"\{[{%#]|\A#!(?!(jinja *\| *)?yaml\b)", text):
        return None
    try:
        yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as err:
        return err.problem_mark.line + 1 if err.problem_mark else None
    except (yaml.YAMLError, RecursionError):
        pass
    return None


def whole(pillar: Pillar) -> Pillar:
    """A file that failed to render leaves keys out, which would then look as if they had been removed."""
    if errors := pillar.get("_errors"):
        raise InputError("\n".join(f"pillar: {error}" for error in errors))
    return pillar


def of_runner(opts: Mapping[str, Any], pillar_id: str) -> Pillar:
    """Without cached grains: a minion sets its own, and these settings can name commands for the master."""
    return whole(render({**opts, "file_client": "local"}, {"id": pillar_id}, pillar_id))


def settings(opts: Mapping[str, Any], pillar_id: str, key: str, model: type[config.M]) -> config.M | None:
    """A runner's settings, or ``None`` if that pillar has no ``key``."""
    return settings_in(of_runner(opts, pillar_id), key, model)


def settings_in(pillar: Pillar, key: str, model: type[config.M]) -> config.M | None:
    try:
        source = config.lookup(pillar, key)
    except ValueError:
        return None
    return config.sound(model, source, key)
