"""Renders the parts of ``provider.tf``: the source's provider files, edited with the config's settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.config.schema import Module, Provider
from saltext_estate.infralib.sources.catalog import ModuleRelease
from saltext_estate.infralib.templating import hcl, interpolation
from saltext_estate.infralib.templating.tag_values import TagResolver

from . import terraform


def read_requirements(modules: Iterable[tuple[Module, ModuleRelease]]) -> dict[str, str]:
    """Return the modules' ``required_providers`` entries as HCL, by provider. The last module wins."""
    requirements: dict[str, str] = {}
    for module, release in modules:
        if not release.repository:
            continue
        versions_file = terraform.read_hcl_file(release, f"modules/{module.source}/versions.tf")
        if not versions_file:
            raise InputError(
                f"module {module.name}: {module.source} has no versions.tf at {release.version}."
            )
        text, root = versions_file
        for block in root.find_blocks("terraform", "required_providers"):
            requirements |= {
                attribute.name: text[attribute.start : attribute.end] for attribute in block.attributes
            }
    return dict(sorted(requirements.items()))


def _set_attribute(
    text: str,
    select_block: Callable[[hcl.Block], hcl.Block],
    path: list[str],
    code: str,
    merge_function: str = "",
) -> str:
    """
    Set an attribute to ``code``. ``path`` leads from the selected block through nested ones to its name.

    Missing blocks are added. With ``merge_function``, an old list or map is combined with ``code``.
    """
    block = select_block(hcl.parse(text))
    while len(path) > 1:
        nested_block = next(block.find_blocks(path[0]), None)
        if not nested_block:
            break
        block = nested_block
        path = path[1:]
    attribute = block.get_attribute(path[0]) if len(path) == 1 else None
    if attribute:
        old_code = text[attribute.start : attribute.end]
        if merge_function and old_code.strip("[]{} \t\n"):
            code = f"{merge_function}({old_code}, {code})"
        return text[: attribute.start] + code + text[attribute.end :]
    addition = f"{path[-1]} = {code}"
    for block_type in reversed(path[:-1]):
        addition = f"{block_type} {{\n    {addition}\n  }}"
    return _append_to_block(text, block, addition)


def _append_to_block(text: str, block: hcl.Block, addition: str) -> str:
    """Add HCL at the end of a block. A one-line block is unfolded, since it can hold only one attribute."""
    header, brace, body = text[block.start : block.end - 1].partition("{")
    body = body.rstrip() if "\n" in body or not body.strip() else f"\n  {body.strip()}"
    indent = " " * (block.start - text.rfind("\n", 0, block.start) - 1)
    return f"{text[: block.start]}{header}{brace}{body}\n{indent}  {addition}\n{indent}}}{text[block.end :]}"


def render_base(text: str, backend_type: str, requirements: Mapping[str, str]) -> str:
    """Fill the backend's type and the required providers into the text of ``providers/base.tf``."""
    text = text.replace('"TYPE"', f'"{backend_type}"', 1)
    for name, requirement in requirements.items():
        text = _set_attribute(
            text, lambda root: next(root.find_blocks("terraform")), ["required_providers", name], requirement
        )
    return text


def _get_block_settings(block: hcl.Block, text: str, provider: Provider) -> dict[str, Any]:
    """Return the config's settings for a block, by dotted path: strings to set, and lists and maps to add."""
    if (block.type, block.labels) == ("provider", ("kubernetes",)):
        return provider.kubernetes.model_dump()
    if (block.type, block.labels) != ("provider", ("aws",)):
        return {}
    aws = provider.aws
    settings: dict[str, Any] = {
        f"ignore_tags.{key}": items for key, items in aws.ignore_tags.model_dump().items()
    }
    settings["default_tags.tags"] = aws.default_tags.tags
    alias = block.get_attribute("alias")
    if not (alias and "us-east-1" in text[alias.start : alias.end]):
        settings |= {f"endpoints.{service}": url for service, url in aws.endpoints.items()}
    return settings


def _block_at(index: int, root: hcl.Block) -> hcl.Block:
    return root.blocks[index]


def render_provider_file(text: str, provider: Provider, resolve: TagResolver, used_inputs: set[str]) -> str:
    """Apply the config's settings to a provider file. Add the inputs that it uses to ``used_inputs``."""
    text = interpolation.interpolate_hcl(text, resolve)
    for index, block in enumerate(hcl.parse(text).blocks):
        select_block = partial(_block_at, index)  # each edit shifts the offsets, so it is looked up anew
        for path, value in _get_block_settings(select_block(hcl.parse(text)), text, provider).items():
            if not value:
                continue
            if isinstance(value, str):
                text = _set_attribute(
                    text, select_block, path.split("."), interpolation.string_to_hcl(value, resolve)
                )
            else:
                merge_function = "concat" if isinstance(value, list) else "merge"
                code = terraform.format_input(value, resolve)
                text = _set_attribute(text, select_block, path.split("."), code, merge_function)
        if block.type == "variable" and block.labels[0] in provider.inputs:
            input_name = block.labels[0]
            used_inputs.add(input_name)
            code = terraform.format_input(provider.inputs[input_name], resolve)
            text = _set_attribute(text, select_block, ["default"], code)
    return text
