"""Runs the stages as a Salt orchestration, with one parallel call of ``estate.stage`` for each."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.state
import salt.utils.jid

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.runtime import forks
from saltext_estate.estate.rows import Row, rows_from_results

from .request import ApplyRequest

log = logging.getLogger(__name__)


def orchestrate_stages(request: ApplyRequest, stages: list[Stage], arguments: Mapping[str, Any]) -> list[Row]:
    """Call ``estate.stage`` with ``arguments`` for each stage, once those before it have succeeded."""
    if not stages:
        return []
    return _collect_rows(stages, _run_high_data(request.opts, _build_high_data(request, stages, arguments)))


def _build_high_data(
    request: ApplyRequest, stages: list[Stage], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the orchestration in the form that Salt's state engine takes."""
    high_data = {}
    for order, stage in enumerate(stages, 1):
        runner_arguments = {
            **arguments,
            "stage": stage.name,
            "approve": [f"{stage.name}/{wave}" for wave in request.approved_waves(stage.name)] or None,
            "part_of": os.getpid(),
        }
        state_arguments = {
            "name": "estate.stage",
            "kwarg": runner_arguments,
            "parallel": True,
            "order": order,
            "require": [{"salt": f"stage {earlier}"} for earlier in stage.after],
        }
        declaration = ["runner", *({key: value} for key, value in state_arguments.items())]
        high_data[f"stage {stage.name}"] = {"salt": declaration, "__sls__": "estate.apply", "__env__": "base"}
    return high_data


def _run_high_data(opts: Mapping[str, Any], high_data: dict[str, Any]) -> dict[str, Any]:
    """
    Run the orchestration, and return each stage's state result by stage name.

    This calls the state engine itself, because ``state.orchestrate_high`` would also print the result.
    """
    state_opts = {**opts, "file_client": "local", "failhard": False, "test": False}
    jid = salt.utils.jid.gen_jid(opts)
    log.debug("Orchestrating %s as job %s", list(high_data), jid)
    try:
        with forks.forward_stop_signals():
            # The stages render their own pillar. Given an empty one, Salt would render the master's.
            states = salt.state.State(state_opts, jid=jid, initial_pillar={"unused": True}).call_high(
                high_data
            )
    finally:
        shutil.rmtree(Path(opts["cachedir"], jid), ignore_errors=True)  # parallel states leave returns here
    if not isinstance(states, dict):
        raise EstateError(f"Salt did not run the orchestration: {' '.join(map(str, states))}")
    return {tag.split("_|-")[1].removeprefix("stage "): state for tag, state in states.items()}


def _describe_abort(stage_name: str, salt_message: str) -> str:
    """
    Log why a stage returned no report, and return the message for its rows.

    Salt's own state raises if the master is down when the stage ends, and the stage's result is then lost.
    """
    log.error("Stage %s aborted: %s", stage_name, salt_message)
    cause = salt_message.strip().rpartition("\n")[2]
    return f"Stage {stage_name} aborted and may be partly applied. Run it again. Cause: {cause}"


def _collect_rows(stages: list[Stage], states_by_stage: Mapping[str, Any]) -> list[Row]:
    """Return each stage's rows. A stage that returned none gets a row for each host that says why."""
    rows = []
    for stage in stages:
        state = states_by_stage.get(stage.name, {})
        report = state.get("changes", {}).get("return")
        unfinished_stages = [
            earlier for earlier in stage.after if not states_by_stage.get(earlier, {}).get("result")
        ]
        if unfinished_stages:
            log.debug("Stage %s did not run, since %s did not succeed", stage.name, unfinished_stages)
            comment = f"The stage {stage.name} comes after {format_names(unfinished_stages)}."
            rows += _rows_without_run(stage, "waiting", comment)
        elif not isinstance(report, dict):
            salt_message = str(report or state.get("comment"))
            rows += _rows_without_run(stage, "failed", _describe_abort(stage.name, salt_message))
        elif report["status"] == "failed" and not report["results"]:
            rows += _rows_without_run(stage, "failed", report["summary"])
        else:
            rows += rows_from_results(report["results"])
    return rows


def _rows_without_run(stage: Stage, status: str, comment: str) -> list[Row]:
    """Return the rows of a stage that did not run. A failure gets a row even if the stage has no host."""
    hosts = stage.hosts or ([""] if status == "failed" else [])
    return [Row(stage.system, stage.name, host, status, comment) for host in hosts]
