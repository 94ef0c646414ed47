"""Converges the stages in order: an orchestration, in which each stage is a call of ``estate.stage``."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import salt.state
import salt.utils.jid

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output import output_files, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import forks
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.core.waves import claims
from saltext_estate.estate import rows, scope
from saltext_estate.estate.drivers.base import Driver
from saltext_estate.estate.plan import plan_file
from saltext_estate.estate.plan.runner import plan_stages

log = logging.getLogger(__name__)

_TURN = 86400  # seconds for which a stage waits for hosts that another has


def _approved(found: scope.Scope, approve: Any) -> dict[str, list[str]]:
    """The waves, by stage."""
    gates = [f"{name}/{wave}" for name, driver in found.drivers.items() for wave in driver.gates]
    waves: dict[str, list[str]] = {}
    for given in validation.parse_argument("approve", validation.parse_names, approve):
        if given not in gates:
            hint = did_you_mean(given, gates) or " For an Infralib plan, use infralib.approve."
            raise InputError(f"approve: {given} is not the STAGE/WAVE of a gate.{hint}")
        name, _, wave = given.partition("/")
        waves.setdefault(name, []).append(wave)
    return waves


def _saved(plan: Any) -> plan_file.Saved | None:
    if plan is None:
        return None
    return plan_file.read(validation.parse_argument("plan", output_files.parse_path, plan))


def apply(opts: Mapping[str, Any], stages: Any, plan: Any, approve: Any, test: Any) -> Report:
    dry, fixed = validation.parse_argument("test", validation.parse_flag, test), _saved(plan)
    if fixed and stages is not None:
        raise InputError("stages: a saved plan brings its own. Give them to estate.plan.")

    def work(found: scope.Scope) -> Report:
        approved = _approved(found, approve)
        if fixed:
            plan_file.check(fixed, found.census)
        if dry:
            return plan_stages(found)
        names = [f"the stage {name}" for name in found.drivers]
        with claims.claim(Path(opts["cachedir"], "estate", "claims"), names, "estate.apply"):
            states = _orchestrate(opts, _orchestration(found, approved, fixed))
        return rows.build_report([*found.warnings, *_rows(found, states)], dry=False)

    wanted = (fixed.stages or None) if fixed else stages
    return progress.run_with_end_event(
        opts, "plan" if dry else "apply", lambda: scope.run_in_scope(opts, wanted, work)
    )


def _orchestration(
    found: scope.Scope, approved: Mapping[str, list[str]], fixed: plan_file.Saved | None
) -> dict[str, Any]:
    high = {}
    for order, (name, driver) in enumerate(found.drivers.items(), 1):
        arguments = {
            "stage": name,
            "plan": str(fixed.path) if fixed else None,
            "approve": [f"{name}/{wave}" for wave in approved.get(name, ())] or None,
            "part_of": os.getpid(),
        }
        state = {
            "name": "estate.stage",
            "kwarg": arguments,
            "parallel": True,
            "order": order,
            "require": [{"salt": f"stage {other}"} for other in driver.stage.after],
        }
        declaration = ["runner", *({key: value} for key, value in state.items())]
        high[f"stage {name}"] = {"salt": declaration, "__sls__": "estate.apply", "__env__": "base"}
    return high


def _orchestrate(opts: Mapping[str, Any], high: dict[str, Any]) -> dict[str, Any]:
    """By the state engine, as ``state.orchestrate_high`` does. That would also print its result."""
    own, jid = (
        {**opts, "file_client": "local", "failhard": False, "test": False},
        salt.utils.jid.gen_jid(opts),
    )
    try:
        with forks.forward_stop_signals():
            # The stages render their own pillar. Given an empty one, Salt would render the master's.
            states = salt.state.State(own, jid=jid, initial_pillar={"unused": True}).call_high(high)
    finally:  # where parallel states leave their returns
        shutil.rmtree(Path(opts["cachedir"], jid), ignore_errors=True)
    if not isinstance(states, dict):
        raise EstateError(f"Salt did not run the orchestration: {' '.join(map(str, states))}")
    return {tag.split("_|-")[1].removeprefix("stage "): state for tag, state in states.items()}


def _broke_off(name: str, said: str) -> str:
    """Salt's own state raises if the master is away as the stage ends, and the stage's result is lost."""
    log.error("The stage %s broke off: %s", name, said)
    cause = said.strip().rpartition("\n")[2]
    return f"The stage {name} broke off, and may have changed something. Run it again. Salt said: {cause}"


def _rows(found: scope.Scope, states: Mapping[str, Any]) -> list[rows.Row]:
    every = []
    for name, driver in found.drivers.items():
        state = states.get(name, {})
        answer = state.get("changes", {}).get("return")
        if unmet := [other for other in driver.stage.after if not states.get(other, {}).get("result")]:
            every += driver.all("waiting", f"The stage {name} comes after {format_names(unmet)}.")
        elif not isinstance(answer, dict):
            every += driver.all("failed", _broke_off(name, str(answer or state.get("comment"))))
        elif answer["status"] == "failed" and not answer["results"]:
            every += driver.all("failed", answer["summary"])
        else:
            every += rows.rows_from_results(answer["results"])
    return every


def stage(opts: Mapping[str, Any], name: Any, plan: Any, approve: Any, test: Any, part_of: Any) -> Report:
    """Pillar is read again, since an earlier stage may have brought new minions."""
    if part_of is not None:
        forks.exit_with_parent(validation.parse_argument("part_of", int, part_of))
    dry, fixed = validation.parse_argument("test", validation.parse_flag, test), _saved(plan)

    def work(found: scope.Scope) -> Report:
        (driver,) = found.drivers.values()
        approved = _approved(found, approve).get(driver.stage.name, [])
        if fixed:
            plan_file.check(fixed, found.census)
        return rows.build_report(driver.run(dry=True), dry=True) if dry else _converge(driver, approved)

    return scope.run_in_scope(opts, [validation.parse_argument("stage", validation.parse_text, name)], work)


def _converge(driver: Driver, approved: list[str]) -> Report:
    """Stages that share a host take turns. Their waves would refuse each other."""
    name, turns = driver.stage.name, Path(driver.opts["cachedir"], "estate", "turns")
    with ExitStack() as stack:
        stack.callback(progress.LINE_PREFIX.reset, progress.LINE_PREFIX.set(f"[{name}] "))
        tell = stack.enter_context(progress.progress_reporter(driver.opts, "apply"))
        retry(
            lambda: stack.enter_context(claims.claim(turns, driver.held, f"the stage {name}")),
            claims.AlreadyClaimedError,
            Deadline(_TURN),
            longest_pause=1,
        )
        line = f"{driver.stage.system} on {format_count(len(driver.hosts), 'host')}"
        tell("stage", line, {"stage": name, "status": "started"})
        report = rows.build_report(driver.run(dry=False, approved=approved), dry=False)
        tell("stage", f"{report.status}: {report.summary}", {"stage": name, "status": report.status})
        return report
