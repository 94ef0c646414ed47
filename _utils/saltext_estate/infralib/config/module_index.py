"""Finds the modules that tags name."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.infralib.templating.tags import Reference

from . import loading
from .schema import Config, Module, Step


class Target(NamedTuple):
    step: Step
    module: Module


class Directory:
    def __init__(self, config: Config) -> None:
        self._plain = config.model_dump(exclude={"steps", "sources"})
        self._named: dict[str, Target] = {}
        self.typed: dict[str, list[Target]] = defaultdict(list)
        for step in config.steps:
            for module in step.modules:
                self._named[f"{step.name}.{module.name}"] = Target(step, module)
                self.typed[module.type].append(Target(step, module))

    def field(self, reference: Reference) -> str:
        return loading.field(self._plain, reference.parts)

    def target(self, reference: Reference, step: Step) -> Target | None:
        """Nothing, if it names no module, or is optional and there is none. Raises ``ValueError``."""
        kind, parts = reference.kind, reference.parts
        if kind in ("output", "optout") or (kind, parts[0]) == ("agent", "version"):
            name = ".".join(parts[1:] if kind == "agent" else parts[:2])
            if name not in self._named and not reference.is_optional:
                raise ValueError(f"there is no module {name}.{did_you_mean(name, self._named)}")
            return self._named.get(name)
        if kind not in ("toutput", "toptout", "tmodule", "toptmodule", "tsmodule"):
            return None
        found = [
            one for one in self.typed.get(parts[0], ()) if kind != "tsmodule" or one.step.name == step.name
        ]
        found = [one for one in found if one.module.default_module] or found
        if len(found) > 1:
            raise ValueError(f"several modules have the type {parts[0]}. Give one default_module: true.")
        if not found and not reference.is_optional:
            place = " in this step" if kind == "tsmodule" else ""
            raise ValueError(f"no module{place} has the type {parts[0]}.{did_you_mean(parts[0], self.typed)}")
        return next(iter(found), None)
