"""What can be found wrong with a config with no look at its sources or its cloud."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.infralib import layout
from saltext_estate.infralib.templating import hcl, tags

from . import templates
from .module_index import Directory
from .schema import Config, Step
from .templates import Draft

_NOT_BUILT = {
    "destinations": "no files are pushed there.",
    "notifications": "no messages are sent. A reactor can act on the events under estate/infralib.",
}
_TERRAFORMS_OWN = ("source", "version")


def _twice(names: Iterable[str]) -> list[str]:
    return [name for name, number in Counter(names).items() if number > 1]


def check(config: Config, given: Mapping[str, bytes], where: str, findings: Diagnostics) -> None:
    """``given`` are the files beside the config."""
    if not config.sources:
        findings.error(f"{where}sources", "need at least one.")
    if not config.steps:
        findings.error(f"{where}steps", "need at least one.")
    for name in _twice(step.name for step in config.steps):
        findings.error(f"{where}steps", f"the name {name} stands twice.")
    directory = Directory(config)
    for kind, targets in directory.typed.items():
        if sum(one.module.default_module for one in targets) > 1:
            findings.error(f"{where}steps", f"several modules of the type {kind} have default_module.")
    for key, consequence in _NOT_BUILT.items():
        if getattr(config, key):
            findings.warn(f"{where}{key}", f"not built, so {consequence}")
    if config.schedule.update_cron:
        findings.warn(f"{where}schedule", "not built. Use pillar infralib:update_schedule.")
    for number, step in enumerate(config.steps):
        _check_step(step, given, f"{where}steps:{number}", findings)
        try:
            check_draft(templates.of(config, step, given), directory, findings)
        except InputError as err:
            findings.errors.append(str(err))


def _check_step(step: Step, given: Mapping[str, bytes], where: str, findings: Diagnostics) -> None:
    for name in _twice(module.name for module in step.modules):
        findings.error(f"{where}:modules", f"the name {name} stands twice.")
    for number, module in enumerate(step.modules):
        place = f"{where}:modules:{number}"
        if module.inputs is not None and (path := layout.inputs(step.name, module.name)) in given:
            findings.warn(path, f"ignored, as module {module.name} has inputs in the config.")
        expected = layout.inputs(step.name, module.name)
        if module.inputs is None and expected not in given:
            stem = expected.removesuffix(".yaml").lower()
            for name in given:
                if name.lower() in (f"{stem}.yml", f"{stem}.yaml", f"{stem}.yaml.txt"):
                    findings.error(name, f"module {module.name} reads its inputs from {expected}. Rename it.")
        if step.is_apps and module.is_external:
            findings.error(f"{place}:source", "an argocd-apps step cannot have an external module.")
        if step.is_apps and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", module.name):
            findings.error(
                f"{place}:name", "this names a namespace, so need lower-case letters, digits and -."
            )
        if not step.is_apps and not hcl.IDENTIFIER.fullmatch(module.name):
            findings.error(f"{place}:name", "Terraform needs a name that starts with a letter.")


def check_draft(draft: Draft, directory: Directory, findings: Diagnostics) -> None:
    for module in draft.step.modules if not draft.step.is_apps else ():
        for name in draft.inputs[module.name]:
            if name in _TERRAFORMS_OWN or not hcl.IDENTIFIER.fullmatch(name):
                findings.error(draft.place(module, f"input {name}"), "a variable cannot have this name.")
    for where, owner, text in draft.texts():
        with findings.catch_at(where):
            for tag in tags.within(text):
                first = tag.alternatives[0]  # the others may never be tried
                try:
                    directory.target(first, draft.step)
                    if first.kind == "config":
                        directory.field(first)
                    if first.kind == "module" and not owner:
                        raise ValueError("this works only in a module.")
                except ValueError as err:
                    raise ValueError(f"{tag.text}: {err}") from None
