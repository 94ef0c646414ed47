"""The master's work in each wave: bring up a controller, or join a batch of workers."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import node_labels
from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup import pillar
from saltext_estate.k8s_bringup.config import RunSettings, extra_args, kubelet_labels

from .controllers import Controllers
from .minion_calls import MinionCalls

log = logging.getLogger(__name__)

_NODE_KIND = "node"  # cluster.nodes needs the Kubernetes client, which the master may lack


def worker_result(response: Response, worker: str) -> Result:
    """Return one worker's result in the controller's response to a request about several."""
    return Result.from_wire(response["workers"][worker] if response["result"] else response)


def _describe_node(response: Response, is_member: bool) -> dict[str, Any]:
    """Return what the controller needs to know of a worker's node, from that worker's response."""
    return {key: response[key] for key in ("node", "labels", "taints")} | {"is_member": is_member}


class BringupExecutor:
    """
    Survey, change and check the hosts of each wave, by calling the handlers in ``handlers.py``.

    The run may have workers without their controller. That then only describes the cluster, issues tokens
    and sets the workers' labels and taints.
    """

    def __init__(
        self,
        calls: MinionCalls,
        settings: RunSettings,
        hosts_by_wave: Mapping[str, list[str]],
        emit: progress.ProgressCallback,
        dry_run: bool,
        has_all_workers: bool = True,
    ) -> None:
        """Without ``has_all_workers``, a node that the waves lack does not count as dropped from pillar."""
        self._calls = calls
        self._settings = settings
        self._emit = emit
        self._dry_run = dry_run
        self._controllers = Controllers(calls, settings, emit, dry_run)
        self._gated_hosts = {
            host
            for name, wave in zip(settings.names, settings.waves, strict=True)
            if wave.gate
            for host in hosts_by_wave[name]
        }
        self._node_by_host: dict[str, str] = {}
        worker_ids = [
            host for hosts in hosts_by_wave.values() for host in hosts if host not in settings.controller_ids
        ]
        self._worker_ids = worker_ids if has_all_workers else None
        self._hosts_with_node_changes: set[str] = set()
        self._notes_by_host: dict[str, list[str]] = {}

    def _call(
        self, hosts: list[str], handler: str, deadline: Deadline, **arguments: Any
    ) -> dict[str, Response]:
        return self._calls.call(hosts, handler, deadline, arguments)

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Return what would change on each host. Workers are surveyed against the controller's cluster."""
        results = self._survey_hosts(hosts, deadline)
        surveyed_nodes = {(_NODE_KIND, name) for name in self._node_by_host.values()}
        for host in results.keys() & self._controllers.ids:
            results[host].changes = [  # a node whose minion has only got another id is not dropped
                change
                for change in results[host].changes
                if not (change.needs_consent and change.address[2:] in surveyed_nodes)
            ]
        self._notes_by_host |= {host: result.warnings for host, result in results.items()}
        return results

    def _survey_hosts(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        controllers = self._controllers
        try:
            controllers.find_leader(deadline)
        except EstateError as error:
            return {host: Result(str(error), status="failed", invalid=True) for host in hosts}
        results = controllers.survey(
            [host for host in hosts if host in controllers.ids], self._worker_ids, deadline
        )
        workers = [host for host in hosts if host not in controllers.ids]
        if not workers:
            return results
        leader_survey = controllers.surveys.get(controllers.leader)
        description = leader_survey or controllers.describe_cluster(deadline)
        if not leader_survey and not description["result"]:
            return results | {host: Result.from_wire(description) for host in workers}
        return results | self._survey_workers(workers, description.get("cluster"), deadline)

    def _survey_workers(
        self, hosts: list[str], cluster: Response | None, deadline: Deadline
    ) -> dict[str, Result]:
        responses = self._call(hosts, "survey", deadline, cluster=cluster, test=self._dry_run)
        results = {host: Result.from_wire(response) for host, response in responses.items()}
        answers = {host: response for host, response in responses.items() if results[host].ok}
        if cluster and answers:
            for host, node_result in self._preview_nodes(answers, deadline).items():
                results[host] = Result.combine([results[host], node_result])
        self._node_by_host |= {host: response["node"] for host, response in answers.items()}
        name_counts = Counter(self._node_by_host.values())
        for host, response in answers.items():
            if name_counts[response["node"]] > 1:
                comment = f"pillar k8s_bringup:node_name: another host is also named {response['node']}."
                results[host] = Result(comment, status="failed", invalid=True)
            elif host in self._gated_hosts and not self._dry_run:  # an approval lasts while this is the same
                results[host].goal = pillar.digest(pillar.as_worker(self._calls.render_pillar(host)))
        return results

    def _preview_nodes(self, surveys: Mapping[str, Response], deadline: Deadline) -> dict[str, Result]:
        """Have the controller record the workers' nodes, and preview their labels and taints."""
        nodes = {host: _describe_node(survey, survey["is_member"]) for host, survey in surveys.items()}
        response = self._controllers.call_leader(
            "preview_labels", deadline, workers=nodes, test=self._dry_run
        )
        results = {host: worker_result(response, host) for host in nodes}
        self._hosts_with_node_changes |= {host for host, result in results.items() if result.changes}
        return results

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Bring up a controller, or join a batch of workers. The results keep the notes of the survey."""
        if hosts[0] in self._controllers.ids:
            results = {host: self._controllers.bring_up(host, deadline) for host in hosts}
        else:
            results = self._join_workers(hosts, deadline)
        for host, result in results.items():
            result.warnings = list(dict.fromkeys([*self._notes_by_host.get(host, ()), *result.warnings]))
        return results

    def _join_workers(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Prepare the workers, join those that are not members yet, and set their labels."""
        description = self._controllers.describe_cluster(deadline)
        if not description["result"]:
            return {host: Result.from_wire(description) for host in hosts}
        cluster = description["cluster"]
        results = {}
        prepared = {}
        for host, response in self._call(hosts, "prepare", deadline, cluster=cluster).items():
            results[host] = Result.from_wire(response)
            if not results[host].ok:
                continue
            self._node_by_host[host] = response["node"]
            if self._is_request_allowed(host, response):
                prepared[host] = response
            else:
                refusal = (
                    "It asks for restricted labels or taints that its pillar on the master does not have."
                )
                results[host] = Result.failure(refusal, results[host].changes)
        joining = {host: response for host, response in prepared.items() if "public_key" in response}
        log.debug("Workers in this batch: %s; of these, to join: %s", hosts, list(joining))
        if joining:
            for host, response in self._join_with_tokens(joining, cluster, deadline).items():
                results[host] = Result.combine([results[host], Result.from_wire(response)])
        members = {host: response for host, response in prepared.items() if results[host].ok}
        for host, label_result in self._label_nodes(members, cluster, deadline).items():
            results[host] = Result.combine([results[host], label_result])
        return results

    def _is_request_allowed(self, host: str, response: Response) -> bool:
        """
        Return whether the host's pillar, rendered on the master, has its taints and restricted labels.

        Kubernetes never trusts a node about these, so the runner does not either.
        """
        restricted = node_labels.restricted_labels(response["labels"])
        if not (restricted or response["taints"]):
            return True
        kubeadm_config = pillar.load(self._calls.render_pillar(host), None).kubeadm_config
        labels = extra_args.declared_node_labels(kubeadm_config, "JoinConfiguration")
        taints = extra_args.declared_worker_taints(kubeadm_config)
        return bool(restricted.items() <= labels.items() and response["taints"].items() <= taints.items())

    def _label_nodes(
        self, responses_by_host: Mapping[str, Response], cluster: Response, deadline: Deadline
    ) -> dict[str, Result]:
        """Have the controller set the labels and taints of those nodes that are new, or need a change."""
        nodes = {}
        for host, response in responses_by_host.items():
            current = cluster["labels"].get(response["node"])
            is_up_to_date = current and not kubelet_labels.build_patch(current, response["labels"])
            if host in self._hosts_with_node_changes or not is_up_to_date:
                nodes[host] = _describe_node(response, is_member=True)
        if nodes and not self._calls.has_saved_plan:
            response = self._controllers.call_leader("label_nodes", deadline, workers=nodes)
            return {host: worker_result(response, host) for host in nodes}
        results = {}
        for host, node in nodes.items():  # a job carries one host's share of the plan
            arguments = {"workers": {host: node}}
            responses = self._calls.call(
                [self._controllers.leader], "label_nodes", deadline, arguments, on_behalf_of=host
            )
            results[host] = worker_result(responses[self._controllers.leader], host)
        return results

    def _join_with_tokens(
        self, responses_by_host: Mapping[str, Response], cluster: Response, deadline: Deadline
    ) -> dict[str, Response]:
        """Get a sealed token for each worker, have the workers join, and revoke the tokens in any case."""
        ttl = self._settings.token_ttl
        public_keys = {host: response["public_key"] for host, response in responses_by_host.items()}
        nodes = {
            host: _describe_node(response, is_member=False) for host, response in responses_by_host.items()
        }
        tokens = self._controllers.call_leader(
            "invite", deadline, public_keys=public_keys, workers=nodes, seconds=ttl
        )
        if not tokens["result"]:
            comment = f"The controller could not issue a join token: {tokens['comment']}"
            return {host: {"result": False, "comment": comment} for host in public_keys}
        try:
            return self._call(list(public_keys), "join", deadline, cluster=cluster, sealed=tokens["sealed"])
        finally:
            if not self._controllers.call_leader("revoke", Deadline(120), ids=tokens["ids"])["result"]:
                self._emit("warning", f"The join tokens were not revoked, and expire in {ttl:g} s.", {})

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        """Wait until the workers' nodes are Ready. The controller's own steps have already waited for it."""
        if hosts[0] in self._controllers.ids:
            return {host: Result() for host in hosts}
        node_by_host = {host: self._node_by_host[host] for host in hosts}
        nodes = list(node_by_host.values())
        response = self._controllers.call_leader("await_nodes", deadline, nodes=nodes)
        faults = response["faults"] if response["result"] else dict.fromkeys(nodes, response["comment"])
        return {
            host: Result.failure(str(faults[node])) if node in faults else Result(f"{node} is Ready.")
            for host, node in node_by_host.items()
        }
