"""Reads and writes the agent's ``state.yaml``, which records the applied version of each module."""

from __future__ import annotations

import copy
import logging
import threading
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

import yaml

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import ABSENT, Cloud, WriteConflictError
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.templating import goyaml

log = logging.getLogger(__name__)

# By module name: the URL of its source, or None for an external module, and its version.
ModuleVersions = Mapping[str, tuple[str | None, str]]


class _Timestamp(str):
    """A time that is written without quotes, since Go does not parse a quoted one."""

    __slots__ = ()


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Timestamp, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:timestamp", str(text))
)


def _index_modules(step_entry: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        goyaml.as_written(module["name"]): {key: goyaml.as_written(value) for key, value in module.items()}
        for module in step_entry.get("modules") or ()
    }


class AgentState:
    """An account's ``state.yaml``. Unknown keys are preserved. In a dry run, changes stay in memory."""

    def __init__(self, cloud: Cloud, dry_run: bool) -> None:
        self._cloud = cloud
        self._dry_run = dry_run
        self._lock = threading.RLock()
        stored = cloud.get(layout.STATE_FILE)
        name = f"{cloud.bucket}/{layout.STATE_FILE}"
        self._object_version = stored.version if stored else ABSENT
        self._extra_keys = goyaml.parse(stored.data.decode(errors="replace"), name) if stored else {}
        try:
            self._steps: dict[str, dict[str, Any]] = {
                goyaml.as_written(step["name"]): {**step, "modules": _index_modules(step)}
                for step in self._extra_keys.pop("steps", None) or ()
            }
        except (LookupError, TypeError, AttributeError) as error:
            raise EstateError(f"{name} is damaged. Restore an earlier version of it.") from error
        self._saved_steps = copy.deepcopy(self._steps)

    @property
    def step_names(self) -> list[str]:
        """The steps that have been applied, or whose apply has been attempted."""
        return list(self._steps)

    def get_module_names(self, step_name: str) -> list[str]:
        """Return a step's modules that have been applied, or whose apply has been attempted."""
        with self._lock:
            return list(self._steps.get(step_name, {}).get("modules", {}))

    def get_module(self, step_name: str, module_name: str) -> Mapping[str, Any]:
        """Return a module's entry: its ``source``, ``applied_version`` and last attempted ``version``."""
        return dict(self._steps.get(step_name, {}).get("modules", {}).get(module_name, {}))

    def get_applied_versions(self, step_name: str) -> dict[str, str]:
        """Return the applied version of each of a step's modules that has one."""
        with self._lock:
            modules = self._steps.get(step_name, {}).get("modules", {})
            return {
                name: module["applied_version"]
                for name, module in modules.items()
                if module.get("applied_version")
            }

    def get_applied_at(self, step_name: str) -> str | None:
        """Return the UTC time of a step's last apply, or None."""
        return self._steps.get(step_name, {}).get("applied_at")

    def record_versions(
        self, step: Step, modules: ModuleVersions, is_applied: bool, ran_apply: bool = False
    ) -> None:
        """
        Record a step's module versions as attempted, or with ``is_applied`` as applied.

        A module's source changes only together with its ``applied_version``. ``ran_apply`` renews the time.
        """
        with self._lock:
            step_entry = self._steps.setdefault(step.name, {"name": step.name, "modules": {}})
            for name, (source, version) in modules.items():
                module_entry = step_entry["modules"].setdefault(name, {"name": name})
                module_entry["version"] = version
                if is_applied:
                    module_entry["applied_version"] = version
                if is_applied or not module_entry.get("applied_version"):
                    module_entry.pop("type" if source else "source", None)
                    module_entry.update({"source": source} if source else {"type": "custom"})
            if is_applied:
                step_entry["modules"] = {name: step_entry["modules"][name] for name in modules}
            if is_applied and (ran_apply or not step_entry.get("applied_at")):
                step_entry["applied_at"] = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"
            self._save_if_changed()

    def drop_step(self, step_name: str) -> None:
        """Remove a step's entry, if it has one."""
        with self._lock:
            self._steps.pop(step_name, None)
            self._save_if_changed()

    def _save_if_changed(self) -> None:
        if self._steps == self._saved_steps or self._dry_run:
            return
        steps = [{**step, "modules": list(step["modules"].values())} for step in self._steps.values()]
        for step in steps:
            if step.get("applied_at"):
                step["applied_at"] = _Timestamp(step["applied_at"])
        document = goyaml.to_plain_data({**self._extra_keys, "steps": steps})
        text = yaml.dump(document, Dumper=_Dumper, sort_keys=False)
        log.debug("Writing %s with %d steps", layout.STATE_FILE, len(steps))
        try:
            self._object_version = self._cloud.put(layout.STATE_FILE, text.encode(), self._object_version)
        except WriteConflictError as error:
            raise EstateError(
                f"Something else has written {layout.STATE_FILE} during this run. "
                "If it is the agent, turn it off."
            ) from error
        self._saved_steps = copy.deepcopy(self._steps)
