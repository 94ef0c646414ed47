"""Collects a step's inputs, provider settings and included files, with their tags still unresolved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib import layout
from saltext_estate.infralib.templating import goyaml

from .fields import AgentModel
from .schema import Config, IgnoreTags, Module, Provider, Step

ModelT = TypeVar("ModelT", bound=AgentModel)

SUFFIXES_WITH_TAGS = (".tf", ".hcl", ".yaml", ".yml")  # other included files are copied unchanged

_MODULE_FIELDS_WITH_TAGS = {"source", "version", "http_username"}
_STEP_FIELDS_WITH_TAGS = {
    "vpc",
    "kubernetes_cluster_name",
    "argocd_namespace",
    "repo_url",
    "base_image_source",
    "base_image_version",
}


class TemplateText(NamedTuple):
    """A string that may hold tags, its location for errors, and the module that it belongs to, if any."""

    where: str
    module: Module | None
    text: str


@dataclass(frozen=True)
class StepTemplate:
    """Everything that the config contributes to a step's files, before tags are resolved."""

    step: Step
    provider: Provider
    inputs: Mapping[str, dict[str, Any]]  # by module name
    includes: Mapping[str, bytes]  # by path in the step's folder

    def format_location(self, module: Module | None = None, path: str = "") -> str:
        """Return a location for a message, such as ``step net, module main, input cidr``."""
        parts = [f"step {self.step.name}", f"module {module.name}" if module else "", path]
        return ", ".join(filter(None, parts))

    def iter_texts(self) -> Iterator[TemplateText]:
        """Yield every string of the step that may hold a tag."""
        for module in self.step.modules:
            for path, text in _iter_strings(self.inputs[module.name]):
                yield TemplateText(self.format_location(module, f"input {path}"), module, text)
            for path, text in _iter_strings(module.model_dump(include=_MODULE_FIELDS_WITH_TAGS)):
                yield TemplateText(self.format_location(module, path), module, text)
        step_fields = self.step.model_dump(include=_STEP_FIELDS_WITH_TAGS)
        for path, text in _iter_strings({**step_fields, "provider": self.provider.model_dump()}):
            yield TemplateText(self.format_location(path=path), None, text)
        for path, content in self.includes.items():
            if path.endswith(SUFFIXES_WITH_TAGS):
                where = self.format_location(path=f"included file {path}")
                yield TemplateText(where, None, file_io.decode_text(content, where))


def _iter_strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and text of each string in nested data, keys included."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            item_path = f"{path}:{key}" if path else str(key)
            yield from _iter_strings(key, item_path)
            yield from _iter_strings(item, item_path)


def read_inputs(step: Step, module: Module, config_files: Mapping[str, bytes]) -> dict[str, Any]:
    """Return a module's inputs from the config, or else from its inputs file. Defaults are not added."""
    path = layout.inputs_path(step.name, module.name)
    if module.inputs is not None or path not in config_files:
        return module.inputs or {}
    try:
        inputs = goyaml.parse_config(file_io.decode_text(config_files[path], path), path)
        return goyaml.require_exact_numbers(inputs)
    except ValueError as error:
        raise InputError(str(error)) from error


def _apply_override(base: ModelT, override: ModelT) -> ModelT:
    """Return ``base`` with each list and map that ``override`` sets, even an empty one, fully replaced."""
    updates = {}
    for name in override.model_fields_set:
        value = getattr(override, name)
        # The two lists of ``ignore_tags`` count as one.
        is_whole = not isinstance(value, AgentModel) or (
            isinstance(value, IgnoreTags) and value.model_fields_set
        )
        updates[name] = value if is_whole else _apply_override(getattr(base, name), value)
    return base.model_copy(update=updates)


def build_template(config: Config, step: Step, config_files: Mapping[str, bytes]) -> StepTemplate:
    """Return a step's template from the config and the files beside it, without the modules' defaults."""
    folder = layout.includes_folder(step.name)
    includes = {
        path.removeprefix(folder): data for path, data in config_files.items() if path.startswith(folder)
    }
    reserved_names = {"main.tf", "provider.tf", "backend.conf"}
    if step.is_apps:
        reserved_names = {"argocd.yaml", *(f"{module.name}.yaml" for module in step.modules)}
    for path in includes:
        if path in reserved_names or path.startswith((".terraform/", layout.CERTIFICATES_FOLDER)):
            raise InputError(f"{folder}{path}: this name is reserved. Rename the file.")
    inputs = {module.name: read_inputs(step, module, config_files) for module in step.modules}
    return StepTemplate(step, _apply_override(config.provider, step.provider), inputs, includes)
