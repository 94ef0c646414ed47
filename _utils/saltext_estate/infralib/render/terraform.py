"""Renders ``main.tf`` and ``backend.conf``. Names match the agent's, or Terraform would recreate it all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.config.schema import Module
from saltext_estate.infralib.sources.catalog import ModuleRelease
from saltext_estate.infralib.templating import hcl, interpolation, tag_values
from saltext_estate.infralib.templating.tag_values import TagResolver


def read_hcl_file(release: ModuleRelease, path: str) -> tuple[str, hcl.Block] | None:
    """Return the text and the root block of a file in a module's source, or None if there is no such file."""
    if not release.repository:
        return None
    text = release.repository.read_text(release.version, path)
    if text is None:
        return None
    try:
        return text, hcl.parse(text)
    except ValueError as error:
        raise InputError(f"{release.repository.describe_path(release.version, path)}: {error}") from error


def read_declared_outputs(module: Module, release: ModuleRelease) -> dict[str, str | None]:
    """Return each output in a module's ``outputs.tf``, with its ``sensitive`` expression if it has one."""
    text, root = read_hcl_file(release, f"modules/{module.source}/outputs.tf") or ("", None)
    if not root:
        return {}
    attributes = {block.labels[0]: block.get_attribute("sensitive") for block in root.find_blocks("output")}
    return {
        name: attribute and text[attribute.start : attribute.end] for name, attribute in attributes.items()
    }


def format_module_source(
    module: Module, release: ModuleRelease, resolve: TagResolver, source_url: str
) -> str:
    """Return the address from which Terraform fetches a module at this release."""
    if release.repository:
        return release.repository.format_module_address(source_url, module.source, release.version)
    address = tag_values.replace_tags(module.source, resolve)
    return f"{address}{'&' if '?' in address else '?'}ref={release.version}"


def format_input(value: Any, resolve: TagResolver) -> str:
    """Return an input of any type as an HCL expression, with its tags replaced."""
    if isinstance(value, str):
        return interpolation.input_to_hcl(value, resolve)
    return interpolation.data_to_hcl(value, resolve)


def render_module_blocks(
    module: Module, release: ModuleRelease, attributes: Mapping[str, str]
) -> Iterator[str]:
    """Yield the ``module`` block, and an ``output`` block named ``MODULE__KEY`` for each of its outputs."""
    lines = "".join(f"  {name} = {code}\n" for name, code in attributes.items())
    yield f'module "{module.name}" {{\n{lines}}}\n'
    for name, sensitive in read_declared_outputs(module, release).items():
        sensitive_line = f"  sensitive = {sensitive}\n" if sensitive else ""
        value_line = f"  value = module.{module.name}.{name}\n"
        yield f'output "{module.name}__{name}" {{\n{value_line}{sensitive_line}}}\n'


def render_backend_config(settings: Mapping[str, str]) -> str:
    """Return the text of ``backend.conf``."""
    return "".join(f"{name}={hcl.quote(text)}\n" for name, text in sorted(settings.items()))
