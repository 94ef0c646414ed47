"""Renders all the files of one step, with its modules at given releases."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib import layout
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.config.templates import SUFFIXES_WITH_TAGS, StepTemplate
from saltext_estate.infralib.sources.catalog import ModuleRelease
from saltext_estate.infralib.templating import goyaml, hcl, interpolation, tag_values

from . import argocd, oci_proxy, providers, terraform
from .tag_lookup import ModuleValues, TagLookup

Releases = Mapping[str, ModuleRelease]  # by module name


def _merge_inputs(base: Any, override: Any) -> Any:
    """Merge nested mappings. Unlike in pillar, null is a value: it switches a default off."""
    if isinstance(base, dict) and isinstance(override, dict):
        return {**base, **{key: _merge_inputs(base.get(key), item) for key, item in override.items()}}
    return override


def _merge_module_files(
    step: Step, module: Module, release: ModuleRelease, *file_names: str
) -> dict[str, Any]:
    """Merge those of these YAML files that a module has. The last one wins."""
    repository, version = release
    merged: dict[str, Any] = {}
    for file_name in file_names:
        path = f"{step.module_folder(module)}/{file_name}"
        text = repository.read_text(version, path) if repository else None
        if repository and text:
            merged = _merge_inputs(merged, goyaml.parse(text, repository.describe_path(version, path)))
    return merged


def read_module_values(
    template: StepTemplate, releases: Releases, cloud_name: str, module: Module
) -> ModuleValues:
    """Return a module's inputs and its chart's values. ``template`` has the default inputs added."""
    if module.name not in releases:
        raise ValueError("this cannot be used in a version.")
    file_names = ("values.yaml", f"values-{cloud_name}.yaml")
    chart_values = _merge_module_files(template.step, module, releases[module.name], *file_names)
    return ModuleValues(template.inputs[module.name], goyaml.to_plain_data(chart_values))


def add_default_inputs(template: StepTemplate, releases: Releases, cloud_name: str) -> StepTemplate:
    """Return the template with each module's inputs merged over those of its ``agent_input*.yaml`` files."""
    inputs = {}
    file_names = ("agent_input.yaml", f"agent_input_{cloud_name}.yaml")
    for module in template.step.modules:
        defaults = _merge_module_files(template.step, module, releases[module.name], *file_names)
        try:
            inputs[module.name] = goyaml.require_exact_numbers(
                _merge_inputs(defaults, template.inputs[module.name])
            )
        except ValueError as error:
            hint = "Or override this default in the module's inputs."
            raise InputError(f"{template.format_location(module)}: {error} {hint}") from error
    return dataclasses.replace(template, inputs=inputs)


