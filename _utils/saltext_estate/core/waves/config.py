"""The pillar that orders hosts into waves."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from saltext_estate.core.config.validation import Model, Pause, Seconds, Text, Texts
from saltext_estate.core.errors import InputError

CATCH_ALL = "*"


def parse_share(value: object) -> str:
    if isinstance(value, bool) or not re.fullmatch(r"\d+|(100|\d\d?)%", str(value)):
        raise ValueError("need a number of hosts, or a share such as 25%.")
    return str(value)


def _gate(value: object) -> object:
    if value in (None, ""):  # whoever wrote the key may count on a gate
        raise ValueError("the key is empty. Write true, false or a question.")
    return {True: "A person must approve it.", False: None}[value] if isinstance(value, bool) else value


Share = Annotated[str, BeforeValidator(parse_share)]


def share_to_count(part: str, total: int) -> int:
    """A percentage is rounded down."""
    return total * int(part[:-1]) // 100 if part.endswith("%") else int(part)


class Wave(Model):
    """Hosts that are changed before those of the next wave."""

    hosts: Annotated[Texts, Field(min_length=1)]
    """Minion ids or globs. An id outranks a glob, and `*` means all that no other wave takes."""
    name: Annotated[Text, Field(pattern=r"^[\w.-]+$")] | None = None
    """By default `wave-1`, `wave-2` and so on."""
    batch: Share = "100%"
    """How many hosts are changed at once: a number, or a share of the wave."""
    gate: Annotated[Text | None, BeforeValidator(_gate)] = None
    """`true`, or a question for the person who must approve this wave."""
    soak: Pause = 0
    """Seconds for which a batch must stay healthy before the run goes on."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"hosts": value} if isinstance(value, str | list) else value


class Waves(Model):
    """The order and the limits of a run."""

    waves: Annotated[list[Wave], Field(min_length=1)]
    """In order. Each is a mapping, or just its hosts."""
    failure_budget: Share = "0"
    """How many hosts may fail before the run stops: a number, or a share of all."""
    timeout: Seconds = 900
    """Seconds for one job on a batch."""
    deadline: Seconds | None = None
    """Seconds after which no further batch starts."""

    @model_validator(mode="after")
    def _distinct(self) -> Waves:
        ids = [host for wave in self.waves for host in wave.hosts]
        for what, names in (("name", self.names), ("host", ids)):
            seen: set[str] = set()
            for name in names:
                if name in seen:
                    raise ValueError(f"the {what} {name} stands twice in waves.")
                seen.add(name)
        return self

    @property
    def names(self) -> list[str]:
        return [wave.name or f"wave-{number}" for number, wave in enumerate(self.waves, 1)]

    def includes_host(self, host: str) -> bool:
        return any(fnmatchcase(host, pattern) for wave in self.waves for pattern in wave.hosts)

    def assign_hosts(self, known: Iterable[str], key: str) -> dict[str, list[str]]:
        """Each wave's hosts, with globs matched against ``known``. ``key`` is our own pillar key."""
        entries = {
            host: name for name, wave in zip(self.names, self.waves, strict=True) for host in wave.hosts
        }
        place = {host: name for host, name in entries.items() if not glob.has_magic(host)}
        globs = [pattern for pattern in entries if pattern not in place]
        unused = set(globs) - {CATCH_ALL}
        for host in known:
            matching = [pattern for pattern in globs if fnmatchcase(host, pattern)]
            unused.difference_update(matching)
            waves = sorted({entries[pattern] for pattern in matching if pattern != CATCH_ALL})
            if host in place or not matching:
                continue
            if len(waves) > 1:
                raise InputError(
                    f"pillar {key}:waves: {host} matches both {' and '.join(waves)}. Name it in one of them."
                )
            place[host] = waves[0] if waves else entries[CATCH_ALL]
        if unused:  # a mistyped pilot would otherwise be skipped
            raise InputError(f"pillar {key}:waves: no minion matches {', '.join(sorted(unused))}.")
        assigned: dict[str, list[str]] = {name: [] for name in self.names}
        for host, name in place.items():
            assigned[name].append(host)
        return assigned
