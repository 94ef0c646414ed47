"""The master's side of one dry or real run of a stage: the jobs that a provider sends, and their results."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from saltext_estate.core.errors import EstateError, PlanExceededError, log_failure
from saltext_estate.core.output import change_log
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.context import Allowed
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import rpc, salt_jobs, sealing
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.config import CATCH_ALL, Wave, Waves
from saltext_estate.core.waves.wave_run import WaveExecutor

from . import job_terms, stage_waves
from .base import CONVERGE
from .discovery import find_provider
from .stage import Snapshot, Stage

log = logging.getLogger(__name__)

StageResults = dict[str, dict[str, Result]]  # by host, and then by scope

_CONVERGE_TIMEOUT = 3600  # seconds


def _result_of_scope(response: rpc.Response, scope: str) -> Result:
    """Return one scope's result in a response, or the failure of the whole job."""
    if scope in response.get("scopes", {}):
        return Result.from_wire(response["scopes"][scope])
    result = Result.from_wire(response)
    return Result.failure("Its minion gave no result for it.") if result.ok else result


def _log_changes(results: StageResults) -> None:
    """Log each scope's changes for ``estate.history``. One that has moved has a result on several hosts."""
    results_by_scope: dict[str, list[Result]] = {}
    for host_results in results.values():
        for scope, result in host_results.items():
            results_by_scope.setdefault(scope, []).append(result)
    change_log.append_results({scope: Result.combine(parts) for scope, parts in results_by_scope.items()})


