"""Finds the value of each tag for one step."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from saltext_estate.core.config import secrets
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend import mirror
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config import templates
from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.config.module_index import Target
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.executors.base import Origin, Outputs
from saltext_estate.infralib.templating import tag_values, tags
from saltext_estate.infralib.templating.tag_values import Resolver, Value
from saltext_estate.infralib.templating.tags import Reference, Tag


class NotKnownYet(Exception):
    """In a dry run: the value would come from applying ``step``."""

    def __init__(self, step: str) -> None:
        self.step = step


class Missing(ValueError):
    pass


class Store:
    """The steps' outputs: from the bucket, until this command has planned or applied newer ones."""

    def __init__(self, cloud: Cloud, prefix: str) -> None:
        self._cloud, self._prefix, self._guard = cloud, prefix, threading.Lock()
        self._known: dict[str, Outputs] = {}

    def get(self, step: str) -> Outputs:
        with self._guard:
            if step not in self._known:
                self._known[step] = mirror.outputs(self._cloud, f"{self._prefix}-{step}")
            return self._known[step]

    def put(self, step: str, outputs: Outputs, dry: bool) -> None:
        if not dry and mirror.outputs(self._cloud, name := f"{self._prefix}-{step}") != outputs:
            self._cloud.put(
                layout.outputs_key(name), json.dumps(outputs, indent=2, sort_keys=True).encode() + b"\n"
            )
        with self._guard:
            self._known[step] = outputs


@dataclass
class Lookup:
    definition: Definition
    cloud: Cloud
    store: Store
    step: Step
    version_of: Callable[[Target], str]
    declares: Callable[[Target, str], bool]  # whether a module has an output, as far as is known
    for_show: bool = False  # secrets are masked, and what is not there yet stays a tag
    secrets: set[str] = field(default_factory=set)  # those that have been used
    origins: set[Origin] = field(default_factory=set)  # of those
    unresolved: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._parameter = cache(self.cloud.get_parameter)

    def resolver(self, module: Module | None = None) -> Resolver:
        return lambda tag: self._resolve(tag, module)

    def _resolve(self, tag: Tag, module: Module | None) -> Value:
        try:
            for reference in tag.alternatives:
                if (value := self._value(reference, module)).text:
                    break
        except Missing as err:
            if not self.for_show:
                raise ValueError(f"{tag.text}: {err}") from None
            self.unresolved.add(tag.text)
            return Value(tag.text, "data")
        except ValueError as err:
            raise ValueError(f"{tag.text}: {err}") from None
        return value

    def _value(self, reference: Reference, module: Module | None) -> Value:
        kind, parts, directory = reference.kind, reference.parts, self.definition.directory
        target = directory.target(reference, self.step)
        if reference.is_output:
            return self._output(target, reference) if target else Value("")
        if kind == "output-custom":
            if not (found := self._parameter(parts[0])):
                raise Missing(f"there is no parameter {parts[0]}.")
            value = tag_values.of_parameter(found, reference.subscript)
            return self._guarded(value, found.is_secret, Origin("", parts[0]))
        if kind == "agent":
            place = self.cloud.account if parts[0] == "accountId" else self.cloud.region
            return Value(self.version_of(target) if target else place)
        if kind == "module":
            if not module:
                raise ValueError("this works only in a module.")
            return Value(getattr(module, parts[0]))
        if kind == "config":
            return Value(directory.field(reference))
        return Value(
            {tags.LITERAL: parts[0], "step": self.step.name}.get(kind, target.module.name if target else "")
        )

    def _output(self, target: Target, reference: Reference) -> Value:
        (step, module), key = target, reference.parts[-1]
        if step.name == self.step.name and not step.is_apps:
            is_absent = reference.is_optional and not self.declares(target, key)
            return Value("") if is_absent else tag_values.of_sibling(module.name, key, reference.subscript)
        known = self.store.get(step.name)
        name = f"{module.name}__{key.replace('/', '_')}"
        if output := known.get(name) or known.get("*"):
            if "value" not in output:
                raise NotKnownYet(step.name)
            value = tag_values.of_output(output["value"], reference.subscript)
            return self._guarded(value, bool(output.get("sensitive")), Origin(step.name, name))
        own = templates.own_inputs(step, module, self.definition.files).get("prefix")
        prefix = (
            tag_values.joined(str(own), self.resolver(module))
            if own
            else f"{self.definition.prefix}-{step.name}-{module.name}"
        )
        parameter = layout.parameter_name(prefix, key)
        stored = self._parameter(parameter)
        if stored:
            value = tag_values.of_parameter(stored, reference.subscript)
            return self._guarded(value, stored.is_secret, Origin("", parameter))
        if reference.is_optional:
            return Value("")
        raise Missing(
            f"module {module.name} of step {step.name} has no output {key}, or has not been applied."
        )

    def _guarded(self, value: Value, is_secret: bool, origin: Origin) -> Value:
        if not (is_secret and value.text):
            return value
        self.secrets.add(value.text)
        self.origins.add(origin)
        return Value(secrets.MASK, "data") if self.for_show else value
