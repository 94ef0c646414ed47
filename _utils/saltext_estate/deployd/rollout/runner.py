"""The master's part in a rollout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import pillar_loader, rpc, salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.sealing import seal
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey
from saltext_estate.deployd.config import Rollout

from .upgrade import PURPOSE

KEY = "deployd:rollout"
_MINT_TIMEOUT = 60


def run_rollout(opts: Mapping[str, Any], pillar_id: str | None, approve: Any, test: Any) -> Report:
    owner = str(pillar_id or opts["id"])
    settings = pillar_loader.load_runner_settings(opts, owner, KEY, Rollout)
    if settings is None:
        raise InputError(f"The pillar of {owner} has no {KEY}. Give it one in top.sls, or pass pillar_id=.")
    hosts = settings.assign_hosts(salt_jobs.expand_target(opts, "*", "glob"), KEY)
    if settings.mint_command and pillar_id and any(owner in wave for wave in hosts.values()):
        raise InputError(
            f"pillar_id: {owner} is in a wave, and a managed host's pillar may not name a command."
        )
    work = Upgrade(salt_jobs.JobClient(opts), settings)
    return wave_run.run_waves(
        opts, "deployd.rollout", owner, settings, hosts, work, approve=approve, test=test
    )


def mint_grant(command: Sequence[str], host: str) -> str:
    """Nothing that the command prints is quoted, since any of it may be the grant."""
    if host.startswith("-"):
        raise EstateError(f"The id {host} would be an option to {KEY}:mint_command.")
    placed = any("{host}" in word for word in command)
    argv = [word.replace("{host}", host) for word in command] if placed else [*command, host]
    done = commands.run(argv, _MINT_TIMEOUT, check=False)
    words = done.stdout.split()
    if done.status or len(words) != 1 or not secrets.is_token(words[0]):
        what = f"exited {done.status}" if done.status else "did not print just one grant"
        raise EstateError(f"{KEY}:mint_command {what}. Run it by hand to see why. Nothing was changed.")
    return words[0]


class Upgrade:
    def __init__(self, runner: salt_jobs.JobClient, settings: Rollout) -> None:
        self._jobs, self._settings = runner, settings
        self._goals: dict[str, str] = {}

    def _ask(self, hosts: list[str], step: str, deadline: Deadline, **given: Any) -> dict[str, Response]:
        return rpc.call_minions(
            self._jobs, hosts, "deployd.rollout_step", deadline, step=step, wait=deadline.seconds, given=given
        )

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        found = {}
        for host, data in self._ask(hosts, "survey", deadline).items():
            self._goals[host] = data.get("goal", "")
            error = "" if data.get("result") else data.get("comment") or "The survey failed."
            if not error and data.get("needs_grant") and not self._settings.mint_command:
                error = (
                    f"pillar {KEY}:mint_command: needed, as this host has no token and no bootstrap_grant."
                )
                data["invalid"] = True
            found[host] = HostSurvey(
                self._goals[host], data.get("changes", {}), error, bool(data.get("invalid"))
            )
        return found

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        rollback, steps, grants = self._settings.rollback, {}, {}
        for host, data in self._ask(hosts, "prepare", deadline, rollback=rollback).items():
            steps[host] = _step(data)
            try:
                if data.get("public_key") and self._settings.mint_command:
                    grants[host] = seal(
                        data["public_key"], mint_grant(self._settings.mint_command, host), PURPOSE
                    )
            except EstateError as err:
                steps[host] = HostResult(False, str(err))
        goals = {host: self._goals[host] for host in hosts if steps[host].ok}
        done = self._ask(
            list(goals), "upgrade", Deadline(deadline.seconds), goals=goals, grants=grants, rollback=rollback
        )
        return steps | {host: _step(data) for host, data in done.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        found = self._ask(hosts, "check", deadline, final=final, rollback=self._settings.rollback)
        return {host: _step(data) for host, data in found.items()}


def _step(data: Response) -> HostResult:
    return HostResult(data.get("result") is True, str(data.get("comment", "")), data.get("changes"))
