"""Renders pillar now. The copy in a daemon's memory predates the latest edit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import salt.pillar

from . import config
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
        return dict(compiler.compile_pillar())
    finally:
        compiler.destroy()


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
