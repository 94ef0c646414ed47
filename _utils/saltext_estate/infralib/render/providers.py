"""``provider.tf``: the source's provider files, with the config's settings written into them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.config.schema import Module, Provider
from saltext_estate.infralib.sources.catalog import Pick
from saltext_estate.infralib.templating import hcl, interpolation
from saltext_estate.infralib.templating.tag_values import Resolver

from . import terraform


def required(modules: Mapping[str, tuple[Module, Pick]]) -> dict[str, str]:
    """Each provider's requirement, as written. The last module wins."""
    found: dict[str, str] = {}
    for module, pick in (pair for pair in modules.values() if pair[1].repository):
        if not (file := terraform.parsed(pick, f"modules/{module.source}/versions.tf")):
            raise InputError(f"module {module.name}: {module.source} has no versions.tf at {pick.version}.")
        for block in file[1].find("terraform", "required_providers"):
            found |= {one.name: file[0][one.start : one.end] for one in block.attributes}
    return dict(sorted(found.items()))


def _edited(
    text: str, path: Callable[[hcl.Block], hcl.Block], names: list[str], new: Callable[[str | None], str]
) -> str:
    """Sets the attribute that ``names`` end in, below the block that ``path`` finds."""
    block = path(hcl.parse(text))
    while len(names) > 1 and (inner := next(block.find(names[0]), None)):
        block, names = inner, names[1:]
    if len(names) == 1 and (old := block.attribute(names[0])):
        return text[: old.start] + new(text[old.start : old.end]) + text[old.end :]
    added = f"{names[-1]} = {new(None)}"
    for name in reversed(names[:-1]):
        added = f"{name} {{\n    {added}\n  }}"
    return _appended(text, block, added)


def _appended(text: str, block: hcl.Block, added: str) -> str:
    """A block on one line can hold only one attribute."""
    head, brace, body = text[block.start : block.end - 1].partition("{")
    body = body.rstrip() if "\n" in body or not body.strip() else f"\n  {body.strip()}"
    indent = " " * (block.start - text.rfind("\n", 0, block.start) - 1)
    return f"{text[: block.start]}{head}{brace}{body}\n{indent}  {added}\n{indent}}}{text[block.end :]}"


def base(text: str, backend: str, requirements: Mapping[str, str]) -> str:
    text = text.replace('"TYPE"', f'"{backend}"', 1)
    for name, requirement in requirements.items():
        text = _edited(
            text,
            lambda whole: next(whole.find("terraform")),
            ["required_providers", name],
            partial(_combined, given="", code=requirement),
        )
    return text


def _settings(block: hcl.Block, text: str, provider: Provider) -> dict[str, Any]:
    """By path: lists and maps to add, and text to set."""
    if (block.type, block.labels) == ("provider", ("kubernetes",)):
        return provider.kubernetes.model_dump()
    if (block.type, block.labels) != ("provider", ("aws",)):
        return {}
    aws, alias = provider.aws, block.attribute("alias")
    found: dict[str, Any] = {
        f"ignore_tags.{key}": items for key, items in aws.ignore_tags.model_dump().items()
    }
    found["default_tags.tags"] = aws.default_tags.tags
    if not (alias and "us-east-1" in text[alias.start : alias.end]):
        found |= {f"endpoints.{service}": url for service, url in aws.endpoints.items()}
    return found


def _combined(old: str | None, given: Any, code: str) -> str:
    if isinstance(given, str) or not (old or "").strip("[]{} \t\n"):
        return code
    return f"{'concat' if isinstance(given, list) else 'merge'}({old}, {code})"


def configured(text: str, provider: Provider, resolve: Resolver, used: set[str]) -> str:
    """One provider file. ``used`` gets the names of the inputs that it has variables for."""
    text = interpolation.into_hcl(text, resolve)
    for number, block in enumerate(hcl.parse(text).blocks):

        def same(whole: hcl.Block, number: int = number) -> hcl.Block:
            return whole.blocks[number]

        for path, given in _settings(same(hcl.parse(text)), text, provider).items():
            if given:
                code = (
                    interpolation.as_string(given, resolve)
                    if isinstance(given, str)
                    else terraform.value(given, resolve)
                )
                text = _edited(text, same, path.split("."), partial(_combined, given=given, code=code))
        if block.type == "variable" and (name := block.labels[0]) in provider.inputs:
            used.add(name)
            code = terraform.value(provider.inputs[name], resolve)
            text = _edited(text, same, ["default"], partial(_combined, given="", code=code))
    return text
