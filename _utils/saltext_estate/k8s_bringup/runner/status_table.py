"""Turn the controller's ``k8s_bringup.status`` into the table of ``salt-run k8s_bringup.status``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline

from .bringup import load_settings


def build_report(opts: Mapping[str, Any], controller: Any, pillar_id: Any) -> Report:
    """Ask the controllers, and return a row for each node, certificate, and faulty pod or object."""
    controller_ids = load_settings(opts, controller, pillar_id).controller_ids
    replies = salt_jobs.JobClient(opts).run(controller_ids, "k8s_bringup.status", Deadline(180))
    controller_id = max(
        controller_ids, key=lambda host: (bool(replies[host].data.get("nodes")), bool(replies[host].data))
    )
    health = replies[controller_id].data
    if not health:
        errors = [f"{host}: {reply.error}" for host, reply in replies.items()]
        return Report("failed", "\n".join(errors), {}, list(controller_ids))
    rows = {}
    for name, node in health["nodes"].items():
        detail = node["reason"] or f"{node['role']}, {node['address']}, {node['version']}"
        rows[f"node {name}"] = _row(node["ready"], "Ready" if node["ready"] else "not Ready", detail)
    for name, reason in health["pods_not_ready"].items():
        rows[f"pod {name}"] = _row(False, "not Ready", reason)
    for name, state in health["objects"].items():
        rows[name] = _row(False, state, "")
    for host in controller_ids:
        prefix = f"{host} " if len(controller_ids) > 1 else ""
        own_health, error = replies[host]
        if not own_health:
            rows[f"controller {host}"] = _row(False, "unknown", error)
        for problem in own_health["snapshot_problems"] if own_health else ():
            rows[f"{prefix}snapshots"] = _row(False, "overdue", problem)
        for path, expiry in own_health["certificates"].items() if own_health else ():
            rows[prefix + path] = _certificate_row(expiry)
    ready_count = sum(node["ready"] for node in health["nodes"].values())
    unready_pods = format_count(len(health["pods_not_ready"]), "pod")
    summary = f"{ready_count} of {format_count(len(health['nodes']), 'node')} Ready; {unready_pods} not Ready"
    if health["objects"]:
        summary += f"; {format_count(len(health['objects']), 'object')} missing or failed"
    failed = [name for name, row in rows.items() if not row["result"]]
    if health["problems"] and not (health["nodes"] and failed):  # the rows do not show the problem
        summary = health["problems"][0]
        failed = [controller_id, *failed]
    return Report("ok" if health["result"] and not failed else "failed", summary, rows, failed)


def _certificate_row(expiry: Mapping[str, Any]) -> dict[str, Any]:
    status = "expired" if expiry["days_left"] < 0 else "expiring" if expiry["expiring"] else "valid"
    detail = f"until {expiry['expires']}, {format_count(expiry['days_left'], 'day')}"
    return _row(not expiry["expiring"], status, detail)


def _row(result: bool, status: str, detail: str) -> dict[str, Any]:
    return {"result": result, "status": status, "detail": detail}
