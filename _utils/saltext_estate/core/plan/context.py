"""
The key and the saved plan under which the current job works.

It is a context variable, because it has to reach our states through Salt's state engine. Highstate and each
system's own functions run without one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from .changes import Address


class Allowed(NamedTuple):
    """One host's share of a saved plan."""

    fingerprints: frozenset[str] = frozenset()
    deferred: tuple[Address, ...] = ()  # the prefixes of its deferred work

    @classmethod
    def union(cls, shares: Iterable[Allowed]) -> Allowed:
        """Return what any of ``shares`` allows."""
        shares = list(shares)
        return cls(
            frozenset().union(*(share.fingerprints for share in shares)),
            tuple(prefix for share in shares for prefix in share.deferred),
        )

    def to_wire(self) -> dict[str, Any]:
        """Return it as plain data, for a job's arguments and the plan's file."""
        return {"fingerprints": sorted(self.fingerprints), "deferred": list(map(list, self.deferred))}

    @classmethod
    def from_wire(cls, data: Mapping[str, Any]) -> Allowed:
        """Return what ``to_wire`` turned into ``data``."""
        return cls(frozenset(data["fingerprints"]), tuple(Address(*prefix) for prefix in data["deferred"]))


class PlanContext(NamedTuple):
    """What a ``Recorder`` needs to take part in a plan."""

    key: bytes = b""  # this machine's key. Without one, changes get no fingerprints.
    allowed: Allowed | None = None  # None unless a saved plan limits the work
    lists_removals: bool = False  # whether a dry run lists what left pillar as changes, as a plan does
    is_applying: bool = False  # whether a dry run is part of a real one, as a wave's survey is
    pillarenv: str | None = None  # the pillar environment that is being planned, if not the usual one


_current: ContextVar[PlanContext | None] = ContextVar("plan_context", default=None)


def current() -> PlanContext | None:
    """Return the context of the current job or thread, if it has one."""
    return _current.get()


def current_or_default() -> PlanContext:
    """Return the context of the current job or thread, or else one that has no key and sets no limit."""
    return _current.get() or PlanContext()


def current_allowed() -> Allowed | None:
    """Return what a saved plan allows the current job or thread, or None if no plan limits it."""
    return current_or_default().allowed


def is_for_saved_plan(dry_run: bool) -> bool:
    """Return whether the current work makes a plan or applies a saved one, which alone may destroy things."""
    plan_context = current_or_default()
    return plan_context.allowed is not None or (dry_run and plan_context.lists_removals)


@contextmanager
def activate(plan_context: PlanContext) -> Iterator[None]:
    """Run the block under a context. A new thread does not inherit it."""
    token = _current.set(plan_context)
    try:
        yield
    finally:
        _current.reset(token)
