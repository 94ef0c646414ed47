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

CATCH_ALL = "*"  # as a wave's hosts: all that no other wave has


def parse_share(value: object) -> str:
    """Return a number of hosts such as ``3``, or a percentage such as ``25%``, as text."""
    if isinstance(value, bool) or not re.fullmatch(r"\d+|(100|\d\d?)%", str(value)):
        raise ValueError("need a number of hosts, or a share such as 25%.")
    return str(value)


def _parse_gate(value: object) -> object:
    """Return the question for the approver, or None for ``false``."""
    if value in (None, ""):  # whoever wrote the key may rely on there being a gate
        raise ValueError("the key is empty. Write true, false or a question.")
    if isinstance(value, bool):
        return "A person must approve it." if value else None
    return value


Share = Annotated[str, BeforeValidator(parse_share)]


def share_to_count(share: str, total: int) -> int:
    """Return how many of ``total`` hosts a share stands for. A percentage is rounded down."""
    return total * int(share[:-1]) // 100 if share.endswith("%") else int(share)


class Wave(Model):
    """Hosts that are changed before those of the next wave."""

    hosts: Annotated[Texts, Field(min_length=1)]
    """Minion ids or globs. An id wins over another wave's glob, and `*` takes the hosts of no other wave."""
    name: Annotated[Text, Field(pattern=r"^[\w.-]+$")] | None = None
    """The name for `approve=` and the results. By default `wave-1`, `wave-2` and so on."""
    batch: Share = "100%"
    """How many hosts are changed at once: a number, or a percentage of the wave."""
    gate: Annotated[Text | None, BeforeValidator(_parse_gate)] = None
    """`true`, or a question for the person who must approve this wave."""
    soak: Pause = 0
    """Seconds for which a batch must stay healthy before the run goes on."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"hosts": value} if isinstance(value, str | list) else value


class Waves(Model):
    """The order in which a run changes hosts, and when it stops."""

    waves: Annotated[list[Wave], Field(min_length=1)]
    """The waves, in order. Each is a mapping, or just its hosts."""
    failure_budget: Share = "0"
    """How many hosts may fail before the run stops: a number, or a percentage of all hosts."""
    timeout: Seconds = 900
    """Seconds that one job on a batch may take."""
    deadline: Seconds | None = None
    """Seconds after which no further batch starts."""

    @model_validator(mode="after")
    def _reject_duplicates(self) -> Waves:
        hosts = [host for wave in self.waves for host in wave.hosts]
        for noun, values in (("name", self.names), ("host", hosts)):
            earlier_values: set[str] = set()
            for value in values:
                if value in earlier_values:
                    raise ValueError(f"the {noun} {value} appears twice in waves.")
                earlier_values.add(value)
        return self

    @property
    def names(self) -> list[str]:
        """The name of each wave, in order, with the defaults filled in."""
        return [wave.name or f"wave-{number}" for number, wave in enumerate(self.waves, 1)]

    def includes_host(self, host: str) -> bool:
        """Return whether an id or glob of any wave matches a host."""
        return any(fnmatchcase(host, pattern) for wave in self.waves for pattern in wave.hosts)

    def assign_hosts(self, minions: Iterable[str], pillar_key: str) -> dict[str, list[str]]:
        """Return each wave's hosts, matching globs against ``minions``. Errors name ``pillar_key``."""
        wave_by_pattern = {
            pattern: name for name, wave in zip(self.names, self.waves, strict=True) for pattern in wave.hosts
        }
        wave_by_host = {host: name for host, name in wave_by_pattern.items() if not glob.has_magic(host)}
        globs = [pattern for pattern in wave_by_pattern if pattern not in wave_by_host]
        unused_globs = set(globs) - {CATCH_ALL}
        for host in minions:
            matching_globs = [pattern for pattern in globs if fnmatchcase(host, pattern)]
            unused_globs.difference_update(matching_globs)
            if host in wave_by_host or not matching_globs:
                continue
            waves = sorted({wave_by_pattern[pattern] for pattern in matching_globs if pattern != CATCH_ALL})
            if len(waves) > 1:
                raise InputError(
                    f"pillar {pillar_key}:waves: {host} matches both {' and '.join(waves)}. "
                    "Name it in one of them."
                )
            wave_by_host[host] = waves[0] if waves else wave_by_pattern[CATCH_ALL]
        if unused_globs:  # a mistyped pilot wave would otherwise be skipped
            raise InputError(
                f"pillar {pillar_key}:waves: no minion matches {', '.join(sorted(unused_globs))}."
            )
        hosts_by_wave: dict[str, list[str]] = {name: [] for name in self.names}
        for host, name in wave_by_host.items():
            hosts_by_wave[name].append(host)
        return hosts_by_wave