@dataclass
class StageRun:
    """What ``Provider.run`` works with. It must touch only the scopes in ``stage.scopes``."""

    stage: Stage
    snapshot: Snapshot
    dry_run: bool
    approved_waves: Collection[str] = ()
    # Each host's share of the saved plan that is being applied, or None without one
    allowed: Mapping[str, Allowed] | None = None
    # With a saved plan, the SYSTEM:SCOPE of everything that it changes, by host
    planned_units: Mapping[str, Collection[str]] = field(default_factory=dict)
    other_stages: Sequence[Stage] = ()  # in a plan, those that are planned with this one
    is_targeted: Callable[[str, str], bool] = lambda system, scope: True  # by target= and exclude=
    apply_command: str = "salt-run estate.apply"  # for messages: what applies or resumes this work
    lists_removals: bool = False  # whether a dry run lists what left pillar as changes, as a plan does
    on_report: Callable[[StageResults], None] = lambda results: None
    results: StageResults = field(default_factory=dict)

    @property
    def opts(self) -> Mapping[str, Any]:
        """The master's configuration."""
        return self.snapshot.opts

    @cached_property
    def _inbox(self) -> sealing.SealedInbox:
        return sealing.SealedInbox()

    def execute(self, work: Callable[[StageRun], None] | None = None) -> StageResults:
        """Have the provider run the stage, or do ``work`` instead, and return a result for every scope."""
        comment = "Its provider gave no result."
        try:
            if self.stage.hosts:
                (work or find_provider(self.stage.system).run)(self)
        except EstateError as error:
            log_failure(error)
            comment = str(error)
        for host, scopes in self.stage.scopes.items():
            for scope in scopes:
                self.results.setdefault(host, {}).setdefault(scope, Result.failure(comment))
        return self.results

    def report(self, results: StageResults) -> None:
        """
        Record the final results of scopes. Call this as soon as they are known, so that a rerun skips them.

        A result with a change that a saved plan lacks becomes a failure.
        """
        checked: StageResults = {}
        for host, results_by_scope in results.items():
            checked[host] = {
                scope: self.check(host, result, were_made=not self.dry_run)
                for scope, result in results_by_scope.items()
            }
            self.results.setdefault(host, {}).update(checked[host])
        if not self.dry_run:
            _log_changes(checked)
        self.on_report(checked)

    def check(self, host: str, result: Result, were_made: bool = False) -> Result:
        """Return ``result``, or a refusal if it has changes that the saved plan does not allow."""
        if self.allowed is None:
            return result
        state_now = "That was changed all the same." if were_made else enforcement.UNTOUCHED
        try:
            enforcement.check(result.changes, self.allowed.get(host, Allowed()), state_now)
        except PlanExceededError as error:
            refusal = error.to_result()
            if were_made:
                return Result.combine([result, dataclasses.replace(refusal, status="failed")])
            return dataclasses.replace(refusal, goal=result.goal)
        return result

    def terms_for(self, host: str) -> dict[str, Any]:
        """Return what to send with work for ``host``. The receiver passes it to ``job_terms``."""
        allowed = None if self.allowed is None else self.allowed.get(host, Allowed())
        return job_terms.build(
            allowed,
            self._inbox if self.dry_run else None,
            lists_removals=self.lists_removals,
            is_applying=not self.dry_run,
            pillarenv=self.snapshot.pillarenv,
        )

    def on_master(self, host: str) -> AbstractContextManager[None]:
        """Return a block in which the master itself records and makes changes for ``host``."""
        return job_terms.accept(self.terms_for(host), self.opts["cachedir"])

    def has_proven_pillar(self, response: Mapping[str, Any], pillar: Pillar, system: str = "") -> bool:
        """Return False if this is a dry run, and a job's return does not prove that it used ``pillar``."""
        provider = find_provider(system or self.stage.system)
        return not self.dry_run or job_terms.is_proven(response, self._inbox, provider, pillar)

    def call(
        self,
        hosts: Sequence[str],
        operation: str,
        deadline: Deadline,
        arguments: Mapping[str, Any],
        *,
        system: str = "",
        on_behalf_of: str = "",
        on_poll: Callable[[], object] = lambda: None,
    ) -> dict[str, rpc.Response]:
        """
        Run ``Provider.handle`` on minions. ``Result.from_wire`` reads a response, and any failure.

        ``system`` names another provider than the stage's. With ``on_behalf_of``, the minions get that host's
        share of the plan.
        """
        request = {
            "system": system or self.stage.system,
            "stage": self.stage.name,
            "operation": operation,
            "arguments": dict(arguments),
            "terms": {host: self.terms_for(on_behalf_of or host) for host in hosts},
            "queue_seconds": 0 if self.dry_run else deadline.seconds,
        }
        client = salt_jobs.JobClient(self.opts, on_poll)
        responses = rpc.call_minions(client, hosts, "estate.run_provider", deadline, request=request)
        for host, response in responses.items():
            has_run = response.get("result") or job_terms.PROOF_KEY in response
            if has_run and not self.has_proven_pillar(response, self.snapshot.pillars.get(host, {}), system):
                log.debug("%s did not prove that it has the master's pillar", host)
                responses[host] = Result.failure(job_terms.OTHER_PILLAR).to_wire()
        return responses

    def converge(
        self, scopes: Mapping[str, list[str]], deadline: Deadline, dry_run: bool, system: str = ""
    ) -> StageResults:
        """Run ``Provider.converge`` for these scopes, by host, in one job."""
        return self.call_for_scopes(scopes, CONVERGE, deadline, {"dry_run": dry_run}, system)

    def call_for_scopes(
        self,
        scopes: Mapping[str, list[str]],
        operation: str,
        deadline: Deadline,
        arguments: Mapping[str, Any],
        system: str = "",
    ) -> StageResults:
        """Like ``call``, for an operation that takes ``scopes`` by host and has a result for each."""
        arguments = {"scopes": dict(scopes), **arguments}
        responses = self.call(list(scopes), operation, deadline, arguments, system=system)
        return {
            host: {scope: _result_of_scope(response, scope) for scope in scopes[host]}
            for host, response in responses.items()
        }

    def run_waves(
        self,
        runner: str,
        journal: str,
        settings: Waves,
        hosts: Mapping[str, list[str]],
        executor: WaveExecutor,
    ) -> None:
        """Take the selected hosts among ``hosts`` through their waves, and report them. Each is one scope."""
        stage_waves.run(self, runner, journal, settings, hosts, executor)

    def converge_in_one_wave(self, hosts: list[str]) -> None:
        """Run ``Provider.converge`` on all these hosts at once, and report their scopes."""
        if any(self.stage.scopes[host] != [host] for host in hosts):
            scopes = {host: self.stage.scopes[host] for host in hosts if self.stage.scopes[host]}
            self.report(self.converge(scopes, Deadline(_CONVERGE_TIMEOUT), self.dry_run))
        elif hosts:
            wave = Wave(name="all", hosts=[CATCH_ALL])
            settings = Waves(waves=[wave], failure_budget="100%", timeout=_CONVERGE_TIMEOUT)
            executor = stage_waves.ConvergeExecutor(self)
            self.run_waves("estate.stage", self.stage.name, settings, {"all": hosts}, executor)