@dataclasses.dataclass
class StepRenderer:
    """Renders one step's template, and collects the warnings that this produces."""

    template: StepTemplate  # with the default inputs added
    releases: Releases
    lookup: TagLookup
    read_provider_file: Callable[[str], str | None]  # takes its name without .tf
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def prefixed_step(self) -> str:
        """The step's name after the account's prefix, such as ``dev-net``."""
        return f"{self.lookup.definition.prefix}-{self.template.step.name}"

    @contextmanager
    def _errors_at(self, path: str, module: Module | None = None) -> Iterator[None]:
        """Turn a ValueError into an InputError that names its location in the config."""
        try:
            yield
        except ValueError as error:
            raise InputError(f"{self.template.format_location(module, path)}: {error}") from error

    def render_text(self, path: str, text: str, module: Module | None = None) -> str:
        """Replace the tags in one string of the config. ``path`` names it in an error."""
        with self._errors_at(path, module):
            return tag_values.replace_tags(text, self.lookup.make_resolver(module))

    def get_source_url(self, module: Module) -> str:
        """Return the URL of a module's source, which with ``use_oci_proxy`` may lead through a proxy."""
        url = self.releases[module.name].url or ""
        lookup = self.lookup
        tag = oci_proxy.find_registry_tag(lookup.definition, lookup.cloud.name, lookup.step, url)
        return oci_proxy.replace_registry(url, self.render_text("use_oci_proxy", tag)) if tag else url

    def render_files(self) -> dict[str, bytes]:
        """Return the step's generated files, included files and CA certificates, by path in its folder."""
        step = self.template.step
        if step.is_apps:
            texts = {f"{module.name}.yaml": self._render_application(module) for module in step.modules}
        else:
            backend_type, backend_settings = self.lookup.cloud.backend_config(self.prefixed_step)
            texts = {
                "main.tf": "\n".join(
                    block for module in step.modules for block in self._render_module(module)
                ),
                "provider.tf": self._render_providers(backend_type),
                "backend.conf": terraform.render_backend_config(backend_settings),
            }
        files = {path: text.encode() for path, text in texts.items()}
        files |= {path: self._render_include(path, data) for path, data in self.template.includes.items()}
        config_files = self.lookup.definition.files
        return files | {
            path: data for path, data in config_files.items() if path.startswith(layout.CERTIFICATES_FOLDER)
        }

    def _render_module(self, module: Module) -> Iterator[str]:
        release = self.releases[module.name]
        resolve = self.lookup.make_resolver(module)
        with self._errors_at("source", module):
            source = terraform.format_module_source(module, release, resolve, self.get_source_url(module))
        attributes = {"source": hcl.quote(source)}
        attributes["prefix"] = hcl.quote(f"{self.prefixed_step}-{module.name}")
        for name, value in sorted(self.template.inputs[module.name].items()):
            if value is not None:
                with self._errors_at(f"input {name}", module):
                    attributes[name] = terraform.format_input(value, resolve)
        return terraform.render_module_blocks(module, release, attributes)

    def _render_providers(self, backend_type: str) -> str:
        provider = self.template.provider
        modules = [(module, self.releases[module.name]) for module in self.template.step.modules]
        requirements = providers.read_requirements(modules)
        with self._errors_at("providers/base.tf"):
            base_text = self.read_provider_file("base")
            if base_text is None:
                raise ValueError("no source has this file.")
            texts = [providers.render_base(base_text, backend_type, requirements)]
        used_inputs: set[str] = set()
        for name in requirements:
            with self._errors_at(f"provider {name}"):
                provider_text = self.read_provider_file(name)
                if provider_text:
                    resolve = self.lookup.make_resolver()
                    texts.append(
                        providers.render_provider_file(provider_text, provider, resolve, used_inputs)
                    )
        for name in provider.inputs:
            if name not in used_inputs:
                location = self.template.format_location(path=f"provider:inputs:{name}")
                self.warnings.append(f"{location}: no provider file has this variable.")
        return "\n".join(f"{text.rstrip()}\n" for text in texts)

    def _render_application(self, module: Module) -> str:
        inputs = tag_values.map_strings(
            self.template.inputs[module.name],
            lambda text, path: tag_values.trim_block(text, self.render_text(f"input {path}", text, module)),
        )
        global_values = inputs.get("global") or {}
        if isinstance(global_values, dict) and not global_values.get("prefix"):
            inputs["global"] = {**global_values, "prefix": f"{self.prefixed_step}-{module.name}"}
        repo_url = self.render_text("repo_url", self.template.step.repo_url or "")
        return argocd.render_application(
            module,
            self.releases[module.name],
            self.get_source_url(module),
            inputs,
            self.lookup.cloud.name,
            repo_url,
        )

    def _render_include(self, path: str, data: bytes) -> bytes:
        """Replace the tags in an included file, and check that the result still parses."""
        if not path.endswith(SUFFIXES_WITH_TAGS):
            return data
        label = f"included file {path}"
        location = self.template.format_location(path=label)
        text = file_io.decode_text(data, location)
        with self._errors_at(label):
            if path.endswith((".tf", ".hcl")):
                text = interpolation.interpolate_hcl(text, self.lookup.make_resolver())
                hcl.parse(text)
            else:
                text = interpolation.interpolate_yaml(text, self.lookup.make_resolver())
                goyaml.parse_all(text, location)
        return text.encode()
