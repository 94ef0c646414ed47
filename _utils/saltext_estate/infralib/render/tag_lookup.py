"""Looks up the value of each tag in one step, in the config, the steps' outputs and the cloud."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan import diff
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend.secret_inputs import SecretOrigin
from saltext_estate.infralib.backend.step_outputs import ANY_OUTPUT_NAME, OutputStore
from saltext_estate.infralib.clouds import Cloud, Parameter
from saltext_estate.infralib.config import templates
from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.config.module_index import StepModule
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.templating import interpolation, tag_values, tags
from saltext_estate.infralib.templating.tag_values import TagResolver, TagValue
from saltext_estate.infralib.templating.tags import Reference, Tag

log = logging.getLogger(__name__)


class OutputUnknownError(Exception):
    """A dry run needs an output whose value will be known only after the step ``step_name`` is applied."""

    def __init__(self, step_name: str) -> None:
        self.step_name = step_name


class MissingValueError(ValueError):
    """An output or parameter does not exist. A preview then shows the tag itself instead of failing."""


class ModuleValues(NamedTuple):
    """What ``tinput`` reads of a module."""

    inputs: dict[str, Any]  # with its default inputs; these may hold tags
    chart_values: dict[str, Any]  # from its values files, where braces are Helm's


@dataclass
class TagLookup:
    """Resolves the tags of one step, and collects the secrets that they read."""

    definition: Definition
    cloud: Cloud
    output_store: OutputStore
    step: Step
    get_version: Callable[[StepModule], str]
    may_have_output: Callable[[StepModule, str], bool]  # for a module of this step, and an output's name
    read_values: Callable[[Module], ModuleValues]  # for a module of this step
    is_preview: bool = False  # mask secrets, and leave a tag as it is if its value does not exist yet
    secret_texts: set[str] = field(default_factory=set)
    secret_origins: set[SecretOrigin] = field(default_factory=set)
    unresolved_tags: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._get_parameter = cache(self.cloud.get_parameter)
        self._inputs_being_read: list[str] = []

    def make_resolver(self, module: Module | None = None) -> TagResolver:
        """Return a resolver for the tags in ``module``, or without one for tags elsewhere in the step."""
        return lambda tag: self._resolve_tag(tag, module)

    def _resolve_tag(self, tag: Tag, module: Module | None) -> TagValue:
        try:
            for reference in tag.alternatives:
                value = self._resolve_reference(reference, module)
                if value.text:
                    break
            if tag.is_required and not value.text:
                raise self._describe_empty(tag)
        except MissingValueError as error:
            if not self.is_preview:
                raise ValueError(f"{tag.text}: {error}") from error
            self.unresolved_tags.add(tag.text)
            return TagValue(tag.text, "data")
        except ValueError as error:
            raise ValueError(f"{tag.text}: {error}") from error
        return value

    def _describe_empty(self, tag: Tag) -> ValueError:
        """Return the error for a required tag without a value. An apply may yet give it an output."""
        find_module = self.definition.module_index.find_module
        if any(reference.is_output and find_module(reference, self.step) for reference in tag.alternatives):
            return MissingValueError("a value is required, and no such output has been applied.")
        return ValueError("a value is required, and each of these is empty.")

    def _resolve_reference(self, reference: Reference, module: Module | None) -> TagValue:
        kind = reference.kind
        first_part = reference.parts[0]
        target = self.definition.module_index.find_module(reference, self.step)
        if reference.is_output:
            return self._resolve_output(target, reference) if target else TagValue("")
        if kind in ("tinput", "toptin"):
            return self._resolve_input(target.module, reference) if target else TagValue("")
        if kind == "output-custom":
            parameter = self._get_parameter(first_part)
            if not parameter:
                raise MissingValueError(f"there is no parameter {first_part}.")
            return self._use_parameter(first_part, parameter, reference)
        if kind == "agent":
            account_or_region = self.cloud.account if first_part == "accountId" else self.cloud.region
            return TagValue(self.get_version(target) if target else account_or_region)
        if kind == "module":
            if not module:
                raise ValueError("this works only in a module.")
            return TagValue(getattr(module, first_part))
        if kind == "config":
            return TagValue(self.definition.module_index.get_config_field(reference))
        module_name = target.module.name if target else ""
        return TagValue({tags.LITERAL: first_part, "step": self.step.name}.get(kind, module_name))

    def _resolve_input(self, module: Module, reference: Reference) -> TagValue:
        """Look in a module's inputs, and then in its chart's values."""
        *parents, key = reference.parts[1:]
        name = ".".join([module.name, *parents, key])
        inputs, chart_values = (get_nested(values, *parents) for values in self.read_values(module))
        if isinstance(inputs, dict) and key in inputs:
            if name in self._inputs_being_read:
                raise ValueError(f"the input {name} refers to itself.")
            self._inputs_being_read.append(name)
            try:
                return self._render_input(inputs[key], get_nested(chart_values, key), module)
            finally:
                self._inputs_being_read.pop()
        if isinstance(chart_values, dict) and key in chart_values:
            return tag_values.from_output(chart_values[key], None)
        if reference.is_optional:
            return TagValue("")
        raise ValueError(f"module {module.name} has no value {'.'.join(reference.parts[1:])}.")

    def _render_input(self, value: Any, chart_value: Any, module: Module) -> TagValue:
        """Return an input with its own tags replaced, in which ``.module`` means ``module``."""
        resolve = self.make_resolver(module)
        if isinstance(value, str):
            tag_results = [resolve(tag) for tag in tags.find_tags(value)]
            if any(result.kind == "expression" for result in tag_results):
                return TagValue(interpolation.input_to_hcl(value, resolve), "expression")
            if len(tag_results) == len(tags.split(value)) == 1:
                return tag_results[0]
        rendered = tag_values.map_strings(
            value, lambda text, _: tag_values.trim_block(text, tag_values.replace_tags(text, resolve))
        )
        if isinstance(rendered, dict) and isinstance(chart_value, dict):
            rendered = diff.deep_merge(chart_value, rendered)
        return tag_values.from_output(rendered, None)

    def _resolve_output(self, target: StepModule, reference: Reference) -> TagValue:
        """Look in the step's stored outputs, and then for a parameter that the module has published."""
        step, module = target
        key = reference.parts[-1]
        if step.name == self.step.name and not step.is_apps:
            if reference.is_optional and not self.may_have_output(target, key):
                return TagValue("")
            return tag_values.from_same_step_output(module.name, key, reference.subscript)
        outputs = self.output_store.get(step.name)
        output_name = f"{module.name}__{key.replace('/', '_')}"
        output = outputs.get(output_name) or outputs.get(ANY_OUTPUT_NAME)
        if output:
            if "value" not in output:
                raise OutputUnknownError(step.name)
            value = tag_values.from_output(output["value"], reference.subscript)
            return self._track_secret(
                value, bool(output.get("sensitive")), SecretOrigin(step.name, output_name)
            )
        log.debug("Step %s has no output %s, so a parameter is tried", step.name, output_name)
        parameter_name = layout.parameter_name(self._get_module_prefix(step, module), key)
        parameter = self._get_parameter(parameter_name)
        if parameter:
            return self._use_parameter(parameter_name, parameter, reference)
        if reference.is_optional:
            return TagValue("")
        raise MissingValueError(
            f"module {module.name} of step {step.name} has no output {key}, or has not been applied."
        )

    def _get_module_prefix(self, step: Step, module: Module) -> str:
        custom_prefix = templates.read_inputs(step, module, self.definition.files).get("prefix")
        if custom_prefix:
            return tag_values.replace_tags(str(custom_prefix), self.make_resolver(module))
        return f"{self.definition.prefix}-{step.name}-{module.name}"

    def _use_parameter(self, name: str, parameter: Parameter, reference: Reference) -> TagValue:
        value = tag_values.from_parameter(parameter.value, reference.subscript, is_list=parameter.is_list)
        return self._track_secret(value, parameter.is_secret, SecretOrigin("", name))

    def _track_secret(self, value: TagValue, is_secret: bool, origin: SecretOrigin) -> TagValue:
        """Return ``value``. If it is a secret, remember it, and in a preview return a mask instead."""
        if not (is_secret and value.text):
            return value
        self.secret_texts.add(value.text)
        self.secret_origins.add(origin)
        return TagValue(MASK, "data") if self.is_preview else value
