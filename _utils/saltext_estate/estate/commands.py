"""Formats the ``salt-run`` commands that messages suggest."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .targets import Targets


def format_runner_command(runner: str, arguments: Mapping[str, Any]) -> str:
    """Return a ``salt-run`` command that can be pasted into a shell. Arguments that are None are left out."""
    words = ["salt-run", runner]
    for name, value in arguments.items():
        if value is not None:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            words.append(f"{name}={shlex.quote(text)}")
    return " ".join(words)


def format_apply_command(plan_path: Path | None, stage_names: Sequence[str], targets: Targets) -> str:
    """Return the command that applies the same work: the saved plan, or else the same stages and targets."""
    if plan_path:
        return format_runner_command("estate.apply", {"plan": plan_path})
    arguments = {"stages": tuple(stage_names), **targets._asdict()}
    return format_runner_command("estate.apply", {name: value or None for name, value in arguments.items()})
