"""Release numbers, ordered as the agent orders them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

STABLE = "stable"

_FORM = re.compile(
    r"v?(\d+(?:\.\d+)*)(?:(?:-|(?=[A-Za-z]))([\w~-]+(?:\.[\w~-]+)*))?(?:\+[\w~.-]+)?", re.ASCII
)


@dataclass(frozen=True, order=True)
class Version:
    """``1.10`` equals ``v1.10.0``, and a pre-release comes before its release."""

    numbers: tuple[int, ...]
    is_final: bool
    stage: tuple[tuple[bool, int, str], ...]
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text


def parse(text: str | None) -> Version | None:
    if not (found := _FORM.fullmatch(text or "")):
        return None
    numbers = [*map(int, found[1].split(".")), 0, 0]
    while len(numbers) > 3 and not numbers[-1]:
        numbers.pop()
    parts = found[2].split(".") if found[2] else []
    stage = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Version(tuple(numbers), not stage, stage, found[0])
