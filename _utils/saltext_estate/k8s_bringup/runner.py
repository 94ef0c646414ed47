"""``salt-run k8s_bringup.run``: bring up the controller step by step, then join its workers in waves."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

import salt.utils.minions

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.net import node_labels
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import pillar_loader, rpc, salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import Wave
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey

from . import pillar
from .config import RunSettings, extra_args, kubelet_labels

log = logging.getLogger(__name__)

_SETTINGS_KEY = "k8s_bringup:run"
_RUNNER_NAME = "k8s_bringup.run"
_CONTROLLER_WAVE = "controller"


def load_settings(opts: Mapping[str, Any], controller: Any, pillar_id: Any) -> RunSettings:
    """Return the runner's settings from pillar. A controller that they do not name gets no workers."""
    owner = str(pillar_id or opts["id"])
    settings = pillar_loader.load_runner_settings(opts, owner, _SETTINGS_KEY, RunSettings)
    if settings and controller in (None, settings.controller):
        return settings
    if not settings and (controller is None or pillar_id):
        raise InputError(
            f"The pillar of {owner} has no {_SETTINGS_KEY}. "
            "Give it one, or name the controller as an argument."
        )
    log.debug("The pillar of %s does not name the controller %s, so it has no workers", owner, controller)
    return RunSettings(controller=str(controller))


def run(opts: Mapping[str, Any], controller: Any, pillar_id: Any, approve: Any, test: Any) -> Report:
    """Run the controller as a first wave of its own, and then the waves of workers."""
    settings = load_settings(opts, controller, pillar_id)
    controller_id = settings.controller
    if _CONTROLLER_WAVE in settings.names or any(controller_id in wave.hosts for wave in settings.waves):
        raise InputError(
            f"pillar {_SETTINGS_KEY}:waves: the controller comes first by itself. Take it out of the waves."
        )
    other_minions = [
        minion for minion in salt_jobs.expand_target(opts, "*", "glob") if minion != controller_id
    ]
    hosts_by_wave = {_CONTROLLER_WAVE: [controller_id], **settings.assign_hosts(other_minions, _SETTINGS_KEY)}
    worker_waves = [
        wave.model_copy(update={"name": name})
        for name, wave in zip(settings.names, settings.waves, strict=True)
    ]
    controller_wave = Wave(name=_CONTROLLER_WAVE, hosts=[controller_id])
    all_waves = settings.model_copy(update={"waves": [controller_wave, *worker_waves]})
    with progress.progress_reporter(opts, _RUNNER_NAME) as emit:
        is_test = validation.parse_argument("test", validation.parse_flag, test)
        executor = BringupExecutor(opts, settings, emit, is_test)
        return wave_run.run_waves(
            opts, _RUNNER_NAME, controller_id, all_waves, hosts_by_wave, executor, approve=approve, test=test
        )


