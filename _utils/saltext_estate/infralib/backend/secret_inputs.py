"""
Records in the bucket which secrets a step was last applied with: their names, never their values.

A plan's old values come from that apply, so the present config cannot tell whether they are secret.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.executors.base import Origin
from saltext_estate.infralib.render.tag_lookup import Store
from saltext_estate.infralib.templating import tag_values

from . import records

_VERSION = 1


@dataclass(frozen=True)
class SecretInputs:
    files: frozenset[str] = frozenset()  # of the step, that were applied with a secret
    origins: frozenset[Origin] = frozenset()

    def secrets(self, cloud: Cloud, store: Store) -> set[str]:
        """Return the values of those origins that can still be read."""
        texts = set()
        for step, name in self.origins:
            with suppress(EstateError):  # access may have gone with the tag
                if step:
                    value = store.get(step).get(name, {}).get("value")
                    texts.add(tag_values.of_output(value, None).text)
                    continue
                parameter = cloud.get_parameter(name)
                if parameter and parameter.is_secret:
                    texts.add(parameter.value)
        return texts


def _key(step: str) -> str:
    return f"{layout.OURS}secret-inputs/{step}.json"


def read(cloud: Cloud, step: str) -> SecretInputs | None:
    """Return the step's record. One that only the agent or an earlier release has applied has none."""
    content = records.read(cloud, _key(step), _VERSION)
    if content is None:
        return None
    try:
        origins = frozenset(Origin(*origin) for origin in content["origins"])
        return SecretInputs(frozenset(content["files"]), origins)
    except (LookupError, TypeError):
        raise records.damaged(cloud, _key(step)) from None


def add(cloud: Cloud, step: str, files: Collection[str], origins: Collection[Origin]) -> None:
    """Record a job's secrets before it can change anything, since it may be killed half-way."""
    if not origins:
        return
    old = read(cloud, step)
    known = old or SecretInputs()
    _write(cloud, step, old, SecretInputs(known.files.union(files), known.origins.union(origins)))


def replace(cloud: Cloud, step: str, files: Collection[str], origins: Collection[Origin]) -> None:
    """Record that ``files`` have been applied in full. What another file had made, an Application, stays."""
    old = read(cloud, step)
    new = SecretInputs(frozenset(files if origins else ()), frozenset(origins))
    if old and old.files.difference(files):
        new = SecretInputs(new.files | old.files.difference(files), new.origins | old.origins)
    _write(cloud, step, old, new)


def _write(cloud: Cloud, step: str, old: SecretInputs | None, new: SecretInputs) -> None:
    if new != old:
        content = {"files": sorted(new.files), "origins": sorted(new.origins)}
        records.write(cloud, _key(step), _VERSION, content)
