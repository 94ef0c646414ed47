"""Adds to ``tests/surface.txt`` what users can now rely on. It never takes a line out."""

from __future__ import annotations

import argparse
import ast
import configparser
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from estate_lab import cli
from saltext_estate.core.output import results
from saltext_estate.nodegrid.inventory.config import Source
from tools import observed_surface, reference

SNAPSHOT = reference.ROOT / "tests/surface.txt"
_FUNCTIONS = {"_modules": "execution", "_states": "state", "_runners": "runner"}
_PLUGINS = {"_pillar": "ext_pillar", "_output": "outputter", "_proxy": "proxytype"}
_NEEDS = " needs only: "


def _needs(subject: str, names: Iterable[str]) -> str:
    """The line that stops being true when something becomes required."""
    return f"{subject}{_NEEDS}{' '.join(sorted(names)) or '-'}"


def signature(subject: str, function: ast.FunctionDef) -> Iterator[str]:
    given = function.args
    ordered = [one.arg for one in (*given.posonlyargs, *given.args)]
    defaults: dict[str, ast.expr | None] = dict.fromkeys(ordered)
    defaults |= zip(reversed(ordered), reversed(given.defaults), strict=False)
    defaults |= zip((one.arg for one in given.kwonlyargs), given.kw_defaults, strict=True)
    yield _needs(subject, (name for name, default in defaults.items() if default is None))
    yield from (f"{subject} argument {place} {name}" for place, name in enumerate(ordered, 1))
    for name, default in defaults.items():
        if default is not None:
            yield f"{subject} default {name}={ast.unparse(default)}"
    if given.vararg:
        yield f"{subject} takes more arguments from {len(ordered) + 1}"
    if given.kwarg:
        yield f"{subject} takes any keyword"


def keys(subject: str, shape: dict[str, Any], definitions: dict[str, Any]) -> Iterator[str]:
    """Of a JSON Schema. ``subject`` ends in the separator that comes before a key."""
    own = subject[:-1]
    if "$ref" in shape:
        yield from keys(subject, definitions[shape["$ref"].split("/")[-1]], definitions)
    for choice in shape.get("anyOf", ()):
        yield from keys(subject, choice, definitions)
    for value in shape.get("enum", [shape["const"]] if "const" in shape else []):
        yield f"{own} accepts {json.dumps(value)}"
    for kind, step in (("items", "N"), ("additionalProperties", "NAME")):
        if isinstance(shape.get(kind), dict):
            yield from keys(f"{subject}{step}:", shape[kind], definitions)
    if "properties" in shape:
        yield _needs(own, shape.get("required", ()))
    for name, field in shape.get("properties", {}).items():
        yield f"{subject}{name}"
        if not isinstance(default := field.get("default"), dict | None):
            yield f"{subject}{name} default {json.dumps(default)}"
        yield from keys(f"{subject}{name}:", field, definitions)


def command(subject: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    actions = parser._actions
    ordered = [action for action in actions if not action.option_strings]
    needed = [one for one in actions if one.required and one.nargs not in (argparse.REMAINDER, "A...")]
    yield _needs(subject, (one.dest for one in needed))
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from command(f"{subject} {name}", inner)
            continue
        flags = [f"flag {flag}{'' if action.nargs == 0 else ' VALUE'}" for flag in action.option_strings]
        for name in flags or [f"argument {ordered.index(action) + 1}"]:
            yield f"{subject} {name}"
            yield from (f"{subject} {name} accepts {choice}" for choice in action.choices or ())
            # A folder's default depends on the user's environment.
            if action.type is not Path and action.default not in (None, False, [], argparse.SUPPRESS):
                yield f"{subject} {name} default {action.default}"


def shipped(root: Path) -> Iterator[str]:
    for folder, kind in _PLUGINS.items():
        yield from (f"{kind} {file.stem}" for file in (root / folder).glob("*.py"))
    for file in (root / "states").rglob("*.sls"):
        yield f"sls {'.'.join(file.relative_to(root / 'states').with_suffix('').parts).removesuffix('.init')}"
    setup = configparser.ConfigParser()
    setup.read(root / "setup.cfg")
    yield from (f"extra {name}" for name in setup["options.extras_require"])
    for script in setup["options.entry_points"]["console_scripts"].strip().splitlines():
        yield f"program {script.split()[0]}"


def state_ids(root: Path) -> Iterator[str]:
    """Yield the state ids that hold no Jinja. The others are in ``observed_surface``."""
    for file in (root / "states").rglob("*.sls"):
        ids = re.findall(r"^([\w-]+-[\w-]+):$", file.read_text(), re.MULTILINE)
        yield from (f"state id {state_id}" for state_id in ids)


def gateway_tasks(root: Path) -> Iterator[str]:
    """Yield the task names that ``nodegrid_gateway.work`` takes."""
    for file in (root / "_utils/saltext_estate/nodegrid").rglob("*.py"):
        names = re.findall(r'^@task\("(.+)"\)$', file.read_text(), re.MULTILINE)
        yield from (f"task {name}" for name in names)


def returns() -> Iterator[str]:
    for status in results.EXIT_CODES:
        report = results.Report(status, "", {}, [])
        returned = results.runner_return({}, lambda report=report: report)  # type: ignore[misc]
        yield f"return status {status} exits {returned['retcode']}"
        yield from (f"return key {key} is a {type(value).__name__}" for key, value in returned.items())


def facts() -> set[str]:
    found = {*shipped(reference.ROOT), *returns(), *command("command estate-lab", cli._parser())}
    found.update(state_ids(reference.ROOT), gateway_tasks(reference.ROOT))
    for folder, kind in _FUNCTIONS.items():
        for name, function in reference.functions(folder):
            found.update(signature(f"{kind} {name}", function))
    for subject, model in (("pillar ", reference.Pillar), ("ext_pillar nodegrid ", Source)):
        schema = model.model_json_schema()
        found.update(keys(subject, schema, schema["$defs"]))
    return found


def recorded() -> set[str]:
    return set(SNAPSHOT.read_text().splitlines())


def recorded_static() -> set[str]:
    """Return the snapshot without the lines that only a running estate can bear out."""
    return {line for line in recorded() if not line.startswith(observed_surface.PREFIXES)}


def broken(promised: set[str], now: set[str]) -> list[str]:
    """To need less than was promised breaks nothing."""
    parts = (line.partition(_NEEDS) for line in now)
    needed = {subject: set(names.split()) - {"-"} for subject, _, names in parts if names}

    def holds(line: str) -> bool:
        subject, _, names = line.partition(_NEEDS)
        return bool(names) and subject in needed and needed[subject] <= set(names.split())

    return sorted(line for line in promised - now if not holds(line))


def record(now: set[str]) -> None:
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | now)))


if __name__ == "__main__":
    record(facts())
