"""``target=`` and ``exclude=``: globs on ``SYSTEM:SCOPE`` that select the units of a command."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import InputError

Unit = tuple[str, str]  # a system and a scope


def _matches(pattern: str, system: str, scope: str) -> bool:
    """A pattern without a colon matches the scopes of every system."""
    return fnmatchcase(f"{system}:{scope}" if ":" in pattern else scope, pattern)


class Targets(NamedTuple):
    """The patterns of one command. Without any, it selects every unit."""

    target: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def parse(cls, target: Any, exclude: Any) -> Targets:
        """Return the patterns in a runner's two arguments."""
        return cls(
            tuple(validation.parse_argument("target", validation.parse_names, target)),
            tuple(validation.parse_argument("exclude", validation.parse_names, exclude)),
        )

    @property
    def selects_all(self) -> bool:
        """Whether there are no patterns."""
        return not (self.target or self.exclude)

    def selects(self, system: str, scope: str) -> bool:
        """Return whether a unit matches a target, if there is any, and no exclusion."""
        if any(_matches(pattern, system, scope) for pattern in self.exclude):
            return False
        return not self.target or any(_matches(pattern, system, scope) for pattern in self.target)

    def require_matches(self, units: Collection[Unit], unrendered_ids: Collection[str]) -> None:
        """Raise InputError for a pattern that matches nothing. ``unrendered_ids`` have no known units."""
        for argument, patterns in self._asdict().items():
            for pattern in patterns:
                may_match_unrendered = any(
                    fnmatchcase(host, pattern.split(":")[-1]) for host in unrendered_ids
                )
                if may_match_unrendered or any(_matches(pattern, *unit) for unit in units):
                    continue
                names = [f"{system}:{scope}" if ":" in pattern else scope for system, scope in units]
                hint = (
                    did_you_mean(pattern, names)
                    or " Give SYSTEM:SCOPE, such as nodegrid:con-* or rancher:prod."
                )
                if any(pattern == system for system, _ in units):
                    hint = f" For the whole system, give {pattern}:*"
                if unrendered_ids:
                    hint += f" The pillar of {format_names(sorted(unrendered_ids))} does not render."
                raise InputError(f"{argument}: nothing matches {pattern}.{hint}")
