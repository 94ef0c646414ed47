"""The controller's status as the master's table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core import jobs
from ..core.findings import count
from ..core.results import Report
from ..core.waiting import Deadline
from .runner import settings_of


def status(opts: Mapping[str, Any], controller: Any, pillar_id: Any) -> Report:
    own = settings_of(opts, controller, pillar_id).controller
    data, error = jobs.Jobs(opts).run([own], "k8s_bringup.status", Deadline(180))[own]
    if not data:
        return Report("failed", f"{own}: {error}", {}, [own])
    rows = {}
    for name, node in data["nodes"].items():
        detail = node["reason"] or f"{node['role']}, {node['address']}, {node['version']}"
        rows[f"node {name}"] = _row(node["ready"], "Ready" if node["ready"] else "not Ready", detail)
    rows |= {f"pod {name}": _row(False, "not Ready", why) for name, why in data["pods_not_ready"].items()}
    rows |= {name: _row(False, state, "") for name, state in data["objects"].items()}
    for path, one in data["certificates"].items():
        word = "expired" if one["days_left"] < 0 else "expiring" if one["expiring"] else "valid"
        rows[path] = _row(
            not one["expiring"], word, f"until {one['expires']}, {count(one['days_left'], 'day')}"
        )
    ready = sum(node["ready"] for node in data["nodes"].values())
    unready = count(len(data["pods_not_ready"]), "pod")
    summary = f"{ready} of {count(len(data['nodes']), 'node')} Ready; {unready} not Ready"
    if data["objects"]:
        summary += f"; {count(len(data['objects']), 'object')} missing or failed"
    failed = [name for name, row in rows.items() if not row["result"]]
    if data["problems"] and not (data["nodes"] and failed):
        summary, failed = data["problems"][0], [own, *failed]
    return Report("ok" if data["result"] else "failed", summary, rows, failed)


def _row(result: bool, status: str, detail: str) -> dict[str, Any]:
    return {"result": result, "status": status, "detail": detail}
