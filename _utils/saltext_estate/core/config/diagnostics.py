"""Collects all errors and warnings about an input, so that they are reported together, and words them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from saltext_estate.core.errors import InputError, log_failure

T = TypeVar("T")


@dataclass
class Diagnostics:
    """The errors and warnings about one input, each as ``where: message``."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def error(self, where: str, message: str) -> None:
        """Record an error at ``where``, such as a pillar path or a line of a file."""
        self.errors.append(f"{where}: {message}")

    def warn(self, where: str, message: str) -> None:
        """Record a warning at ``where``. Warnings do not make the input invalid."""
        self.warnings.append(f"{where}: {message}")

    @contextmanager
    def catch_at(self, where: str) -> Iterator[None]:
        """Record a ValueError from the block as an error at ``where``, and go on after the block."""
        try:
            yield
        except ValueError as error:
            log_failure(error)
            self.error(where, str(error))

    def raise_errors(self) -> None:
        """Raise one InputError that lists every recorded error, if there are any."""
        if self.errors:
            raise InputError("\n".join(self.errors))

    def value_or_raise(self, value: T | None) -> T:
        """Raise the recorded errors, or else return ``value``, which is None only if there are errors."""
        self.raise_errors()
        assert value is not None
        return value


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return `` Did you mean X?`` for the choice nearest to ``word``, or nothing if none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def format_count(number: int, noun: str) -> str:
    """Return a number with its noun, as in ``1 host`` or ``2 hosts``."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def format_names(names: Sequence[str], limit: int = 5) -> str:
    """Return the first ``limit`` names and a count of the remainder, as in ``a, b and 7 more``."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
