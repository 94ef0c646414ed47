"""The agent's ``state.yaml``: which version of each module was applied."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

import yaml

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import ABSENT, Cloud, WriteConflictError
from saltext_estate.infralib.config.schema import Config, Step
from saltext_estate.infralib.templating import goyaml

Entry = dict[str, Any]


class _Time(str):
    """Go reads a time only if it is not quoted."""

    __slots__ = ()


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Time, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:timestamp", str(text))
)


class State:
    """Keys that we do not know are kept. In a dry run, changes stay in memory."""

    def __init__(self, cloud: Cloud, dry: bool) -> None:
        self._cloud, self._dry, self._guard = cloud, dry, threading.RLock()
        stored, name = cloud.get(layout.STATE), f"{cloud.bucket}/{layout.STATE}"
        self._version = stored.version if stored else ABSENT
        self._rest = goyaml.parse(stored.data.decode(errors="replace"), name) if stored else {}
        try:
            self._steps: dict[str, Entry] = {
                _text(step["name"]): {
                    **step,
                    "modules": {
                        _text(one["name"]): {key: _text(value) for key, value in one.items()}
                        for one in step.get("modules") or ()
                    },
                }
                for step in self._rest.pop("steps", None) or ()
            }
        except (LookupError, TypeError, AttributeError):
            raise EstateError(f"{name} is damaged. Restore an earlier version of it.") from None
        self._saved = copy.deepcopy(self._steps)

    @property
    def names(self) -> list[str]:
        return list(self._steps)

    def module(self, step: str, name: str) -> Mapping[str, Any]:
        return dict(self._steps.get(step, {}).get("modules", {}).get(name, {}))

    def applied(self, step: str) -> dict[str, str]:
        with self._guard:
            modules = self._steps.get(step, {}).get("modules", {})
            return {
                name: one["applied_version"] for name, one in modules.items() if one.get("applied_version")
            }

    def applied_at(self, step: str) -> str | None:
        return self._steps.get(step, {}).get("applied_at")

    def note(
        self, step: Step, picks: Mapping[str, tuple[str | None, str]], is_done: bool, ran: bool = False
    ) -> None:
        """``picks`` has each module's source and version. The source moves with ``applied_version``."""

        def edit() -> None:
            entry = self._steps.setdefault(step.name, {"name": step.name, "modules": {}})
            for name, (source, version) in picks.items():
                one = entry["modules"].setdefault(name, {"name": name})
                one["version"] = version
                if is_done:
                    one["applied_version"] = version
                if is_done or not one.get("applied_version"):
                    one.pop("type" if source else "source", None)
                    one.update({"source": source} if source else {"type": "custom"})
            if is_done:
                entry["modules"] = {name: entry["modules"][name] for name in picks}
            if is_done and (ran or not entry.get("applied_at")):
                entry["applied_at"] = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"

        self._change(edit)

    def drop(self, step: str) -> None:
        self._change(lambda: self._steps.pop(step, None))

    def unconfigured(self, config: Config) -> list[str]:
        return [name for name in self._steps if name not in {step.name for step in config.steps}]

    def _change(self, edit: Callable[[], object]) -> None:
        with self._guard:
            edit()
            if self._steps != self._saved and not self._dry:
                self._save()

    def _save(self) -> None:
        steps = [{**step, "modules": list(step["modules"].values())} for step in self._steps.values()]
        for step in steps:
            if step.get("applied_at"):
                step["applied_at"] = _Time(step["applied_at"])
        text = yaml.dump(goyaml.plain({**self._rest, "steps": steps}), Dumper=_Dumper, sort_keys=False)
        try:
            self._version = self._cloud.put(layout.STATE, text.encode(), self._version)
        except WriteConflictError:
            raise EstateError(
                f"Something else has written {layout.STATE} during this run. If it is the agent, turn it off."
            ) from None
        self._saved = copy.deepcopy(self._steps)


def _text(value: Any) -> Any:
    return getattr(value, "text", value)
