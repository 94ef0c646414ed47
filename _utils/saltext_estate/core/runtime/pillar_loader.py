"""
Renders pillar afresh, since the copy in a daemon's memory may be out of date, and reports its errors.

The "source check" is the pack's external pillar. It compares each value with the text in its file, to find
those that YAML has altered, such as ``1.10`` read as 1.1.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import salt.pillar
from salt.exceptions import SaltClientError

from saltext_estate.core.config import sls_errors, validation
from saltext_estate.core.config.validation import ModelT
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import context
from saltext_estate.core.runtime.salt_internals import local_pillar, pillar_source
from saltext_estate.core.runtime.salt_internals.pillar_source import PillarSource

log = logging.getLogger(__name__)

Pillar = Mapping[str, Any]

SOURCE_CHECK = "estate"  # the name of the source check in ext_pillar
SOURCE_ERRORS = "estate_errors"  # the pillar key that holds its messages, by pillar path


def render_pillar(
    opts: Mapping[str, Any],
    grains: Mapping[str, Any],
    minion: str,
    extra_minion_data: Mapping[str, Any] | None = None,
) -> Pillar:
    """Render a minion's pillar, here or on the master. External pillars get ``extra_minion_data``."""
    compiler = _new_compiler(opts, grains, minion, extra_minion_data)
    try:
        if isinstance(compiler, salt.pillar.Pillar):
            log.debug("Rendering the pillar of %s in this process", minion)
            return compile_checked(compiler)
        log.debug("Asking the master for the pillar of %s", minion)
        return dict(compiler.compile_pillar())
    finally:
        compiler.destroy()


@contextmanager
def restoring_cached_pillar(
    opts: Mapping[str, Any],
    grains: Mapping[str, Any],
    minion: str,
    extra_minion_data: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """
    Ask the master for the minion's usual pillar after a block that asks for another environment.

    Before Salt 3008, the master keeps the last pillar that it sent, and matches ``salt -I`` targets with it.
    """
    try:
        yield
    finally:
        try:
            render_pillar(opts, grains, minion, extra_minion_data)
        except SaltClientError as error:
            log.warning("The master may still have a branch's pillar for %s in its cache: %s", minion, error)


def _new_compiler(
    opts: Mapping[str, Any],
    grains: Mapping[str, Any],
    minion: str,
    extra_minion_data: Mapping[str, Any] | None = None,
) -> Any:
    return salt.pillar.get_pillar(
        # Neither read the master's cache nor write it. Salt 3008 would merge the files over opts["pillar"].
        {**without_source_check(opts), "pillar": {}, "pillar_cache": False, "minion_data_cache": False},
        dict(grains),
        minion,
        opts.get("saltenv"),
        pillarenv=context.current_or_default().pillarenv or opts.get("pillarenv"),
        extra_minion_data=dict(extra_minion_data or {}),
    )


def external_pillar_names(opts: Mapping[str, Any]) -> list[str]:
    """Return the names of the configured external pillars, in order."""
    return [name for entry in opts.get("ext_pillar") or () if isinstance(entry, Mapping) for name in entry]


def without_source_check(opts: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``opts`` without the source check in ``ext_pillar``, for a caller that runs the check itself."""
    entries = opts.get("ext_pillar") or ()
    other_entries = [entry for entry in entries if not (isinstance(entry, Mapping) and SOURCE_CHECK in entry)]
    return {**opts, "ext_pillar": other_entries}


def compile_checked(compiler: salt.pillar.Pillar) -> Pillar:
    """Compile a pillar with Salt's local compiler, and add the source check's errors to it."""
    with pillar_source.honouring_shebangs():
        pillar = validation.to_plain_data(compiler.compile_pillar())
    pillar = check_source(compiler, pillar, lambda: local_pillar.read_source(compiler))
    return add_render_error_causes(pillar, compiler.opts)


def check_source(
    compiler: salt.pillar.Pillar, pillar: dict[str, Any], read_source: Callable[[], PillarSource]
) -> dict[str, Any]:
    """
    Return the pillar with the source check's corrections and errors.

    The check needs every system's models, which core may not import, so it comes from Salt's loader.
    """
    source_check = local_pillar.find_external_pillar(compiler, SOURCE_CHECK)
    if source_check is None:
        raise InputError(
            f"The pack's external pillar {SOURCE_CHECK} did not load, so pillar cannot be checked. "
            "If the pack is synced, run saltutil.sync_all. See estate.doctor."
        )
    errors = source_check(pillar, read_source=read_source)  # also corrects values in pillar
    return {**pillar, **errors}


def read_pillar_source(opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str) -> PillarSource:
    """Return what a minion's files in ``pillar_roots`` and ``git_pillar`` say, with each value's text."""
    compiler = _new_compiler(opts, grains, minion)
    try:
        return local_pillar.read_source(compiler)
    finally:
        compiler.destroy()


def add_render_error_causes(pillar: dict[str, Any], opts: Mapping[str, Any]) -> Pillar:
    """Add the file, line and likely cause to each of a pillar's ``_errors``, if its files are local."""
    if "_errors" in pillar and opts.get("file_client") == "local":
        pillar["_errors"] = [
            f"{error}{sls_errors.explain_render_error(str(error), opts)}" for error in pillar["_errors"]
        ]
    return pillar


def require_rendered(pillar: Pillar, *keys: str) -> Pillar:
    """
    Return the pillar. Raises InputError if a file failed to render, or YAML altered a value under ``keys``.

    A file that failed leaves keys out, which would then look as if they had been removed.
    """
    render_errors = pillar.get("_errors")
    if render_errors:
        raise InputError("\n".join(f"pillar: {error}" for error in render_errors))
    require_unaltered(pillar, *keys)
    return pillar


def require_unaltered(pillar: Pillar, *keys: str) -> None:
    """Raise InputError if the source check found an altered value for one of the pillar paths ``keys``."""
    errors = source_errors(pillar, *keys) if keys else []
    if errors:
        raise InputError("\n".join(errors))


def source_errors(pillar: Pillar, *keys: str) -> list[str]:
    """Return the source check's errors at, above or below the pillar paths ``keys``, or all of them."""
    return [
        f"pillar {path}: {message}"
        for path, message in pillar.get(SOURCE_ERRORS, {}).items()
        if not keys or any(f"{path}:".startswith(f"{key}:") or key.startswith(f"{path}:") for key in keys)
    ]


def render_runner_pillar(opts: Mapping[str, Any], pillar_id: str) -> Pillar:
    """
    Render the pillar that holds a runner's settings, with no grain but ``id``.

    A minion sets its own grains, and must not influence settings that name commands for the master.
    """
    return require_rendered(render_pillar({**opts, "file_client": "local"}, {"id": pillar_id}, pillar_id))


def load_runner_settings(
    opts: Mapping[str, Any], pillar_id: str, key: str, model: type[ModelT]
) -> ModelT | None:
    """Return a runner's settings from the pillar of ``pillar_id``, or None if that has no ``key``."""
    return load_settings_from(render_runner_pillar(opts, pillar_id), key, model)


def load_settings_from(pillar: Pillar, key: str, model: type[ModelT]) -> ModelT | None:
    """Return the value at the path ``key`` as a ``model``, or None if the pillar has no such key."""
    require_unaltered(pillar, key)
    try:
        data = validation.lookup_path(pillar, key)
    except ValueError:
        log.debug("The pillar has no %s", key)
        return None
    return validation.load_or_raise(model, data, key)
