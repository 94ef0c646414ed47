"""
Reads the part of the public surface that only a running estate shows, from the master's event bus.

``tests/system/estate/full/test_surface.py`` compares it with ``tests/surface.txt``.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

# How the snapshot's lines of this kind begin.
PREFIXES = ("event ", "highstate ", "operation ", "row ")

# The execution functions that take the name of an operation, and the argument that holds it.
_OPERATION_ARGUMENTS = {"deployd.rollout_step": "step", "k8s_bringup.duty": "name", "rancher.duty": "name"}
# A stage asks a provider for the same operations as these functions have.
_FUNCTION_BY_SYSTEM = {function.partition(".")[0]: function for function in _OPERATION_ARGUMENTS}


def facts(event_log: str) -> set[str]:
    """Return the snapshot lines for what the output of ``salt-run state.event`` shows."""
    lines: set[str] = set()
    for line in event_log.split("\n")[:-1]:  # the last line may still be incomplete
        tag, _, body = line.partition("\t")
        data = json.loads(body)
        if tag.startswith("estate/"):
            lines.update(_event_facts(tag, data))
        elif re.fullmatch(r"salt/run/\d+/ret", tag):
            lines.update(_row_facts(data))
        elif re.fullmatch(r"salt/job/\d+/new", tag):
            lines.update(_operation_facts(data))
        elif re.fullmatch(r"salt/job/\d+/ret/.+", tag):
            lines.update(_state_id_facts(data))
    return lines


def _event_facts(tag: str, data: dict[str, Any]) -> Iterator[str]:
    tag = re.sub(r"/[0-9a-f]{8,}$", "/ID", tag)
    yield f"event {tag}"
    payload = data["data"] if data.get("cmd") == "_minion_event" else data
    yield from (f"event {tag} key {key}" for key in payload if not key.startswith("_"))


def _row_facts(data: dict[str, Any]) -> Iterator[str]:
    runner = data["fun"].removeprefix("runner.")
    rows = data["return"].get("results", {}) if isinstance(data["return"], dict) else {}
    for row in rows.values():
        if isinstance(row, dict):
            yield from (f"row {runner} key {key}" for key in row)


def _operation_facts(job: dict[str, Any]) -> Iterator[str]:
    argument_name = _OPERATION_ARGUMENTS.get(job["fun"])
    if argument_name:
        yield f"operation {job['fun']} {job['arg'][-1][argument_name]}"
    elif job["fun"] == "estate.run_provider":
        request = job["arg"][-1]["request"]
        if request["system"] in _FUNCTION_BY_SYSTEM:
            yield f"operation {_FUNCTION_BY_SYSTEM[request['system']]} {request['operation']}"


def _state_id_facts(data: dict[str, Any]) -> Iterator[str]:
    if data["fun"] == "state.apply" and isinstance(data["return"], dict):
        yield from (f"highstate id {state['__id__']}" for state in data["return"].values())
