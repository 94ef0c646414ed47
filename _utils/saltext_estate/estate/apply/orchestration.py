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
from saltext_estate.core.runtime import forks
from saltext_estate.estate.rows import Row, rows_from_results
from saltext_estate.estate.scope import Scope

log = logging.getLogger(__name__)


def orchestrate_stages(
    opts: Mapping[str, Any], scope: Scope, approved_waves: Mapping[str, list[str]], plan_path: Path | None
) -> list[Row]:
    """Apply each stage once those before it have succeeded, and return the rows of all stages."""
    states_by_stage = _run_high_data(opts, _build_high_data(scope, approved_waves, plan_path))
    return _collect_rows(scope, states_by_stage)


def _build_high_data(
    scope: Scope, approved_waves: Mapping[str, list[str]], plan_path: Path | None
) -> dict[str, Any]:
    """Return the orchestration in the form that Salt's state engine takes."""
    high_data = {}
    for order, (name, driver) in enumerate(scope.drivers.items(), 1):
        runner_arguments = {
            "stage": name,
            "plan": str(plan_path) if plan_path else None,
            "approve": [f"{name}/{wave}" for wave in approved_waves.get(name, ())] or None,
            "part_of": os.getpid(),
        }
        state_arguments = {
            "name": "estate.stage",
            "kwarg": runner_arguments,
            "parallel": True,
            "order": order,
            "require": [{"salt": f"stage {earlier}"} for earlier in driver.stage.after],
        }
        declaration = ["runner", *({key: value} for key, value in state_arguments.items())]
        high_data[f"stage {name}"] = {"salt": declaration, "__sls__": "estate.apply", "__env__": "base"}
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


def _collect_rows(scope: Scope, states_by_stage: Mapping[str, Any]) -> list[Row]:
    """Return each stage's rows. A stage that returned none gets a row for each host that says why."""
    rows = []
    for name, driver in scope.drivers.items():
        state = states_by_stage.get(name, {})
        report = state.get("changes", {}).get("return")
        unfinished_stages = [
            earlier for earlier in driver.stage.after if not states_by_stage.get(earlier, {}).get("result")
        ]
        if unfinished_stages:
            log.debug("Stage %s did not run, since %s did not succeed", name, unfinished_stages)
            rows += driver.all("waiting", f"The stage {name} comes after {format_names(unfinished_stages)}.")
        elif not isinstance(report, dict):
            rows += driver.all("failed", _describe_abort(name, str(report or state.get("comment"))))
        elif report["status"] == "failed" and not report["results"]:
            rows += driver.all("failed", report["summary"])
        else:
            rows += rows_from_results(report["results"])
    return rows
