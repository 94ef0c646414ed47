"""
The demo of the whole estate: plan and apply it, then an edit, and drift that comes after its plan.

Each command is checked against the state of the stand-ins, not against its own output.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from typing import Any

from estate_lab import PrintLine
from saltext_estate.core.errors import EstateError

from .estate import NODES, Lab
from .story import run_and_show

FIRST_SAVED = "first.json"  # the saved plans, in the site's folder
SAVED = "plan.json"
FIRST_PLAN_COMMAND = f"salt-run estate.plan save={FIRST_SAVED}"
PLAN_COMMAND = f"salt-run estate.plan save={SAVED}"
APPLY_COMMAND = f"salt-run estate.apply plan={SAVED}"

_PREFERENCES = "/settings/system_preferences"
_MOVED_DEVICE = "con-2"
_NEW_LOCATION = "rack # 7"
_DRIFTED_DEVICE = "con-3"
_LOCATION_BY_HAND = "under a desk"
_PILLAR_EDITS = {
    _MOVED_DEVICE: {"nodegrid": {"settings": {_PREFERENCES: {"address_location": _NEW_LOCATION}}}},
    "rancher": {"rancher": {"clusters": {"workers": {"description": "For the web shop"}}}},
}


def _take_fingerprints(lab: Lab) -> dict[str, object]:
    """Return a value for each stand-in and host that changes whenever something is written to it."""
    servers = {"Proxmox": lab.rancher.proxmox.server, "Rancher": lab.rancher.rancher.server}
    fingerprints: dict[str, object] = {name: device.generation for name, device in lab.devices.items()}
    fingerprints["AWS"] = lab.infralib.state_checksums()
    for name, server in servers.items():
        fingerprints[name] = sum(request.method != "GET" for request in server.requests)
    if lab.deployd:
        fingerprints |= zip(lab.deployd.hosts, lab.deployd.versions(), strict=True)
    if lab.cluster:
        manifests = lab.cluster.controller.path("/etc/kubernetes/manifests").iterdir()
        fingerprints[lab.cluster.controller.name] = {file.name: file.stat().st_mtime_ns for file in manifests}
    return fingerprints


def _run_step(
    lab: Lab, print_line: PrintLine, title: str, command: str, expected_status: int, should_change: set[str]
) -> str:
    """Run a command, check that it changed exactly what is in ``should_change``, and return its output."""
    before = _take_fingerprints(lab)
    aws_writes_before = lab.infralib.aws.writes
    output = run_and_show(lab.site, print_line, title, command, expected_status)
    changed = {name for name, fingerprint in _take_fingerprints(lab).items() if fingerprint != before[name]}
    if not should_change and lab.infralib.aws.writes != aws_writes_before:  # a plan must not even take a lock
        changed.add("AWS")
    if changed != should_change:
        actual = ", ".join(sorted(changed)) or "nothing"
        expected = ", ".join(sorted(should_change)) or "nothing"
        raise EstateError(f"That command has changed {actual}, but should have changed {expected}.")
    return output


def _require_all(checks: Mapping[str, bool]) -> None:
    """Raise EstateError with the description of each check that failed."""
    failed = [description for description, passed in checks.items() if not passed]
    if failed:
        raise EstateError(f"The lab does not show that {', or that '.join(failed)}.")


def _build_estate(lab: Lab, print_line: PrintLine, plan_command: str) -> None:
    """Plan and apply the whole estate from nothing, and check the result."""
    all_targets = set(_take_fingerprints(lab))
    title = "What would change, from console server to cloud account"
    _run_step(lab, print_line, title, plan_command, 3, set())
    title = "Make it so. Stages that do not depend on each other run side by side"
    apply_command = f"salt-run estate.apply plan={FIRST_SAVED}"
    if lab.deployd:
        gated_hosts = {list(lab.deployd.hosts)[-1]}
        _run_step(lab, print_line, title, apply_command, 4, all_targets - gated_hosts)
        approve_command = f"{apply_command} approve=agents/last"
        _run_step(lab, print_line, "A person opens the gate", approve_command, 0, gated_hosts)
    else:
        _run_step(lab, print_line, title, apply_command, 0, all_targets)
    rancher = lab.rancher.rancher
    _require_all(
        {
            "each Nodegrid has its name": all(
                device.hostname == name for name, device in lab.devices.items()
            ),
            "the site has two replicas": len(lab.infralib.resources("web")) == 2,
            "the VMs have joined Rancher": len(rancher.machines) == len(NODES),
            "the cluster is active": rancher.clusters["workers"]["state"] == "active",
            "the API server answers": not lab.cluster or lab.cluster.serves("kubernetes"),
        }
    )


def _edit_pillar(lab: Lab, print_line: PrintLine) -> None:
    """Make the edits in ``_PILLAR_EDITS``, and show each as a diff."""
    print_line("\n# Edit pillar: a console server has moved, and the cluster gets a description")
    for name, edit in _PILLAR_EDITS.items():
        file = lab.site.pillar / f"{name}.sls"
        old_lines = file.read_text().splitlines()
        lab.site.merge_pillar(name, edit)
        new_lines = file.read_text().splitlines()
        label = f"pillar/{file.name}"
        print_line("\n".join(difflib.unified_diff(old_lines, new_lines, label, label, n=1, lineterm="")))


def _read_planned_values(lab: Lab) -> dict[str, list[Any]]:
    """Return the new values in the saved plan, by ``system:host``."""
    results = json.loads((lab.site.root / SAVED).read_text())["results"]
    return {
        key: [change["new"] for change in row["changes"].values()]
        for key, row in results.items()
        if row["changes"]
    }


def _apply_despite_drift(lab: Lab, print_line: PrintLine) -> None:
    """Change a field by hand after the plan, and check that the apply names it and leaves it alone."""
    print_line(
        f"\n# After that plan was reviewed, somebody changes the location of {_DRIFTED_DEVICE} by hand"
    )
    lab.devices[_DRIFTED_DEVICE].settings[_PREFERENCES]["address_location"] = _LOCATION_BY_HAND
    title = "The apply does what was reviewed. It names the other change, and leaves it alone"
    output = _run_step(lab, print_line, title, APPLY_COMMAND, 1, {_MOVED_DEVICE, "Rancher"})
    locations = {
        name: device.settings[_PREFERENCES]["address_location"] for name, device in lab.devices.items()
    }
    _require_all(
        {
            f"{_MOVED_DEVICE} has moved": locations[_MOVED_DEVICE] == _NEW_LOCATION,
            f"{_DRIFTED_DEVICE} was left alone": locations[_DRIFTED_DEVICE] == _LOCATION_BY_HAND,
            "the apply names the drift": _LOCATION_BY_HAND in output,
        }
    )


def run_demo(lab: Lab, print_line: PrintLine, first_plan: str = FIRST_PLAN_COMMAND) -> None:
    """Run the demo on a lab where nothing is applied yet. ``first_plan`` is its first command."""
    print_line("\n# The order of work, in the master's pillar")
    print_line((lab.site.pillar / "estate.sls").read_text().removeprefix("#!yaml\n").rstrip())
    _build_estate(lab, print_line, first_plan)

    _edit_pillar(lab, print_line)
    _run_step(lab, print_line, "The plan shows only that edit", PLAN_COMMAND, 3, set())
    planned_values = _read_planned_values(lab)
    if planned_values != {
        f"nodegrid:{_MOVED_DEVICE}": [_NEW_LOCATION],
        "rancher:infra": ["For the web shop"],
    }:
        raise EstateError(f"The plan should hold only the edit, but holds {planned_values}.")

    _apply_despite_drift(lab, print_line)

    title = "A new plan shows that drift"
    _run_step(lab, print_line, title, f"{PLAN_COMMAND} target={_DRIFTED_DEVICE}", 3, set())
    _run_step(lab, print_line, "Now it may be repaired", APPLY_COMMAND, 0, {_DRIFTED_DEVICE})
    _run_step(lab, print_line, "Nothing is left to do", "salt-run estate.plan", 0, set())
    if not lab.deployd:
        print_line(
            "\nLeft out, because their hosts need root: deployd and k8s_bringup."
            "\nTo include them, run as root: estate-lab demo --full"
        )
