"""Collects everything that is wrong with an input, so that the operator hears it all at once."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from saltext_estate.core.errors import InputError

T = TypeVar("T")


@dataclass
class Diagnostics:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def error(self, where: str, message: str) -> None:
        self.errors.append(f"{where}: {message}")

    def warn(self, where: str, message: str) -> None:
        self.warnings.append(f"{where}: {message}")

    @contextmanager
    def catch_at(self, where: str) -> Iterator[None]:
        """Record a ``ValueError`` of the block as an error at ``where``, and go on."""
        try:
            yield
        except ValueError as err:
            self.error(where, str(err))

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError("\n".join(self.errors))

    def value_or_raise(self, loaded: T | None) -> T:
        """Return what was loaded, or raise every error."""
        self.raise_errors()
        assert loaded is not None
        return loaded


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append that names the nearest of ``known``, or nothing."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def format_count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def format_names(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
