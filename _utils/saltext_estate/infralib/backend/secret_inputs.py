"""
Records in the bucket which secrets a step was last applied with: their names, never their values.

A plan's old values come from that apply, so the current config cannot tell whether they are secret.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.templating import tag_values

from . import records
from .step_outputs import OutputStore

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1


class SecretOrigin(NamedTuple):
    """Where a secret is stored: in the output ``name`` of ``step``, or with no step in a cloud parameter."""

    step: str
    name: str


@dataclass(frozen=True)
class SecretInputs:
    """The files of a step that were applied with a secret, and where those secrets came from."""

    files: frozenset[str] = frozenset()
    origins: frozenset[SecretOrigin] = frozenset()

    def read_values(self, cloud: Cloud, output_store: OutputStore) -> set[str]:
        """Return the current value of each of these secrets that can still be read."""
        values = set()
        for step_name, name in self.origins:
            try:
                if step_name:
                    output_value = output_store.get(step_name).get(name, {}).get("value")
                    values.add(tag_values.from_output(output_value, None).text)
                    continue
                parameter = cloud.get_parameter(name)
                if parameter and parameter.is_secret:
                    values.add(parameter.value)
            except EstateError:  # the permission may have been removed together with the tag
                log.debug("The earlier secret %s can no longer be read", name)
        return values


def _record_key(step_name: str) -> str:
    return f"{layout.ESTATE_FOLDER}secret-inputs/{step_name}.json"


def read_record(cloud: Cloud, step_name: str) -> SecretInputs | None:
    """Return a step's record, or None if only the agent or an earlier release has applied the step."""
    content = records.read_record(cloud, _record_key(step_name), _FORMAT_VERSION)
    if content is None:
        return None
    try:
        origins = frozenset(SecretOrigin(*origin) for origin in content["origins"])
        return SecretInputs(frozenset(content["files"]), origins)
    except (LookupError, TypeError) as error:
        raise records.make_damaged_error(cloud, _record_key(step_name)) from error


def record_before_apply(
    cloud: Cloud, step_name: str, files: Collection[str], origins: Collection[SecretOrigin]
) -> None:
    """Add a job's secrets to the record before the job can change anything, as it may be killed half-way."""
    if not origins:
        return
    old = read_record(cloud, step_name)
    base = old or SecretInputs()
    _write_if_changed(
        cloud, step_name, old, SecretInputs(base.files.union(files), base.origins.union(origins))
    )


def record_after_apply(
    cloud: Cloud, step_name: str, files: Collection[str], origins: Collection[SecretOrigin]
) -> None:
    """Replace the record after a full apply. Removed files stay in it, as their Applications remain."""
    old = read_record(cloud, step_name)
    new = SecretInputs(frozenset(files if origins else ()), frozenset(origins))
    if old and old.files.difference(files):
        new = SecretInputs(new.files | old.files.difference(files), new.origins | old.origins)
    _write_if_changed(cloud, step_name, old, new)


def _write_if_changed(cloud: Cloud, step_name: str, old: SecretInputs | None, new: SecretInputs) -> None:
    if new != old:
        content = {"files": sorted(new.files), "origins": sorted(new.origins)}
        records.write_record(cloud, _record_key(step_name), _FORMAT_VERSION, content)
