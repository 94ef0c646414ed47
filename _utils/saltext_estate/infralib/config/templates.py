"""A step's texts before their tags are resolved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib import layout
from saltext_estate.infralib.templating import goyaml

from .schema import Config, Module, Part, Provider, Step

M = TypeVar("M", bound=Part)

TAGGED = (".tf", ".hcl", ".yaml", ".yml")  # other included files are copied as they are


class Text(NamedTuple):
    where: str
    module: Module | None
    text: str


@dataclass(frozen=True)
class Draft:
    step: Step
    provider: Provider
    inputs: Mapping[str, dict[str, Any]]  # by the module's name
    includes: Mapping[str, bytes]  # by their path in the step's folder

    def place(self, module: Module | None = None, path: str = "") -> str:
        parts = [f"step {self.step.name}", f"module {module.name}" if module else "", path]
        return ", ".join(filter(None, parts))

    def texts(self) -> Iterator[Text]:
        """All that can hold a tag."""
        step = self.step
        for module in step.modules:
            for path, text in _texts(self.inputs[module.name]):
                yield Text(self.place(module, f"input {path}"), module, text)
            for path, text in _texts(module.model_dump(include={"source", "version", "http_username"})):
                yield Text(self.place(module, path), module, text)
        own = step.model_dump(
            include={
                "vpc",
                "kubernetes_cluster_name",
                "argocd_namespace",
                "repo_url",
                "base_image_source",
                "base_image_version",
            }
        )
        for path, text in _texts({**own, "provider": self.provider.model_dump()}):
            yield Text(self.place(path=path), None, text)
        for path, content in self.includes.items():
            if path.endswith(TAGGED):
                where = self.place(path=f"included file {path}")
                yield Text(where, None, file_io.decode_text(content, where))


def _texts(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            below = f"{path}:{key}" if path else str(key)
            yield from _texts(key, below)
            yield from _texts(item, below)


def own_inputs(step: Step, module: Module, given: Mapping[str, bytes]) -> dict[str, Any]:
    if module.inputs is not None or (path := layout.inputs(step.name, module.name)) not in given:
        return module.inputs or {}
    try:
        return goyaml.exact(goyaml.parse_config(file_io.decode_text(given[path], path), path))
    except ValueError as err:
        raise InputError(str(err)) from None


def _overridden(base: M, override: M) -> M:
    """Return ``base`` with each list and map that ``override`` gives, even an empty one, replaced whole."""
    updates = {}
    for name in override.model_fields_set:
        value = getattr(override, name)
        updates[name] = _overridden(getattr(base, name), value) if isinstance(value, Part) else value
    return base.model_copy(update=updates)


def of(config: Config, step: Step, given: Mapping[str, bytes]) -> Draft:
    """With only the config's own inputs. ``given`` are the files beside the config."""
    folder = layout.includes(step.name)
    includes = {path.removeprefix(folder): data for path, data in given.items() if path.startswith(folder)}
    reserved = {"main.tf", "provider.tf", "backend.conf"}
    if step.is_apps:
        reserved = {"argocd.yaml", *(f"{module.name}.yaml" for module in step.modules)}
    for path in includes:
        if path in reserved or path.startswith((".terraform/", layout.CERTIFICATES)):
            raise InputError(f"{folder}{path}: this name is reserved. Rename the file.")
    inputs = {module.name: own_inputs(step, module, given) for module in step.modules}
    return Draft(step, _overridden(config.provider, step.provider), inputs, includes)
