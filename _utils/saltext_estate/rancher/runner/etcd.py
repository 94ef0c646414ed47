"""``salt-run rancher.snapshot`` and ``rancher.restore``: one job on the manager, with the cluster claimed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waves import claims
from saltext_estate.rancher.pillar import KEY

from .manager_client import ManagerClient
from .provision import build_rows, find_manager
from .steps import format_claim, format_row_id


def snapshot(opts: Mapping[str, Any], cluster: Any, manager: Any, test: Any) -> Report:
    """Run ``rancher.snapshot`` with its arguments as Salt parsed them."""
    name = validation.parse_argument("cluster", validation.parse_text, cluster)
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    return _run(opts, manager, "snapshot", name, dry_run, "taking a snapshot of etcd")


def restore(
    opts: Mapping[str, Any], cluster: Any, snapshot_name: Any, manager: Any, confirm: Any, test: Any
) -> Report:
    """Run ``rancher.restore`` with its arguments as Salt parsed them."""
    name = validation.parse_argument("cluster", validation.parse_text, cluster)
    snapshot_name = validation.parse_argument("snapshot", validation.parse_text, snapshot_name)
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    if not dry_run and (confirm is None or str(confirm) != name):
        raise InputError(
            f"confirm: a restore stops {name}, and loses what has changed in it since the snapshot. "
            f"Check it with test=True, and then give confirm={name}."
        )
    return _run(opts, manager, "restore", name, dry_run, f"restoring {snapshot_name}", snapshot=snapshot_name)


def _run(
    opts: Mapping[str, Any], manager: Any, handler: str, name: str, dry_run: bool, line: str, **arguments: str
) -> Report:
    runner = f"rancher.{handler}"
    client = ManagerClient(salt_jobs.JobClient(opts), find_manager(opts, manager))
    settings = client.run_handler("timeouts")
    if not settings["result"]:
        raise InputError(f"{client.minion}: {settings['comment']}")
    seconds = settings["timeouts"]["active"] * 2 + settings["timeouts"]["api"] * 6
    claimed = [] if dry_run else [format_claim(client.minion, name)]
    with (
        progress.progress_reporter(opts, runner) as emit,
        claims.claim(Path(opts["cachedir"], "estate", "claims"), claimed, runner),
    ):
        if not dry_run:
            emit("stage", f"{name}: {line}", {"cluster": name})
        change_log.append(change_log.UNCONFIRMED, {name: [change_log.LoggedChange(f"{KEY}:{name}")]})
        result = Result.from_wire(
            client.run_handler(handler, seconds, cluster=name, test=dry_run, **arguments)
        )
        change_log.append_results({name: result})
    rows = build_rows({format_row_id(name): result}, dry_run)
    if not result.ok:
        return Report("failed", f"the {handler} of {name} failed", rows, list(rows))
    summary = f"the {handler} of {name} {'can be made' if dry_run else 'is finished'}"
    return Report("changes" if dry_run else "ok", summary, rows, [])
