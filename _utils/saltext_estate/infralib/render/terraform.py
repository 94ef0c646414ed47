"""``main.tf`` and ``backend.conf``. Labels and keys are the agent's, or everything would be recreated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.config.schema import Module
from saltext_estate.infralib.sources import git
from saltext_estate.infralib.sources.catalog import Pick
from saltext_estate.infralib.templating import hcl, interpolation, tag_values
from saltext_estate.infralib.templating.tag_values import Resolver


def parsed(pick: Pick, path: str) -> tuple[str, hcl.Block] | None:
    """A file of a source."""
    if not pick.repository or (text := pick.repository.text(pick.version, path)) is None:
        return None
    try:
        return text, hcl.parse(text)
    except ValueError as err:
        raise InputError(f"{pick.repository.name(pick.version, path)}: {err}") from None


def outputs(module: Module, pick: Pick) -> dict[str, str | None]:
    """By name, the expression for whether it is sensitive."""
    text, whole = parsed(pick, f"modules/{module.source}/outputs.tf") or ("", None)
    marks = {block.labels[0]: block.attribute("sensitive") for block in whole.find("output")} if whole else {}
    return {name: mark and text[mark.start : mark.end] for name, mark in marks.items()}


def address(module: Module, pick: Pick, resolve: Resolver) -> str:
    if not pick.repository:
        source = tag_values.joined(module.source, resolve)
        return f"{source}{'&' if '?' in source else '?'}ref={pick.version}"
    if pick.repository.source.is_local:
        return f"{pick.repository.source.url.rstrip('/')}/modules/{module.source}"
    return f"git::{git.clone_url(pick.repository.source.url)}//modules/{module.source}?ref={pick.version}"


def value(given: Any, resolve: Resolver) -> str:
    return (interpolation.as_input if isinstance(given, str) else interpolation.as_literal)(given, resolve)


def blocks(module: Module, pick: Pick, attributes: Mapping[str, str]) -> Iterator[str]:
    lines = "".join(f"  {name} = {code}\n" for name, code in attributes.items())
    yield f'module "{module.name}" {{\n{lines}}}\n'
    for name, sensitive in outputs(module, pick).items():
        mark = f"  sensitive = {sensitive}\n" if sensitive else ""
        yield f'output "{module.name}__{name}" {{\n  value = module.{module.name}.{name}\n{mark}}}\n'


def backend(settings: Mapping[str, str]) -> str:
    return "".join(f"{name}={hcl.quoted(text)}\n" for name, text in sorted(settings.items()))
