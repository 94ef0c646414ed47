"""``salt-run deployd.rollout``: the master's side of a rollout. Each host's side is in ``upgrade``."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import pillar_loader, rpc, salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.sealing import SealedInbox, seal
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.deployd.config import Rollout

from .upgrade import GOAL_SEAL_PURPOSE, GRANT_SEAL_PURPOSE

log = logging.getLogger(__name__)

ROLLOUT_KEY = "deployd:rollout"
RUNNER = "deployd.rollout"
_MINT_TIMEOUT = 60  # seconds

# Runs one step of ``upgrade`` on hosts, given the step's name, its deadline and its arguments
StepCaller = Callable[[list[str], str, Deadline, Mapping[str, Any]], dict[str, Response]]


def run_rollout(opts: Mapping[str, Any], pillar_id: str | None, approve: Any, test: Any) -> Report:
    """Upgrade the hosts wave by wave, with the settings in the pillar of ``pillar_id`` or of the master."""
    settings_id = str(pillar_id or opts["id"])
    settings = pillar_loader.load_runner_settings(opts, settings_id, ROLLOUT_KEY, Rollout)
    if settings is None:
        raise InputError(
            f"The pillar of {settings_id} has no {ROLLOUT_KEY}. Give it one in top.sls, or pass pillar_id=."
        )
    waves = settings.assign_hosts(salt_jobs.expand_target(opts, "*", "glob"), ROLLOUT_KEY)
    require_trusted_command(settings, pillar_id, waves)
    job_client = salt_jobs.JobClient(opts)

    def call_step(
        hosts: list[str], step: str, deadline: Deadline, arguments: Mapping[str, Any]
    ) -> dict[str, Response]:
        return rpc.call_minions(
            job_client,
            hosts,
            "deployd.rollout_step",
            deadline,
            step=step,
            wait=deadline.seconds,
            given=arguments,
        )

    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    executor = RolloutExecutor(call_step, settings, dry_run)
    return wave_run.run_waves(
        opts, RUNNER, settings_id, settings, waves, executor, approve=approve, test=test
    )


def require_trusted_command(settings: Rollout, pillar_id: str | None, waves: Mapping[str, list[str]]) -> None:
    """Raise InputError if ``mint_command`` comes from the pillar of a host that the rollout manages."""
    if settings.mint_command and pillar_id and any(str(pillar_id) in hosts for hosts in waves.values()):
        raise InputError(
            f"pillar_id: {pillar_id} is in a wave, and a managed host's pillar may not name a command."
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
    """Carries out each phase of a wave by running the steps of ``upgrade`` on the hosts."""

    def __init__(self, call_step: StepCaller, settings: Rollout, dry_run: bool) -> None:
        self._call_step = call_step
        self._settings = settings
        self._dry_run = dry_run
        self._inbox = SealedInbox()
        self._keyed_goals: dict[str, str] = {}  # by host, as of its survey

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Return what the rollout would change on each host."""
        surveys = {}
        arguments = {"public_key": self._inbox.public_key, "is_applying": not self._dry_run}
        responses = self._call_step(hosts, "survey", deadline, arguments)
        for host, response in responses.items():
            survey = Result.from_wire(response)
            self._keyed_goals[host] = survey.goal
            # The journal needs the goal without a key, so that an approval outlasts a host's cache.
            survey.goal = self._inbox.unseal(response.get("sealed_goal", ""), GOAL_SEAL_PURPOSE) or ""
            if survey.ok and response.get("needs_grant") and not self._settings.mint_command:
                comment = (
                    f"pillar {ROLLOUT_KEY}:mint_command: needed, "
                    "as this host has no token and no bootstrap_grant."
                )
                survey = replace(survey, comment=comment, status="failed", invalid=True)
            surveys[host] = survey
        return surveys

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Have the hosts download their packages, mint the grants that they need, and upgrade them."""
        rollback = self._settings.rollback
        mint_command = self._settings.mint_command
        results = {}
        sealed_grants = {}
        for host, response in self._call_step(hosts, "prepare", deadline, {"rollback": rollback}).items():
            results[host] = Result.from_wire(response)
            if not (response.get("public_key") and mint_command):
                continue
            log.debug("Minting a grant for %s", host)
            try:
                grant = mint_grant(mint_command, host)
                sealed_grants[host] = seal(response["public_key"], grant, GRANT_SEAL_PURPOSE)
            except EstateError as error:
                log_failure(error)
                results[host] = Result.failure(str(error))
        goals = {host: self._keyed_goals[host] for host in hosts if results[host].ok}
        log.debug("Prepared for the upgrade: %s of %s", list(goals), hosts)
        arguments = {"goals": goals, "grants": sealed_grants, "rollback": rollback}
        responses = self._call_step(list(goals), "upgrade", Deadline(deadline.seconds), arguments)
        return results | {host: Result.from_wire(response) for host, response in responses.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        """Check each host's health. The ``final`` check confirms the upgrade."""
        arguments = {"final": final, "rollback": self._settings.rollback}
        responses = self._call_step(hosts, "check", deadline, arguments)
        return {host: Result.from_wire(response) for host, response in responses.items()}
