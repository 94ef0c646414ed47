"""Registers a cluster's nodes as one wave. The token travels sealed from the manager to each node."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.salt_jobs import JobClient, Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey

log = logging.getLogger(__name__)


@dataclass
class ManagerClient:
    """Sends Salt jobs from the master to the manager, and to the nodes of its clusters."""

    jobs: JobClient
    minion: str  # the manager's id

    def call_function(self, function: str, seconds: float, **arguments: Any) -> Reply:
        """Run an execution function on the manager."""
        return self.jobs.run([self.minion], function, Deadline(seconds), **arguments)[self.minion]

    def run_handler(self, handler: str, seconds: float = 600, **arguments: Any) -> Response:
        """Run one of ``rancher.handlers`` on the manager."""
        return self.run_handler_on([self.minion], handler, seconds, **arguments)[self.minion]

    def run_handler_on(
        self, minions: list[str], handler: str, seconds: float, **arguments: Any
    ) -> dict[str, Response]:
        """Run one of ``rancher.handlers`` on these minions, and return their responses by minion id."""
        deadline = Deadline(seconds)
        return rpc.call_minions(self.jobs, minions, "rancher.duty", deadline, name=handler, given=arguments)


class RegistrationExecutor:
    """The ``WaveExecutor`` that joins hosts to one cluster. ``hosts`` are always minion ids."""

    def __init__(self, client: ManagerClient, cluster_name: str, cluster_description: Response) -> None:
        self._client = client
        self._cluster_name = cluster_name
        self._kind = cluster_description["kind"]
        self._node_names: dict[str, str] = cluster_description["nodes"]  # by minion id
        self._facts: dict[str, Response] = {}
        self._plans: dict[str, Response] = {}  # whether each host must join, and what would change

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        """Collect each host's facts, and have the manager decide from them what the host needs."""
        responses = self._client.run_handler_on(hosts, "facts", deadline.seconds, kind=self._kind)
        facts_by_host = {
            host: response["facts"] for host, response in responses.items() if response["result"]
        }
        facts_by_node = {self._node_names[host]: facts for host, facts in facts_by_host.items()}
        plans = self._client.run_handler("standing", cluster=self._cluster_name, facts=facts_by_node)
        responses |= self._split_by_host(plans, list(facts_by_host))
        self._facts |= facts_by_host
        self._plans |= responses
        return {
            host: HostSurvey(
                goal=self._cluster_name,
                changes=response.get("changes", {}),
                error="" if response["result"] else _add_install_hint(response["comment"]),
                invalid=not response["result"],
            )
            for host, response in responses.items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        """Start the agent on each host that must join: install Docker, exchange keys, send the invitation."""
        responses: dict[str, Response] = {host: {"result": True} for host in hosts}
        joining = [host for host in hosts if self._plans[host]["join"]]
        without_docker = [host for host in joining if self._facts[host]["no_docker"]]
        log.debug("Hosts to join to %s: %s. Without Docker: %s", self._cluster_name, joining, without_docker)
        responses |= self._install_docker(without_docker, deadline)
        ready = [host for host in joining if responses[host]["result"]]
        responses |= self._client.run_handler_on(ready, "key", deadline.seconds)
        public_keys = {
            self._node_names[host]: response["key"]
            for host, response in responses.items()
            if "key" in response
        }
        if public_keys:
            invite_response = self._client.run_handler("invite", cluster=self._cluster_name, keys=public_keys)
            invited = [host for host in joining if "key" in responses[host]]
            if invite_response["result"]:
                responses |= self._client.run_handler_on(
                    invited, "join", deadline.seconds, invitations=invite_response["invitations"]
                )
            else:
                responses |= dict.fromkeys(invited, invite_response)
        return {host: self._to_host_result(host, response) for host, response in responses.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        """Have the manager wait until the hosts have registered, and set their labels and taints."""
        node_names = [self._node_names[host] for host in hosts]
        confirmation = self._client.run_handler(
            "confirm", deadline.seconds, cluster=self._cluster_name, nodes=node_names
        )
        responses = self._split_by_host(confirmation, hosts)
        return {host: self._to_host_result(host, response) for host, response in responses.items()}

    def _split_by_host(self, response: Response, hosts: list[str]) -> dict[str, Response]:
        """Split the manager's response into one for each host. A failure of the whole applies to them all."""
        if not response["result"]:
            return dict.fromkeys(hosts, response)
        return {host: response["nodes"][self._node_names[host]] for host in hosts}

    def _to_host_result(self, host: str, response: Response) -> HostResult:
        if response["result"]:
            return HostResult(True, "", self._plans[host]["changes"])
        return HostResult(False, response["comment"], {})

    def _install_docker(self, hosts: list[str], deadline: Deadline) -> dict[str, Response]:
        replies = self._client.jobs.run(hosts, "state.apply", deadline, mods="rancher.docker", queue=True)
        responses = {}
        for host, (states, error) in replies.items():
            failures = (
                [error] if error else [state["comment"] for state in states.values() if not state["result"]]
            )
            responses[host] = {
                "result": not failures,
                "comment": f"rancher.docker failed: {' '.join(failures)}",
            }
        return responses


def _add_install_hint(error: str) -> str:
    """Add advice to an error that names ``rancher.duty``, as Salt's does if the pack is not installed."""
    return f"{error} A node needs saltext-estate in its template." if "rancher.duty" in error else error
