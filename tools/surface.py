"""
Records the pack's public surface in ``tests/surface.txt``, the snapshot that the tests compare it with.

Each line is one fact that users can rely on, such as an argument's name or a pillar key's default. Running
this module adds the new facts. It never removes a line, so it cannot hide a breaking change.
"""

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
_FUNCTION_KINDS = {"_modules": "execution", "_states": "state", "_runners": "runner"}
_PLUGIN_KINDS = {"_pillar": "ext_pillar", "_output": "outputter", "_proxy": "proxytype"}
_NEEDS_SEPARATOR = " needs only: "


def _needs_fact(subject: str, names: Iterable[str]) -> str:
    """Return the fact that only ``names`` are required. It stops being true if another becomes required."""
    return f"{subject}{_NEEDS_SEPARATOR}{' '.join(sorted(names)) or '-'}"


def signature(subject: str, function: ast.FunctionDef) -> Iterator[str]:
    """Yield the facts about a function's arguments: their order, their defaults and which are required."""
    arguments = function.args
    positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    defaults: dict[str, ast.expr | None] = dict.fromkeys(positional)
    defaults |= zip(reversed(positional), reversed(arguments.defaults), strict=False)
    defaults |= zip((argument.arg for argument in arguments.kwonlyargs), arguments.kw_defaults, strict=True)
    yield _needs_fact(subject, (name for name, default in defaults.items() if default is None))
    yield from (f"{subject} argument {position} {name}" for position, name in enumerate(positional, 1))
    for name, default in defaults.items():
        if default is not None:
            yield f"{subject} default {name}={ast.unparse(default)}"
    if arguments.vararg:
        yield f"{subject} takes more arguments from {len(positional) + 1}"
    if arguments.kwarg:
        yield f"{subject} takes any keyword"


def keys(prefix: str, schema: dict[str, Any], definitions: dict[str, Any]) -> Iterator[str]:
    """
    Yield the facts about the keys of a JSON Schema: their paths, defaults and accepted values.

    ``prefix`` is the text before each key's name, and ends in a separator: a space or a colon.
    """
    subject = prefix[:-1]
    if "$ref" in schema:
        yield from keys(prefix, definitions[schema["$ref"].split("/")[-1]], definitions)
    for choice in schema.get("anyOf", ()):
        yield from keys(prefix, choice, definitions)
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{subject} accepts {json.dumps(value)}"
    for keyword, placeholder in (("items", "N"), ("additionalProperties", "NAME")):
        if isinstance(schema.get(keyword), dict):
            yield from keys(f"{prefix}{placeholder}:", schema[keyword], definitions)
    if "properties" in schema:
        yield _needs_fact(subject, schema.get("required", ()))
    for name, field in schema.get("properties", {}).items():
        yield f"{prefix}{name}"
        default = field.get("default")
        if not isinstance(default, dict | None):
            yield f"{prefix}{name} default {json.dumps(default)}"
        yield from keys(f"{prefix}{name}:", field, definitions)


def command(subject: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yield the facts about a command line and its subcommands: flags, arguments, choices and defaults."""
    actions = parser._actions
    positional = [action for action in actions if not action.option_strings]
    required = [
        action
        for action in actions
        if action.required and action.nargs not in (argparse.REMAINDER, argparse.PARSER)
    ]
    yield _needs_fact(subject, (action.dest for action in required))
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from command(f"{subject} {name}", subparser)
            continue
        flags = [f"flag {flag}{'' if action.nargs == 0 else ' VALUE'}" for flag in action.option_strings]
        for name in flags or [f"argument {positional.index(action) + 1}"]:
            yield f"{subject} {name}"
            yield from (f"{subject} {name} accepts {choice}" for choice in action.choices or ())
            # A folder's default depends on the user's environment.
            if action.type is not Path and action.default not in (None, False, [], argparse.SUPPRESS):
                yield f"{subject} {name} default {action.default}"


def shipped(root: Path) -> Iterator[str]:
    """Yield the names of the plugins, SLS files, extras and programs that the pack ships."""
    for folder, kind in _PLUGIN_KINDS.items():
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
        names = re.findall(r'^@task\("([^"]+)"', file.read_text(), re.MULTILINE)
        yield from (f"task {name}" for name in names)


def returns() -> Iterator[str]:
    """Yield the facts about a runner's return: its keys, their types and the exit code of each status."""
    for status in results.EXIT_CODES:
        report = results.Report(status, "", {}, [])
        returned = results.runner_return({}, lambda report=report: report)  # type: ignore[misc]
        yield f"return status {status} exits {returned['retcode']}"
        yield from (f"return key {key} is a {type(value).__name__}" for key, value in returned.items())


def facts() -> set[str]:
    """Return every fact that can be read from the code, without running an estate."""
    lines = {*shipped(reference.ROOT), *returns(), *command("command estate-lab", cli._parser())}
    lines.update(state_ids(reference.ROOT), gateway_tasks(reference.ROOT))
    for folder, kind in _FUNCTION_KINDS.items():
        for name, function in reference.functions(folder):
            lines.update(signature(f"{kind} {name}", function))
    for prefix, model in (("pillar ", reference.Pillar), ("ext_pillar nodegrid ", Source)):
        schema = model.model_json_schema()
        lines.update(keys(prefix, schema, schema["$defs"]))
    return lines


def recorded() -> set[str]:
    """Return the lines of the snapshot."""
    return set(SNAPSHOT.read_text().splitlines())


def recorded_static() -> set[str]:
    """Return the snapshot without the lines that only a running estate can confirm."""
    return {line for line in recorded() if not line.startswith(observed_surface.PREFIXES)}


def broken(promised: set[str], current: set[str]) -> list[str]:
    """
    Return the promised facts that are no longer true.

    A "needs only" fact remains true if fewer names are required than it lists.
    """
    partitioned = (line.partition(_NEEDS_SEPARATOR) for line in current)
    required_names = {subject: set(names.split()) - {"-"} for subject, _, names in partitioned if names}

    def requires_no_more(line: str) -> bool:
        subject, _, names = line.partition(_NEEDS_SEPARATOR)
        return bool(names) and subject in required_names and required_names[subject] <= set(names.split())

    return sorted(line for line in promised - current if not requires_no_more(line))


def record(current: set[str]) -> None:
    """Add the current facts to the snapshot, keeping every line that it has."""
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | current)))


if __name__ == "__main__":
    record(facts())
