"""Finds the module or the config field that a tag names."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.infralib.templating.tags import Reference

from . import loading
from .schema import Config, Module, Step


class StepModule(NamedTuple):
    """A module, and the step that it belongs to."""

    step: Step
    module: Module


class ModuleIndex:
    """A config's modules by name and by type."""

    def __init__(self, config: Config) -> None:
        self._config_fields = config.model_dump(exclude={"steps", "sources", "destinations", "notifications"})
        self._by_name: dict[str, StepModule] = {}
        self.by_type: dict[str, list[StepModule]] = defaultdict(list)
        for step in config.steps:
            for module in step.modules:
                self._by_name[f"{step.name}.{module.name}"] = StepModule(step, module)
                self.by_type[module.type].append(StepModule(step, module))

    def find_default(self, module_type: str) -> StepModule | None:
        """Return the default module of a type, or else its first, or None if the config has none."""
        matches = self.by_type.get(module_type, [])
        return next(iter([match for match in matches if match.module.default_module] or matches), None)

    def get_config_field(self, reference: Reference) -> str:
        """Return the value of a ``config`` tag. Raises ValueError if the config has no such string."""
        return loading.get_config_field(self._config_fields, reference.parts)

    def find_module(self, reference: Reference, step: Step) -> StepModule | None:
        """
        Return the module that a tag in ``step`` names. Raises ValueError if it is missing or ambiguous.

        The result is None for a kind of tag that names no module, and for a missing optional module.
        """
        kind = reference.kind
        parts = reference.parts
        if kind in ("output", "optout") or (kind, parts[0]) == ("agent", "version"):
            name = ".".join(parts[1:] if kind == "agent" else parts[:2])
            if name not in self._by_name and not reference.is_optional:
                raise ValueError(f"there is no module {name}.{did_you_mean(name, self._by_name)}")
            return self._by_name.get(name)
        is_in_step = kind in ("tsmodule", "tinput", "toptin")
        if not is_in_step and kind not in ("toutput", "toptout", "tmodule", "toptmodule"):
            return None
        module_type = parts[0]
        matches = self.by_type.get(module_type, [])
        if is_in_step:
            matches = [match for match in matches if match.step.name == step.name]
        matches = [match for match in matches if match.module.default_module] or matches
        if len(matches) > 1:
            raise ValueError(f"several modules have the type {module_type}. Give one default_module: true.")
        if not matches and not reference.is_optional:
            scope = " in this step" if is_in_step else ""
            hint = did_you_mean(module_type, self.by_type)
            raise ValueError(f"no module{scope} has the type {module_type}.{hint}")
        return next(iter(matches), None)
