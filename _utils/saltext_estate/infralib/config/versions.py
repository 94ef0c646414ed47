"""Parses release numbers, and orders them as the agent does."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

STABLE = "stable"  # in a config, this stands for the newest release

_VERSION_PATTERN = re.compile(
    r"v?(\d+(?:\.\d+)*)(?:(?:-|(?=[A-Za-z]))([\w~-]+(?:\.[\w~-]+)*))?(?:\+[\w~.-]+)?", re.ASCII
)


@dataclass(frozen=True, order=True)
class Version:
    """A comparable release number. ``1.10`` equals ``v1.10.0``, and a pre-release precedes its release."""

    numbers: tuple[int, ...]
    is_final: bool
    prerelease: tuple[tuple[bool, int, str], ...]  # a sort key for each part: numbers come before words
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text


def parse(text: str | None) -> Version | None:
    """Return the version that ``text`` spells, or None for anything else, such as a branch name."""
    match = _VERSION_PATTERN.fullmatch(text or "")
    if not match:
        return None
    numbers = [*map(int, match[1].split(".")), 0, 0]
    while len(numbers) > 3 and not numbers[-1]:
        numbers.pop()
    parts = match[2].split(".") if match[2] else []
    prerelease = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Version(tuple(numbers), not prerelease, prerelease, match[0])
