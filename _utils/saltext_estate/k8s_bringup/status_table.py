"""The controller's status as the master's table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline

from .runner import load_settings


def build_report(opts: Mapping[str, Any], controller: Any, pillar_id: Any) -> Report:
    own = load_settings(opts, controller, pillar_id).controller
    data, error = salt_jobs.JobClient(opts).run([own], "k8s_bringup.status", Deadline(180))[own]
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
            not one["expiring"], word, f"until {one['expires']}, {format_count(one['days_left'], 'day')}"
        )
    ready = sum(node["ready"] for node in data["nodes"].values())
    unready = format_count(len(data["pods_not_ready"]), "pod")
    summary = f"{ready} of {format_count(len(data['nodes']), 'node')} Ready; {unready} not Ready"
    if data["objects"]:
        summary += f"; {format_count(len(data['objects']), 'object')} missing or failed"
    failed = [name for name, row in rows.items() if not row["result"]]
    if data["problems"] and not (data["nodes"] and failed):
        summary, failed = data["problems"][0], [own, *failed]
    return Report("ok" if data["result"] else "failed", summary, rows, failed)


def _row(result: bool, status: str, detail: str) -> dict[str, Any]:
    return {"result": result, "status": status, "detail": detail}
