"""
The demo of the whole estate: plan and apply it, then an edit, drift after its plan, and a revert.

Each command is checked against the state of the stand-ins, not against its own output.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from pathlib import Path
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
_SERVICES = "/settings/services"
_TELNET = "enable_telnet_service_to_nodegrid"
_ACCOUNT = "/settings/local_accounts/contractor"
_EDITED_DEVICE = "con-2"
_DESCRIPTION = "For the web shop"
_DRIFTED_DEVICE = "con-3"
_LOCATION_BY_HAND = "under a desk"
_PILLAR_EDITS: dict[str, dict[str, Any]] = {
    _EDITED_DEVICE: {
        "nodegrid": {
            "settings": {
                _ACCOUNT: {"password": "only-in-the-lab", "user_group": "admin"},
                _SERVICES: {_TELNET: True},
            }
        }
    },
    "rancher": {"rancher": {"clusters": {"workers": {"description": _DESCRIPTION}}}},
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
    lab: Lab,
    print_line: PrintLine,
    title: str,
    command: str,
    expected_status: int,
    should_change: set[str],
    *,
    summary_only: bool = False,
) -> str:
    """Run a command, check that it changed exactly what is in ``should_change``, and return its output."""
    before = _take_fingerprints(lab)
    aws_writes_before = lab.infralib.aws.writes
    output = run_and_show(lab.site, print_line, title, command, expected_status, summary_only=summary_only)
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


def build_estate(lab: Lab, print_line: PrintLine, plan_command: str) -> None:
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
        _run_step(lab, print_line, title, apply_command, 0, all_targets, summary_only=True)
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


def _edit_pillar(lab: Lab, print_line: PrintLine) -> dict[Path, str]:
    """Make the edits in ``_PILLAR_EDITS``, show each as a diff, and return the files' earlier text."""
    print_line(
        "\n# Edit pillar: a console server gets an admin account and telnet, and the cluster a description"
    )
    earlier_texts = {}
    for name, edit in _PILLAR_EDITS.items():
        file = lab.site.pillar / f"{name}.sls"
        earlier_texts[file] = file.read_text()
        old_lines = earlier_texts[file].splitlines()
        lab.site.merge_pillar(name, edit)
        new_lines = file.read_text().splitlines()
        label = f"pillar/{file.name}"
        print_line("\n".join(difflib.unified_diff(old_lines, new_lines, label, label, n=1, lineterm="")))
    return earlier_texts


def _require_planned(lab: Lab, expected_actions: Mapping[str, str]) -> None:
    """Raise EstateError unless the saved plan has exactly these actions, by the last part of each address."""
    results = json.loads((lab.site.root / SAVED).read_text())["results"]
    actions = {
        change["address"].split(":", 3)[3]: change["action"]
        for row in results.values()
        for change in row["resource_changes"]
    }
    if actions != expected_actions:
        raise EstateError(f"The plan should hold {dict(expected_actions)}, but holds {actions}.")


def _find_edits(lab: Lab) -> dict[str, bool]:
    """Return, for each part of the edit, whether the stand-ins have it."""
    device = lab.devices[_EDITED_DEVICE]
    return {
        "the account": _ACCOUNT in dict(device.tree.walk("/settings")),
        "telnet": device.settings[_SERVICES][_TELNET] == "yes",
        "the description": _DESCRIPTION in str(lab.rancher.rancher.clusters["workers"]),
    }


def _apply_despite_drift(lab: Lab, print_line: PrintLine) -> None:
    """Change a field by hand after the plan, and check that the apply names it and leaves it alone."""
    print_line(
        f"\n# After that plan was reviewed, somebody changes the location of {_DRIFTED_DEVICE} by hand"
    )
    lab.devices[_DRIFTED_DEVICE].settings[_PREFERENCES]["address_location"] = _LOCATION_BY_HAND
    title = "The apply does what was reviewed. It leaves the other change alone, and so fails on that device"
    output = _run_step(lab, print_line, title, APPLY_COMMAND, 1, {_EDITED_DEVICE, "Rancher"})
    location = lab.devices[_DRIFTED_DEVICE].settings[_PREFERENCES]["address_location"]
    _require_all(
        {
            **{f"{name} is there": is_there for name, is_there in _find_edits(lab).items()},
            f"{_DRIFTED_DEVICE} was left alone": location == _LOCATION_BY_HAND,
            "the apply names the drift": _LOCATION_BY_HAND in output,
        }
    )


def _revert(lab: Lab, print_line: PrintLine, earlier_texts: Mapping[Path, str]) -> None:
    """Put the pillar files back, and check that a saved plan undoes the edit and repairs the drift."""
    print_line("\n# That edit was a mistake. Put the pillar files back, as git revert would")
    for file, text in earlier_texts.items():
        file.write_text(text)
    _run_step(lab, print_line, "The plan shows what left pillar, and the drift", PLAN_COMMAND, 3, set())
    _require_planned(
        lab, {_ACCOUNT: "delete", _SERVICES: "update", "workers": "update", _PREFERENCES: "update"}
    )
    changed_names = {_EDITED_DEVICE, _DRIFTED_DEVICE, "Rancher"}
    _run_step(lab, print_line, "Only a saved plan removes anything", APPLY_COMMAND, 0, changed_names)
    _require_all({f"{name} is gone": not is_there for name, is_there in _find_edits(lab).items()})


def run_demo(lab: Lab, print_line: PrintLine, first_plan: str = FIRST_PLAN_COMMAND) -> None:
    """Run the demo on a lab where nothing is applied yet. ``first_plan`` is its first command."""
    print_line("\n# The order of work, in the master's pillar")
    print_line((lab.site.pillar / "estate.sls").read_text().removeprefix("#!yaml\n").rstrip())
    build_estate(lab, print_line, first_plan)

    earlier_texts = _edit_pillar(lab, print_line)
    _run_step(lab, print_line, "The plan shows only that edit", PLAN_COMMAND, 3, set())
    _require_planned(lab, {_ACCOUNT: "create", _SERVICES: "update", "workers": "update"})
    _apply_despite_drift(lab, print_line)

    _revert(lab, print_line, earlier_texts)
    _run_step(lab, print_line, "Nothing is left to do", "salt-run estate.plan", 0, set())
    if not lab.deployd:
        print_line(
            "\nLeft out, because their hosts need root: deployd and k8s_bringup."
            "\nTo include them, run as root: estate-lab demo --full"
        )