class BringupExecutor:
    """Survey, change and check the hosts of each wave, by calling the handlers in ``handlers.py``."""

    def __init__(
        self, opts: Mapping[str, Any], settings: RunSettings, emit: progress.ProgressCallback, test: bool
    ) -> None:
        self._test = test
        self._opts = opts
        self._jobs = salt_jobs.JobClient(opts)
        self._settings = settings
        self._emit = emit
        self._controller = settings.controller
        self._surveys: dict[str, Response] = {}

    def _call(
        self, hosts: list[str], handler: str, deadline: Deadline, **arguments: Any
    ) -> dict[str, Response]:
        return rpc.call_minions(
            self._jobs, hosts, "k8s_bringup.duty", deadline, name=handler, given=arguments
        )

    def _call_controller(self, handler: str, deadline: Deadline, **arguments: Any) -> Response:
        return self._call([self._controller], handler, deadline, **arguments)[self._controller]

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        """Return what would change on each host. Workers are surveyed against the controller's cluster."""
        workers = [host for host in hosts if host != self._controller]
        if self._controller in hosts:
            self._surveys[self._controller] = self._call_controller("survey", deadline, test=self._test)
        cluster = self._surveys[self._controller].get("cluster")
        if cluster:
            self._surveys |= self._call(workers, "survey", deadline, cluster=cluster)
        else:
            log.debug("Not surveying the workers: the controller could not describe its cluster")
            unknown = {"result": True, "changes": {"node": {"old": "not known yet", "new": "joined"}}}
            self._surveys |= dict.fromkeys(workers, unknown)
        node_name_counts = Counter(response.get("node") for response in self._surveys.values())
        surveys = {}
        for host in hosts:
            response = self._surveys[host]
            error = "" if response["result"] else response["comment"]
            is_invalid = bool(response.get("invalid"))
            if response.get("node") and node_name_counts[response["node"]] > 1:
                error = f"pillar k8s_bringup:node_name: another host is also named {response['node']}."
                is_invalid = True
            surveys[host] = HostSurvey(
                response.get("goal", ""), response.get("changes", {}), error, is_invalid
            )
        return surveys

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        """Bring up the controller, or join a batch of workers."""
        if self._controller in hosts:
            return {self._controller: self._bring_up_controller(deadline)}
        return self._join_workers(hosts, deadline)

    def _bring_up_controller(self, deadline: Deadline) -> HostResult:
        """Run the controller's steps as one job each, so that progress can be shown."""
        survey = self._surveys[self._controller]
        changes: dict[str, Any] = {}
        for number, step in enumerate(survey["steps"], 1):
            stopwatch = Deadline(0)
            response = self._call_controller("step", deadline, name=step, goal=survey["goal"])
            if response.get("changes"):
                changes[step] = response["changes"]
            status = "failed" if not response["result"] else "changed" if response["changes"] else "unchanged"
            position = f"{number}/{len(survey['steps'])}"
            line = f"{self._controller}: {position} {step} {status} ({stopwatch.elapsed:.1f} s)"
            self._emit("step", line, {"host": self._controller, "step": step, "status": status})
            for warning in response.get("warnings", ()):
                self._emit("warning", f"  warning: {warning}", {"host": self._controller, "step": step})
            if not response["result"]:
                return HostResult(False, f"{step}: {response['comment']}", changes)
        return HostResult(True, "The controller is Ready.", changes)

    def _join_workers(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        """Prepare the workers, join those that are not members yet, and set their labels."""
        description = self._call_controller("describe", deadline)
        if not description["result"]:
            return dict.fromkeys(hosts, HostResult(False, f"{self._controller}: {description['comment']}"))
        cluster = description["cluster"]
        responses = self._call(hosts, "prepare", deadline, cluster=cluster)
        for host, response in responses.items():
            self._surveys[host] = {**self._surveys[host], "node": response.get("node")}
        labels_by_host = {
            host: response["labels"] for host, response in responses.items() if response["result"]
        }
        for host, labels in labels_by_host.items():
            if not self._are_labels_allowed(host, labels):
                refusal = "It asks for restricted labels that its pillar on the master does not have."
                responses[host] = {"result": False, "comment": refusal, "changes": responses[host]["changes"]}
        public_keys = {
            host: response["public_key"] for host, response in responses.items() if response.get("public_key")
        }
        log.debug("Workers in this batch: %s; of these, to join: %s", hosts, list(public_keys))
        if public_keys:
            for host, response in self._join_with_tokens(public_keys, cluster, deadline).items():
                changes = responses[host]["changes"] | response.get("changes", {})
                responses[host] = {**response, "changes": changes}
        members = {host: labels_by_host[host] for host, response in responses.items() if response["result"]}
        for host, response in self._label_nodes(members, cluster, deadline).items():
            changes = responses[host]["changes"] | response.get("changes", {})
            responses[host] = {**responses[host], **response, "changes": changes}
        return {
            host: HostResult(response["result"], response.get("comment", ""), response.get("changes"))
            for host, response in responses.items()
        }

    def _are_labels_allowed(self, host: str, requested: kubelet_labels.Labels) -> bool:
        """
        Return whether the host's pillar, rendered on the master, has every restricted label that it requests.

        Kubernetes never trusts a node about these labels, so the runner does not either.
        """
        restricted = node_labels.restricted_labels(requested)
        if not restricted:
            return True
        grains = salt.utils.minions.get_minion_data(host, dict(self._opts))[1] or {"id": host}
        host_pillar = pillar_loader.render_pillar({**self._opts, "file_client": "local"}, grains, host)
        kubeadm_config = pillar.load(host_pillar, None).kubeadm_config
        declared = extra_args.declared_node_labels(kubeadm_config, "JoinConfiguration")
        return restricted.items() <= declared.items()

    def _label_nodes(
        self, labels_by_host: dict[str, kubelet_labels.Labels], cluster: Response, deadline: Deadline
    ) -> dict[str, Response]:
        """Have the controller label the nodes of these hosts, where there is anything to set or remove."""
        node_by_host = {}
        for host, labels in labels_by_host.items():
            node = self._surveys[host]["node"]
            if kubelet_labels.build_patch(cluster["labels"].get(node, kubelet_labels.NEW_NODE), labels):
                node_by_host[host] = node
        if not node_by_host:
            return {}
        labels_by_node = {node: labels_by_host[host] for host, node in node_by_host.items()}
        response = self._call_controller("label_nodes", deadline, labels=labels_by_node)
        return {
            host: response["nodes"][node] if response["result"] else response
            for host, node in node_by_host.items()
        }

    def _join_with_tokens(
        self, public_keys: dict[str, str], cluster: Response, deadline: Deadline
    ) -> dict[str, Response]:
        """Get a sealed token for each worker, have the workers join, and revoke the tokens in any case."""
        ttl = self._settings.token_ttl
        tokens = self._call_controller("invite", deadline, public_keys=public_keys, seconds=ttl)
        if not tokens["result"]:
            comment = f"The controller could not issue a join token: {tokens['comment']}"
            return {host: {"result": False, "comment": comment} for host in public_keys}
        try:
            return self._call(list(public_keys), "join", deadline, cluster=cluster, sealed=tokens["sealed"])
        finally:
            if not self._call_controller("revoke", Deadline(120), ids=tokens["ids"])["result"]:
                self._emit("warning", f"The join tokens were not revoked, and expire in {ttl:g} s.", {})

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        """Wait until the workers' nodes are Ready. The controller's own steps have already waited for it."""
        if self._controller in hosts:
            return {self._controller: HostResult(True)}
        node_by_host = {host: self._surveys[host]["node"] for host in hosts}
        nodes = list(node_by_host.values())
        response = self._call_controller("await_nodes", deadline, nodes=nodes)
        faults = response["faults"] if response["result"] else dict.fromkeys(nodes, response["comment"])
        return {
            host: HostResult(node not in faults, faults.get(node) or f"{node} is Ready.")
            for host, node in node_by_host.items()
        }
