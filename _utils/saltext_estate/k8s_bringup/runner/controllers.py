"""The master's work on the controllers: find the one to ask, and bring up or join each in turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.config import RunSettings

from .minion_calls import MinionCalls


def choose_leader(responses: Mapping[str, Response]) -> str:
    """
    Return the controller to ask: the first whose API answers, or else the first that has a cluster.

    If none has, the first builds it, but only if all have answered: a silent one may have the cluster.
    """
    answers = {host: response for host, response in responses.items() if response["result"]}
    if len({response.get("id") for response in answers.values()} - {None}) > 1:
        raise EstateError("The controllers belong to different clusters. Check k8s_bringup:run:controllers.")
    for key in ("is_api_ready", "has_cluster"):
        for host, response in answers.items():
            if response[key]:
                return host
    for host, response in responses.items():
        if host not in answers:
            raise EstateError(f"It is not known whether {host} has a cluster: {response['comment']}")
    return next(iter(responses))


class Controllers:
    """The controllers of one run. ``surveys`` has the responses of those that the run has selected."""

    def __init__(
        self, calls: MinionCalls, settings: RunSettings, emit: progress.ProgressCallback, dry_run: bool
    ) -> None:
        self._calls = calls
        self._settings = settings
        self._emit = emit
        self._dry_run = dry_run
        self.ids = settings.controller_ids
        self.leader = self.ids[0]
        self.surveys: dict[str, Response] = {}
        self._has_chosen_leader = len(self.ids) == 1
        self._failed_host: str | None = None

    def _call(self, host: str, handler: str, deadline: Deadline, **arguments: Any) -> Response:
        if len(self.ids) > 1:
            arguments["may_create"] = host == self.leader
        return self._calls.call([host], handler, deadline, arguments)[host]

    def call_leader(self, handler: str, deadline: Deadline, **arguments: Any) -> Response:
        """Run a handler on the controller that answers for the cluster."""
        return self._call(self.leader, handler, deadline, **arguments)

    def find_leader(self, deadline: Deadline) -> None:
        """Choose the leader, once. Raises EstateError if that is not safe."""
        if not self._has_chosen_leader:
            responses = self._calls.call(self.ids, "find_cluster", deadline, {})
            self.leader = choose_leader({host: responses[host] for host in self.ids})
            self._has_chosen_leader = True

    def describe_cluster(self, deadline: Deadline) -> Response:
        """Ask for the running cluster. If that is due to be rebuilt, every worker would look stale."""
        response = self.call_leader("describe", deadline)
        if not response["result"]:
            return {"result": False, "comment": f"{self.leader}: {response['comment']}"}
        if not response["cluster"]["mark"]:
            comment = f"{self.leader} must build or rebuild its cluster first. Select it too."
            return {"result": False, "comment": comment}
        return response

    def survey(self, hosts: list[str], worker_ids: list[str] | None, deadline: Deadline) -> dict[str, Result]:
        """Return what would change on these controllers. The leader describes the cluster to the rest."""
        arguments: dict[str, Any] = {"test": self._dry_run, "worker_ids": worker_ids}
        if len(self.ids) > 1:
            arguments["controllers"] = self.ids
        if self.leader in hosts:
            self.surveys[self.leader] = self.call_leader("survey", deadline, **arguments)
        others = [host for host in hosts if host != self.leader]
        if others:
            description = self.surveys.get(self.leader) or self.describe_cluster(deadline)
            arguments |= {"cluster_to_join": description.get("cluster"), "may_create": False}
            self.surveys |= self._calls.call(others, "survey", deadline, arguments)
        return {host: Result.from_wire(self.surveys[host]) for host in hosts}

    def bring_up(self, host: str, deadline: Deadline) -> Result:
        """Bring up or join one controller, unless an earlier one has failed, whatever the failure budget."""
        if self._failed_host:
            return Result.failure(f"It was left as it is, because {self._failed_host} failed.")
        result = self._run_steps(host, self.surveys[host], deadline)
        if result.ok and self.surveys[host].get("must_join"):
            result = Result.combine([dataclasses.replace(result, comment=""), self._join(host, deadline)])
            if result.ok:
                survey = self._call(host, "survey", deadline, test=False)
                rest = (
                    self._run_steps(host, survey, deadline) if survey["result"] else Result.from_wire(survey)
                )
                result = Result.combine([dataclasses.replace(result, comment=""), rest])
        self._failed_host = None if result.ok else host
        return result

    def _run_steps(self, host: str, survey: Response, deadline: Deadline) -> Result:
        """Run the steps as one job each, so that progress can be shown."""
        changes = []
        for number, step in enumerate(survey["steps"], 1):
            stopwatch = Deadline(0)
            response = self._call(host, "step", deadline, name=step, pillar_stamp=survey["pillar_stamp"])
            result = Result.from_wire(response).under(step)
            changes += result.changes
            status = "failed" if not result.ok else "changed" if result.changes else "unchanged"
            line = f"{host}: {number}/{len(survey['steps'])} {step} {status} ({stopwatch.elapsed:.1f} s)"
            self._emit("step", line, {"host": host, "step": step, "status": status})
            for warning in result.warnings:
                self._emit("warning", f"  warning: {warning}", {"host": host, "step": step})
            if not result.ok:
                return dataclasses.replace(result, comment=f"{step}: {result.comment}", changes=changes)
        return Result("The controller is Ready.", changes)

    def _join(self, host: str, deadline: Deadline) -> Result:
        """Have the leader seal a token and the certificate key for the host, and revoke both in any case."""
        description = self.describe_cluster(deadline)
        if not description["result"]:
            return Result.from_wire(description)
        cluster = description["cluster"]
        joining_node = self._call(host, "prepare_controller", deadline, cluster_to_join=cluster)
        if not joining_node["result"]:
            return Result.from_wire(joining_node)
        ttl = self._settings.token_ttl
        tokens = self.call_leader(
            "invite_controller", deadline, minion=host, joining_node=joining_node, seconds=ttl
        )
        self._emit("step", f"{host}: joining", {"host": host, "step": "join"})
        try:
            if not tokens["result"]:
                return Result.failure(f"{self.leader}: {tokens['comment']}")
            return Result.from_wire(
                self._call(host, "join", deadline, cluster_to_join=cluster, sealed=tokens["sealed"])
            )
        finally:
            if not self.call_leader("revoke", Deadline(120), ids=tokens.get("ids", []), has_shared_keys=True)[
                "result"
            ]:
                self._emit("warning", "The join token and the uploaded keys stay until they expire.", {})
