"""The work behind the execution functions and states."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Outcome, build_outcome
from saltext_estate.core.plan import edits

from .cluster import Cluster
from .lifecycle import absent, present

_CLONES = 4  # at once
_MINION_KEY = "/etc/salt/pki/minion/minion.pub"
_PEM = r"-----BEGIN (RSA )?PUBLIC KEY-----[A-Za-z0-9+/=\s]+-----END (RSA )?PUBLIC KEY-----\s*"


def checked(cluster: Cluster) -> Outcome:
    seen = format_count(len(cluster.inventory.entries), "guest")
    return build_outcome(f"The pillar is valid, and the token sees {seen} at {cluster.config.url}.")


def ensure(cluster: Cluster, name: str, state: str, test: bool) -> Outcome:
    step = present.ensure if state == "present" else absent.ensure
    return edits.converge(lambda made: step(cluster, name, made), test)


def converge(cluster: Cluster, wanted: Sequence[str] | None, test: bool) -> dict[str, Any]:
    """One VM at a time and over one connection, while the clones of the next ones already run."""
    declared = cluster.config.vms
    chosen = [name for name in dict.fromkeys(declared if wanted is None else wanted) if name in declared]
    chosen.sort(key=lambda name: declared[name].ensure != "absent")  # deletions free ids and space
    results, begun = {}, 0
    try:
        if chosen:
            checked(cluster)
    except EstateError as err:
        return {"result": False, "vms": {name: _failure(err) for name in chosen}}
    for index, name in enumerate(chosen):
        for ahead in () if test else chosen[begun : index + _CLONES]:
            if declared[ahead].ensure == "present":
                with suppress(EstateError, OSError):  # its own turn meets the error again, and reports it
                    present.begin(cluster, ahead)
        begun = index + _CLONES
        try:
            done = ensure(cluster, name, declared[name].ensure, test)
            comment = " ".join([done["comment"], *done["warnings"]])
            results[name] = {"result": True, **done, "comment": comment}
        except EstateError as err:
            results[name] = _failure(err)
    return {"result": all(one["result"] for one in results.values()), "vms": results}


def _failure(err: EstateError) -> dict[str, Any]:
    return {"result": False, "changes": err.changes, "comment": str(err)}


def list_vms(cluster: Cluster) -> list[dict[str, Any]]:
    inventory, rows = cluster.inventory, []
    inventory.complete()
    for vmid, entry in sorted(inventory.entries.items()):
        if entry["type"] == "qemu":
            known = entry.get("name") in cluster.config.vms
            machine = inventory.read(vmid) if known else None
            rows.append(
                {key: entry.get(key) for key in ("name", "node", "status")}
                | {"vmid": vmid, "template": bool(entry.get("template"))}
                | {"managed": bool(machine and machine.mark.get("name") == entry["name"])}
            )
    return rows


def minion_key(cluster: Cluster, name: str) -> dict[str, Any]:
    try:
        if not (machine := cluster.find(name).ours):
            raise EstateError(f"There is no VM {name} that this pack made.")
        answer = cluster.client.call("GET", f"{machine.path}/agent/file-read", {"file": _MINION_KEY})
        if not re.fullmatch(_PEM, key := answer.get("content") or ""):
            raise EstateError(f"{_MINION_KEY} in {name} ({machine}) is not a public key.")
    except EstateError as err:
        return {"key": None, "comment": str(err)}
    return {"key": key, "comment": f"Read from {machine} by its guest agent."}
