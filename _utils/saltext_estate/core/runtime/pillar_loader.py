"""Renders pillar now, since the copy in a daemon's memory predates the latest edit, and reads its errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import salt.pillar
import salt.utils.dictupdate
import yaml

from saltext_estate.core.config import safe_yaml, validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

from .salt_internals import pillar_source

Pillar = Mapping[str, Any]

SOURCE_CHECK = "estate"  # the external pillar that compares values with the text of their files
SOURCE_ERRORS = "estate_errors"  # the pillar key that holds its messages, by pillar path


def render_pillar(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str, asked: Mapping[str, Any] | None = None
) -> Pillar:
    """Render a minion's pillar. ``asked`` reaches external pillars as their ``extra_minion_data``."""
    compiler = _compiler(opts, grains, minion, asked)
    try:
        if isinstance(compiler, salt.pillar.Pillar):
            return compile_checked(compiler)
        return dict(compiler.compile_pillar())  # by the master
    finally:
        compiler.destroy()


def _compiler(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str, asked: Mapping[str, Any] | None = None
) -> Any:
    return salt.pillar.get_pillar(
        # Neither read the master's cache nor write it. Salt 3008 would merge the files over opts["pillar"].
        {**without_source_check(opts), "pillar": {}, "pillar_cache": False, "minion_data_cache": False},
        dict(grains),
        minion,
        opts.get("saltenv"),
        pillarenv=opts.get("pillarenv"),
        extra_minion_data=dict(asked or {}),
    )


def external_pillar_names(opts: Mapping[str, Any]) -> list[str]:
    """Return the names of the configured external pillars, in order."""
    return [name for entry in opts.get("ext_pillar") or () if isinstance(entry, Mapping) for name in entry]


def without_source_check(opts: Mapping[str, Any]) -> dict[str, Any]:
    """Return options for a compiler that makes the check itself, whether or not it is configured."""
    entries = opts.get("ext_pillar") or ()
    others = [entry for entry in entries if not (isinstance(entry, Mapping) and SOURCE_CHECK in entry)]
    return {**opts, "ext_pillar": others}


def compile_checked(compiler: salt.pillar.Pillar) -> Pillar:
    """Compile a pillar with one of Salt's local compilers, and check it against its files."""
    with pillar_source.honouring_shebangs():
        pillar = validation.to_plain_data(compiler.compile_pillar())
    return add_render_error_causes(
        check_source(compiler, pillar, lambda: _read_source(compiler)), compiler.opts
    )


def check_source(
    compiler: salt.pillar.Pillar,
    pillar: dict[str, Any],
    read_source: Callable[[], pillar_source.PillarSource],
) -> dict[str, Any]:
    """Add the errors that the check finds. It knows every system's models, so Salt's loader finds it."""
    if SOURCE_CHECK not in compiler.ext_pillars:
        raise InputError(
            f"The pack's external pillar {SOURCE_CHECK} did not load, so pillar cannot be checked. "
            "If the pack is synced, run saltutil.sync_all. See estate.doctor."
        )
    errors = compiler.ext_pillars[SOURCE_CHECK](compiler.minion_id, pillar, read_source=read_source)
    return {**pillar, **errors}


def read_pillar_source(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str
) -> pillar_source.PillarSource:
    """Read a minion's files in ``pillar_roots`` and ``git_pillar``."""
    compiler = _compiler(opts, grains, minion)
    try:
        return _read_source(compiler)
    finally:
        compiler.destroy()


def _read_source(compiler: salt.pillar.Pillar) -> pillar_source.PillarSource:
    opts = compiler.opts

    def render_files() -> tuple[Any, list[str]]:
        top, _ = compiler.get_top()
        data, errors = compiler.render_pillar(compiler.top_matches(top))
        for entry in opts["ext_pillar"]:
            if "git" not in entry or "git" not in compiler.ext_pillars:
                continue
            remotes = entry["git"] if isinstance(entry["git"], list) else [entry["git"]]
            from_git = compiler.ext_pillars["git"](compiler.minion_id, {}, *remotes)
            lower, upper = (from_git, data) if opts.get("ext_pillar_first") else (data, from_git)
            data = salt.utils.dictupdate.merge(
                lower, upper, compiler.merge_strategy, opts["renderer"], opts.get("pillar_merge_lists", False)
            )
        return data, errors

    return pillar_source.read(opts, render_files)


def add_render_error_causes(pillar: dict[str, Any], opts: Mapping[str, Any]) -> Pillar:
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
            lines = file_io.read_utf8(path, str(path)).split("\n")
        except OSError:
            continue
        except InputError as err:
            return f" {err}"
        for number, line in enumerate(lines, 1):
            if problem := safe_yaml.describe_invisible_problem(line):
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


def require_rendered(pillar: Pillar, *keys: str) -> Pillar:
    """
    Return the pillar, unless a file failed to render or a value under one of ``keys`` is not as typed.

    A file that failed leaves keys out, which would then look as if they had been removed.
    """
    if errors := pillar.get("_errors"):
        raise InputError("\n".join(f"pillar: {error}" for error in errors))
    require_unaltered(pillar, *keys)
    return pillar


def require_unaltered(pillar: Pillar, *keys: str) -> None:
    """Raise the errors that the source check found for the pillar paths ``keys``."""
    errors = source_errors(pillar, *keys) if keys else []
    if errors:
        raise InputError("\n".join(errors))


def source_errors(pillar: Pillar, *keys: str) -> list[str]:
    """Return what the source check found at, above or below the pillar paths ``keys``, or anywhere."""
    return [
        f"pillar {path}: {message}"
        for path, message in pillar.get(SOURCE_ERRORS, {}).items()
        if not keys or any(f"{path}:".startswith(f"{key}:") or key.startswith(f"{path}:") for key in keys)
    ]


def render_runner_pillar(opts: Mapping[str, Any], pillar_id: str) -> Pillar:
    """Without cached grains: a minion sets its own, and these settings can name commands for the master."""
    return require_rendered(render_pillar({**opts, "file_client": "local"}, {"id": pillar_id}, pillar_id))


def load_runner_settings(
    opts: Mapping[str, Any], pillar_id: str, key: str, model: type[validation.ModelT]
) -> validation.ModelT | None:
    """A runner's settings, or ``None`` if that pillar has no ``key``."""
    return load_settings_from(render_runner_pillar(opts, pillar_id), key, model)


def load_settings_from(pillar: Pillar, key: str, model: type[validation.ModelT]) -> validation.ModelT | None:
    require_unaltered(pillar, key)
    try:
        source = validation.lookup_path(pillar, key)
    except ValueError:
        return None
    return validation.load_or_raise(model, source, key)
