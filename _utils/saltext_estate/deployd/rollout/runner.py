"""``salt-run deployd.rollout``: the master's side of a rollout. Each host's side is in ``upgrade``."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import pillar_loader, rpc, salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.sealing import seal
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey
from saltext_estate.deployd.config import Rollout

from .upgrade import GRANT_SEAL_PURPOSE

log = logging.getLogger(__name__)

ROLLOUT_KEY = "deployd:rollout"
_MINT_TIMEOUT = 60  # seconds


def run_rollout(opts: Mapping[str, Any], pillar_id: str | None, approve: Any, test: Any) -> Report:
    """Upgrade the hosts wave by wave, with the settings in the pillar of ``pillar_id`` or of the master."""
    settings_id = str(pillar_id or opts["id"])
    settings = pillar_loader.load_runner_settings(opts, settings_id, ROLLOUT_KEY, Rollout)
    if settings is None:
        raise InputError(
            f"The pillar of {settings_id} has no {ROLLOUT_KEY}. Give it one in top.sls, or pass pillar_id=."
        )
    waves = settings.assign_hosts(salt_jobs.expand_target(opts, "*", "glob"), ROLLOUT_KEY)
    if settings.mint_command and pillar_id and any(settings_id in hosts for hosts in waves.values()):
        raise InputError(
            f"pillar_id: {settings_id} is in a wave, and a managed host's pillar may not name a command."
        )
    executor = RolloutExecutor(salt_jobs.JobClient(opts), settings)
    return wave_run.run_waves(
        opts, "deployd.rollout", settings_id, settings, waves, executor, approve=approve, test=test
    )


def mint_grant(command: Sequence[str], host: str) -> str:
    """Run ``mint_command`` for a host and return the grant. Errors never quote the output."""
    if host.startswith("-"):
        raise EstateError(f"The id {host} would be an option to {ROLLOUT_KEY}:mint_command.")
    has_placeholder = any("{host}" in word for word in command)
    argv = [word.replace("{host}", host) for word in command] if has_placeholder else [*command, host]
    result = commands.run(argv, _MINT_TIMEOUT, check=False, log_arguments=False)
    words = result.stdout.split()
    if result.status or len(words) != 1 or not secrets.is_token(words[0]):
        problem = f"exited {result.status}" if result.status else "did not print just one grant"
        raise EstateError(
            f"{ROLLOUT_KEY}:mint_command {problem}. Run it by hand to see why. Nothing was changed."
        )
    return words[0]


class RolloutExecutor:
    """Carries out each phase of a wave by calling ``deployd.rollout_step`` on the hosts."""

    def __init__(self, job_client: salt_jobs.JobClient, settings: Rollout) -> None:
        self._job_client = job_client
        self._settings = settings
        self._goals: dict[str, str] = {}  # by host, as of its survey

    def _call_step(
        self, hosts: list[str], step: str, deadline: Deadline, **arguments: Any
    ) -> dict[str, Response]:
        return rpc.call_minions(
            self._job_client,
            hosts,
            "deployd.rollout_step",
            deadline,
            step=step,
            wait=deadline.seconds,
            given=arguments,
        )

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        """Return what the rollout would change on each host."""
        surveys = {}
        for host, response in self._call_step(hosts, "survey", deadline).items():
            self._goals[host] = response.get("goal", "")
            error = "" if response.get("result") else response.get("comment") or "The survey failed."
            is_invalid = bool(response.get("invalid"))
            if not error and response.get("needs_grant") and not self._settings.mint_command:
                error = (
                    f"pillar {ROLLOUT_KEY}:mint_command: needed, "
                    "as this host has no token and no bootstrap_grant."
                )
                is_invalid = True
            surveys[host] = HostSurvey(self._goals[host], response.get("changes", {}), error, is_invalid)
        return surveys

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        """Have the hosts download their packages, mint the grants that they need, and upgrade them."""
        rollback = self._settings.rollback
        mint_command = self._settings.mint_command
        results = {}
        sealed_grants = {}
        for host, response in self._call_step(hosts, "prepare", deadline, rollback=rollback).items():
            results[host] = _to_host_result(response)
            if not (response.get("public_key") and mint_command):
                continue
            log.debug("Minting a grant for %s", host)
            try:
                grant = mint_grant(mint_command, host)
                sealed_grants[host] = seal(response["public_key"], grant, GRANT_SEAL_PURPOSE)
            except EstateError as error:
                log_failure(error)
                results[host] = HostResult(False, str(error))
        goals = {host: self._goals[host] for host in hosts if results[host].ok}
        log.debug("Prepared for the upgrade: %s of %s", list(goals), hosts)
        responses = self._call_step(
            list(goals),
            "upgrade",
            Deadline(deadline.seconds),
            goals=goals,
            grants=sealed_grants,
            rollback=rollback,
        )
        return results | {host: _to_host_result(response) for host, response in responses.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        """Check each host's health. The ``final`` check confirms the upgrade."""
        responses = self._call_step(hosts, "check", deadline, final=final, rollback=self._settings.rollback)
        return {host: _to_host_result(response) for host, response in responses.items()}


def _to_host_result(response: Response) -> HostResult:
    return HostResult(
        response.get("result") is True, str(response.get("comment", "")), response.get("changes")
    )
