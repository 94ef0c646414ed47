"""Finds the mistakes in a config that its model cannot see, such as duplicate names and broken tags."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.infralib import layout
from saltext_estate.infralib.templating import hcl, tags

from . import templates
from .module_index import ModuleIndex
from .schema import Config, Step
from .templates import StepTemplate

_RESERVED_MODULE_ARGUMENTS = ("source", "version")
_NAMESPACE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def _find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def check_config(
    config: Config, config_files: Mapping[str, bytes], where: str, diagnostics: Diagnostics
) -> None:
    """Add the errors and warnings about a config and the files beside it to ``diagnostics``."""
    if not config.sources:
        diagnostics.error(f"{where}sources", "need at least one.")
    if not config.steps:
        diagnostics.error(f"{where}steps", "need at least one.")
    for key in ("steps", "destinations", "notifications"):
        for name in _find_duplicates(item.name for item in getattr(config, key)):
            diagnostics.error(f"{where}{key}", f"the name {name} appears twice.")
    if config.chooses_tool and config.uses_opentofu and not config.enable_opentofu:
        diagnostics.error(f"{where}enable_opentofu", "an oci:// source needs OpenTofu.")
    module_index = ModuleIndex(config)
    for module_type, step_modules in module_index.by_type.items():
        if sum(module.default_module for _, module in step_modules) > 1:
            diagnostics.error(
                f"{where}steps", f"several modules of the type {module_type} have default_module."
            )
    _warn_of_unsupported_keys(config, where, diagnostics)
    for index, step in enumerate(config.steps):
        _check_modules(step, config_files, f"{where}steps:{index}", diagnostics)
        try:
            check_template(templates.build_template(config, step, config_files), module_index, diagnostics)
        except InputError as error:
            log_failure(error)
            diagnostics.errors.append(str(error))


def _warn_of_unsupported_keys(config: Config, where: str, diagnostics: Diagnostics) -> None:
    for index, source in enumerate(config.sources):
        if source.repo_path:
            diagnostics.warn(
                f"{where}sources:{index}:repo_path", "not supported. Clones are kept in the minion's cache."
            )
    for index, notification in enumerate(config.notifications):
        if notification.api:
            diagnostics.warn(
                f"{where}notifications:{index}:api",
                "not supported, so it gets no messages. A reactor can act on the estate/infralib events.",
            )


def _check_modules(
    step: Step, config_files: Mapping[str, bytes], where: str, diagnostics: Diagnostics
) -> None:
    for name in _find_duplicates(module.name for module in step.modules):
        diagnostics.error(f"{where}:modules", f"the name {name} appears twice.")
    for index, module in enumerate(step.modules):
        location = f"{where}:modules:{index}"
        inputs_path = layout.inputs_path(step.name, module.name)
        if module.inputs is not None and inputs_path in config_files:
            diagnostics.warn(inputs_path, f"ignored, as module {module.name} has inputs in the config.")
        if module.inputs is None and inputs_path not in config_files:
            stem = inputs_path.removesuffix(".yaml").lower()
            for path in config_files:
                if path.lower() in (f"{stem}.yml", f"{stem}.yaml", f"{stem}.yaml.txt"):
                    diagnostics.error(
                        path, f"module {module.name} reads its inputs from {inputs_path}. Rename it."
                    )
        if step.is_apps and module.is_external:
            diagnostics.error(f"{location}:source", "an argocd-apps step cannot have an external module.")
        if step.is_apps and not _NAMESPACE_NAME.fullmatch(module.name):
            diagnostics.error(
                f"{location}:name", "this names a namespace, so need lower-case letters, digits and -."
            )
        if not step.is_apps and not hcl.IDENTIFIER.fullmatch(module.name):
            diagnostics.error(f"{location}:name", "Terraform needs a name that starts with a letter.")


def check_template(template: StepTemplate, module_index: ModuleIndex, diagnostics: Diagnostics) -> None:
    """Add an error to ``diagnostics`` for each invalid input name and each tag that can never resolve."""
    terraform_modules = [] if template.step.is_apps else template.step.modules
    for module in terraform_modules:
        for name in template.inputs[module.name]:
            if name in _RESERVED_MODULE_ARGUMENTS or not hcl.IDENTIFIER.fullmatch(name):
                diagnostics.error(
                    template.format_location(module, f"input {name}"), "a variable cannot have this name."
                )
    for where, owning_module, text in template.iter_texts():
        with diagnostics.catch_at(where):
            for tag in tags.find_tags(text):
                reference = tag.alternatives[0]  # later alternatives may never be tried
                try:
                    module_index.find_module(reference, template.step)
                    if reference.kind == "config":
                        module_index.get_config_field(reference)
                    if reference.kind == "module" and not owning_module:
                        raise ValueError("this works only in a module.")
                except ValueError as error:
                    raise ValueError(f"{tag.text}: {error}") from error
