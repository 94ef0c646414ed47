"""The demo of the whole estate: plan, apply, edit, plan, apply, plan. The stand-ins are the witnesses."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Mapping
from typing import Any

from saltext_estate.core.errors import EstateError

from .estate import NODES, Lab
from .story import run_and_show

PLAN, APPLY, SAVED = "salt-run estate.plan", "salt-run estate.apply", "plan.json"
_PREFERENCES, _MOVED, _RACK = "/settings/system_preferences", "con-2", "rack # 7"
_EDITS = {
    _MOVED: {"nodegrid": {"settings": {_PREFERENCES: {"address_location": _RACK}}}},
    "rancher": {"rancher": {"clusters": {"workers": {"description": "For the web shop"}}}},
}


def _writes(lab: Lab) -> dict[str, object]:
    """By stand-in, something that differs once it has been changed."""
    servers = {"Proxmox": lab.rancher.proxmox.server, "Rancher": lab.rancher.rancher.server}
    seen: dict[str, object] = {name: device.generation for name, device in lab.devices.items()}
    seen["AWS"] = lab.infralib.states()
    seen |= {name: sum(one.method != "GET" for one in server.requests) for name, server in servers.items()}
    if lab.deployd:
        seen |= zip(lab.deployd.hosts, lab.deployd.versions(), strict=True)
    if lab.cluster:
        manifests = lab.cluster.controller.path("/etc/kubernetes/manifests").iterdir()
        seen[lab.cluster.controller.name] = {file.name: file.stat().st_mtime_ns for file in manifests}
    return seen


def _step(
    lab: Lab, say: Callable[[str], None], title: str, command: str, status: int, changes: set[str]
) -> None:
    """Run a command that must change just the stand-ins in ``changes``."""
    before, calls = _writes(lab), lab.infralib.aws.writes
    run_and_show(lab.site, say, title, command, status)
    changed = {name for name, now in _writes(lab).items() if now != before[name]}
    if not changes and lab.infralib.aws.writes != calls:  # a plan does not even take a lock
        changed.add("AWS")
    if changed != changes:
        actual, wanted = (", ".join(sorted(names)) or "nothing" for names in (changed, changes))
        raise EstateError(f"That command has changed {actual}, but should have changed {wanted}.")


def _witness(facts: Mapping[str, bool]) -> None:
    if untrue := [what for what, is_so in facts.items() if not is_so]:
        raise EstateError(f"The lab does not show that {', or that '.join(untrue)}.")


def _build(lab: Lab, say: Callable[[str], None], plan: str) -> None:
    everything = set(_writes(lab))
    _step(lab, say, "What would change, from console server to cloud account", plan, 3, set())
    title = "Make it so. Stages that do not depend on each other run side by side"
    if lab.deployd:
        last = {list(lab.deployd.hosts)[-1]}
        _step(lab, say, title, APPLY, 4, everything - last)
        _step(lab, say, "A person opens the gate", f"{APPLY} approve=agents/last", 0, last)
    else:
        _step(lab, say, title, APPLY, 0, everything)
    rancher = lab.rancher.rancher
    _witness(
        {
            "each Nodegrid has its name": all(one.hostname == name for name, one in lab.devices.items()),
            "the site has two replicas": len(lab.infralib.resources("web")) == 2,
            "the VMs have joined Rancher": len(rancher.machines) == len(NODES),
            "the cluster is active": rancher.clusters["workers"]["state"] == "active",
            "the API server answers": not lab.cluster or lab.cluster.serves("kubernetes"),
        }
    )


def _edit(lab: Lab, say: Callable[[str], None]) -> None:
    say("\n# Edit pillar: a console server has moved, and the cluster gets a description")
    for name, edit in _EDITS.items():
        file = lab.site.pillar / f"{name}.sls"
        before = file.read_text().splitlines()
        lab.site.merge_pillar(name, edit)
        shown = f"pillar/{file.name}"
        lines = difflib.unified_diff(before, file.read_text().splitlines(), shown, shown, n=1, lineterm="")
        say("\n".join(lines))


def _planned(lab: Lab) -> dict[str, list[Any]]:
    """The new values in the saved plan, by system and host."""
    results = json.loads((lab.site.root / SAVED).read_text())["results"]
    return {
        key: [change["new"] for change in row["changes"].values()]
        for key, row in results.items()
        if row["changes"]
    }


def run_demo(lab: Lab, say: Callable[[str], None], first_plan: str = PLAN) -> None:
    say("\n# The order of work, in the master's pillar")
    say((lab.site.pillar / "estate.sls").read_text().removeprefix("#!yaml\n").rstrip())
    _build(lab, say, first_plan)
    _edit(lab, say)
    _step(lab, say, "The plan shows only that edit", f"{PLAN} save={SAVED}", 3, set())
    expected = {f"nodegrid:{_MOVED}": [_RACK], "rancher:infra": ["For the web shop"]}
    if (planned := _planned(lab)) != expected:
        raise EstateError(f"The plan should hold only the edit, but holds {planned}.")
    _step(lab, say, "Apply the plan that was reviewed", f"{APPLY} plan={SAVED}", 0, {_MOVED, "Rancher"})
    _witness({f"{_MOVED} has moved": lab.devices[_MOVED].settings[_PREFERENCES]["address_location"] == _RACK})
    _step(lab, say, "Nothing is left to do", PLAN, 0, set())
    if not lab.deployd:
        say(
            "\nLeft out, because their hosts need root: deployd and k8s_bringup."
            "\nTo include them, run as root: estate-lab demo --full"
        )
