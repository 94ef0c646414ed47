"""Registers a cluster's nodes as one wave. The token travels sealed from the manager to each node."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Collection

from saltext_estate.core.plan.changes import Address, Deferred
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.rancher.pillar import KEY

from .manager_client import ManagerClient

log = logging.getLogger(__name__)

_DOCKER_STATE_MODULES = ("pkg", "service")
_DOCKER_IS_UNKNOWN = "A node does not answer yet, so it is not known whether it needs Docker installed."


class RegistrationExecutor:
    """
    The ``WaveExecutor`` that joins hosts to one cluster. ``hosts`` are always minion ids.

    ``late_hosts`` do not answer yet. They can be surveyed, from what Rancher and pillar say of them.
    """

    def __init__(
        self,
        client: ManagerClient,
        cluster_name: str,
        cluster_description: Response,
        late_hosts: Collection[str],
        dry_run: bool,
    ) -> None:
        self._client = client
        self._cluster_name = cluster_name
        self._kind = cluster_description["kind"]
        self._installs_docker = cluster_description["install_docker"] and self._kind == "rke1"
        self._node_names: dict[str, str] = cluster_description["nodes"]  # by minion id
        self._late_hosts = late_hosts
        self._dry_run = dry_run
        self._joins: dict[str, Result] = {}  # for each host that must join, the changes of joining
        self._without_docker: list[str] = []

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Collect each host's facts, and have the manager decide from them what the host needs."""
        answering = [host for host in hosts if host not in self._late_hosts]
        responses = self._client.run_handler_on(answering, "facts", deadline.seconds, kind=self._kind)
        facts = {host: response["facts"] for host, response in responses.items() if response["result"]}
        facts |= {host: None for host in hosts if host in self._late_hosts}
        facts_by_node = {self._node_names[host]: host_facts for host, host_facts in facts.items()}
        plans = self._client.run_handler(
            "standing", cluster=self._cluster_name, facts=facts_by_node, is_applying=not self._dry_run
        )
        responses |= self._split_by_host(plans, list(facts))
        results = {host: Result.from_wire(response) for host, response in responses.items()}
        joining = [host for host in hosts if responses[host].get("join")]
        self._joins |= {host: results[host] for host in joining}
        without_docker = [host for host in joining if facts[host] and facts[host]["no_docker"]]
        self._without_docker += without_docker
        docker_results = self._install_docker(without_docker, deadline, dry_run=True)
        if self._installs_docker:
            docker_results |= {host: self._defer_docker() for host in joining if host in self._late_hosts}
        for host, docker_result in docker_results.items():
            results[host] = Result.combine([docker_result, results[host]])
        return {
            host: dataclasses.replace(
                result,
                comment="" if result.ok else _add_install_hint(result.comment),
                invalid=not result.ok,
                goal=self._cluster_name,
            )
            for host, result in results.items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Install Docker where it is needed, and start the agent on each host that must join."""
        joining = [host for host in hosts if host in self._joins]
        without_docker = [host for host in joining if host in self._without_docker]
        log.debug("Hosts to join to %s: %s. Without Docker: %s", self._cluster_name, joining, without_docker)
        results = {host: Result() for host in hosts}
        results |= self._install_docker(without_docker, deadline, dry_run=False)
        for host, response in self._join([host for host in joining if results[host].ok], deadline).items():
            join_result = self._joins[host] if response["result"] else Result.from_wire(response)
            results[host] = Result.combine([results[host], join_result])
        return {host: _without_success_comment(result) for host, result in results.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        """Have the manager wait until the hosts have registered, and set their labels and taints."""
        node_names = [self._node_names[host] for host in hosts]
        confirmation = self._client.run_handler(
            "confirm", deadline.seconds, cluster=self._cluster_name, nodes=node_names
        )
        responses = self._split_by_host(confirmation, hosts)
        return {host: _without_success_comment(Result.from_wire(responses[host])) for host in hosts}

    def _join(self, hosts: list[str], deadline: Deadline) -> dict[str, Response]:
        """Get each host's public key, have the manager seal the invitation with it, and send that."""
        responses = self._client.run_handler_on(hosts, "key", deadline.seconds)
        invited = [host for host in hosts if responses[host]["result"]]
        if not invited:
            return responses
        public_keys = {self._node_names[host]: responses[host]["key"] for host in invited}
        invite_response = self._client.run_handler("invite", cluster=self._cluster_name, keys=public_keys)
        if not invite_response["result"]:
            return responses | dict.fromkeys(invited, invite_response)
        return responses | self._client.run_handler_on(
            invited, "join", deadline.seconds, invitations=invite_response["invitations"]
        )

    def _split_by_host(self, response: Response, hosts: list[str]) -> dict[str, Response]:
        """Split the manager's response into one for each host. A failure of the whole applies to them all."""
        if not response["result"]:
            return dict.fromkeys(hosts, response)
        return {host: response["nodes"][self._node_names[host]] for host in hosts}

    def _install_docker(self, hosts: list[str], deadline: Deadline, dry_run: bool) -> dict[str, Result]:
        """Apply ``rancher.docker``. Each address gets its node's name, since the states' ids are the same."""
        responses = self._client.run_handler_on(
            hosts, "docker", deadline.seconds, cluster=self._cluster_name, test=dry_run
        )
        results = {host: Result.from_wire(response) for host, response in responses.items()}
        for host, result in results.items():
            for index, change in enumerate(result.changes):
                address = change.address._replace(name=f"{change.address.name}/{self._node_names[host]}")
                result.changes[index] = dataclasses.replace(change, address=address)
            if not result.ok:
                result.comment = f"rancher.docker failed: {result.comment}"
        return results

    def _defer_docker(self) -> Result:
        prefixes = [
            Address(KEY, self._cluster_name, module, "rancher-docker") for module in _DOCKER_STATE_MODULES
        ]
        return Result(deferred=[Deferred(prefix, _DOCKER_IS_UNKNOWN) for prefix in prefixes])


def _without_success_comment(result: Result) -> Result:
    return dataclasses.replace(result, comment="") if result.ok else result


def _add_install_hint(error: str) -> str:
    """Add advice to an error that names the job's function, as Salt's does if the pack is not installed."""
    lacks_pack = "rancher.duty" in error or "estate.run_provider" in error
    return f"{error} A node needs saltext-estate in its template." if lacks_pack else error
