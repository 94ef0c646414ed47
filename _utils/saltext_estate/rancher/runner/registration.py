"""Registers a cluster's nodes as one wave. The token goes from the managing minion to each node, sealed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.salt_jobs import JobClient, Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey


@dataclass
class ManagerClient:
    jobs: JobClient
    minion: str  # the one with the API key

    def call(self, function: str, seconds: float, **arguments: Any) -> Reply:
        return self.jobs.run([self.minion], function, Deadline(seconds), **arguments)[self.minion]

    def each(self, minions: list[str], duty: str, seconds: float, **given: Any) -> dict[str, Response]:
        return rpc.call_minions(self.jobs, minions, "rancher.duty", Deadline(seconds), name=duty, given=given)

    def run_handler(self, duty: str, seconds: float = 600, **given: Any) -> Response:
        return self.each([self.minion], duty, seconds, **given)[self.minion]


class Registration:
    def __init__(self, ask: ManagerClient, cluster: str, described: Response) -> None:
        self._ask, self._cluster, self._kind = ask, cluster, described["kind"]
        self._names: dict[str, str] = described["nodes"]
        self._facts: dict[str, Response] = {}
        self._standing: dict[str, Response] = {}

    def _by_minion(self, answer: Response, hosts: list[str]) -> dict[str, Response]:
        return {host: answer["nodes"][self._names[host]] if answer["result"] else answer for host in hosts}

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        answers = self._ask.each(hosts, "facts", deadline.seconds, kind=self._kind)
        known = {host: one["facts"] for host, one in answers.items() if one["result"]}
        facts = {self._names[host]: one for host, one in known.items()}
        answers |= self._by_minion(
            self._ask.run_handler("standing", cluster=self._cluster, facts=facts), list(known)
        )
        self._facts |= known
        self._standing |= answers
        return {
            host: HostSurvey(
                self._cluster,
                one.get("changes", {}),
                "" if one["result"] else _advised(one["comment"]),
                not one["result"],
            )
            for host, one in answers.items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        answers: dict[str, Response] = {host: {"result": True} for host in hosts}
        due = [host for host in hosts if self._standing[host]["join"]]
        answers |= self._with_docker([host for host in due if self._facts[host]["no_docker"]], deadline)
        answers |= self._ask.each([host for host in due if answers[host]["result"]], "key", deadline.seconds)
        if keys := {self._names[host]: one["key"] for host, one in answers.items() if "key" in one}:
            invited = self._ask.run_handler("invite", cluster=self._cluster, keys=keys)
            due = [host for host in due if "key" in answers[host]]
            if invited["result"]:
                answers |= self._ask.each(due, "join", deadline.seconds, invitations=invited["invitations"])
            else:
                answers |= dict.fromkeys(due, invited)
        return {host: self._step(host, one) for host, one in answers.items()}

    def _step(self, host: str, answer: Response) -> HostResult:
        return (
            HostResult(True, "", self._standing[host]["changes"])
            if answer["result"]
            else HostResult(False, answer["comment"], {})
        )

    def _with_docker(self, hosts: list[str], deadline: Deadline) -> dict[str, Response]:
        found = {}
        for host, (states, error) in self._ask.jobs.run(
            hosts, "state.apply", deadline, mods="rancher.docker", queue=True
        ).items():
            faults = [error] if error else [one["comment"] for one in states.values() if not one["result"]]
            found[host] = {"result": not faults, "comment": f"rancher.docker failed: {' '.join(faults)}"}
        return found

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        answer = self._ask.run_handler(
            "confirm", deadline.seconds, cluster=self._cluster, nodes=[self._names[host] for host in hosts]
        )
        return {host: self._step(host, one) for host, one in self._by_minion(answer, hosts).items()}


def _advised(error: str) -> str:
    return f"{error} A node needs saltext-estate in its template." if "rancher.duty" in error else error
