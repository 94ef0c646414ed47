"""The master's part: the controller step by step, then its workers in waves."""

from __future__ import annotations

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

_KEY = "k8s_bringup:run"
_RUNNER = "k8s_bringup.run"
_FIRST = "controller"  # the name of its wave


def load_settings(opts: Mapping[str, Any], controller: Any, pillar_id: Any) -> RunSettings:
    """A controller that pillar does not name has no workers."""
    owner = str(pillar_id or opts["id"])
    settings = pillar_loader.load_runner_settings(opts, owner, _KEY, RunSettings)
    if settings and controller in (None, settings.controller):
        return settings
    if not settings and (controller is None or pillar_id):
        raise InputError(
            f"The pillar of {owner} has no {_KEY}. Give it one, or name the controller as an argument."
        )
    return RunSettings(controller=str(controller))


def run(opts: Mapping[str, Any], controller: Any, pillar_id: Any, approve: Any, test: Any) -> Report:
    settings = load_settings(opts, controller, pillar_id)
    own = settings.controller
    if _FIRST in settings.names or any(own in wave.hosts for wave in settings.waves):
        raise InputError(
            f"pillar {_KEY}:waves: the controller comes first by itself. Take it out of the waves."
        )
    workers = settings.assign_hosts(
        [one for one in salt_jobs.expand_target(opts, "*", "glob") if one != own], _KEY
    )
    named = [
        wave.model_copy(update={"name": name})
        for name, wave in zip(settings.names, settings.waves, strict=True)
    ]
    whole = settings.model_copy(update={"waves": [Wave(name=_FIRST, hosts=[own]), *named]})
    with progress.progress_reporter(opts, _RUNNER) as tell:
        work = BringupExecutor(
            opts, settings, tell, validation.parse_argument("test", validation.parse_flag, test)
        )
        return wave_run.run_waves(
            opts, _RUNNER, own, whole, {_FIRST: [own], **workers}, work, approve=approve, test=test
        )


class BringupExecutor:
    def __init__(
        self, opts: Mapping[str, Any], settings: RunSettings, tell: progress.ProgressCallback, test: bool
    ) -> None:
        self._test = test
        self._opts = opts
        self._jobs, self._settings, self._tell = salt_jobs.JobClient(opts), settings, tell
        self._controller = settings.controller
        self._surveys: dict[str, Response] = {}

    def _ask(self, hosts: list[str], duty: str, deadline: Deadline, **given: Any) -> dict[str, Response]:
        return rpc.call_minions(self._jobs, hosts, "k8s_bringup.duty", deadline, name=duty, given=given)

    def _ask_controller(self, duty: str, deadline: Deadline, **given: Any) -> Response:
        return self._ask([self._controller], duty, deadline, **given)[self._controller]

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        workers = [host for host in hosts if host != self._controller]
        if workers != hosts:
            self._surveys[self._controller] = self._ask_controller("survey", deadline, test=self._test)
        if described := self._surveys[self._controller].get("cluster"):
            self._surveys |= self._ask(workers, "survey", deadline, cluster=described)
        else:
            unknown = {"result": True, "changes": {"node": {"old": "not known yet", "new": "joined"}}}
            self._surveys |= dict.fromkeys(workers, unknown)
        names = Counter(one.get("node") for one in self._surveys.values())
        found = {}
        for host in hosts:
            one = self._surveys[host]
            error, invalid = "" if one["result"] else one["comment"], bool(one.get("invalid"))
            if one.get("node") and names[one["node"]] > 1:
                error, invalid = f"pillar k8s_bringup:node_name: another host is {one['node']} too.", True
            found[host] = HostSurvey(one.get("goal", ""), one.get("changes", {}), error, invalid)
        return found

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        if self._controller in hosts:
            return {self._controller: self._bring_up(deadline)}
        return self._join(hosts, deadline)

    def _bring_up(self, deadline: Deadline) -> HostResult:
        survey = self._surveys[self._controller]
        changes: dict[str, Any] = {}
        for number, name in enumerate(survey["steps"], 1):
            clock = Deadline(0)
            done = self._ask_controller("step", deadline, name=name, goal=survey["goal"])
            if done.get("changes"):
                changes[name] = done["changes"]
            word = "failed" if not done["result"] else "changed" if done["changes"] else "unchanged"
            line = (
                f"{self._controller}: {number}/{len(survey['steps'])} {name} {word} ({clock.elapsed:.1f} s)"
            )
            warnings = [f"  warning: {one}" for one in done.get("warnings", ())]
            self._tell("step", line, {"host": self._controller, "step": name, "status": word})
            for warning in warnings:
                self._tell("warning", warning, {"host": self._controller, "step": name})
            if not done["result"]:
                return HostResult(False, f"{name}: {done['comment']}", changes)
        return HostResult(True, "The controller is Ready.", changes)

    def _join(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        described = self._ask_controller("describe", deadline)
        if not described["result"]:
            return dict.fromkeys(hosts, HostResult(False, f"{self._controller}: {described['comment']}"))
        cluster = described["cluster"]
        answers = self._ask(hosts, "prepare", deadline, cluster=cluster)
        for host, one in answers.items():
            self._surveys[host] = {**self._surveys[host], "node": one.get("node")}
        declared = {host: answer["labels"] for host, answer in answers.items() if answer["result"]}
        for host in declared:
            if not self._are_labels_allowed(host, declared[host]):
                refusal = "It asks for restricted labels that its pillar on the master does not have."
                answers[host] = {"result": False, "comment": refusal, "changes": answers[host]["changes"]}
        if keys := {host: one["public_key"] for host, one in answers.items() if one.get("public_key")}:
            for host, one in self._with_tokens(keys, cluster, deadline).items():
                answers[host] = {**one, "changes": answers[host]["changes"] | one.get("changes", {})}
        joined = {host: declared[host] for host, answer in answers.items() if answer["result"]}
        for host, answer in self._label(joined, cluster, deadline).items():
            changes = answers[host]["changes"] | answer.get("changes", {})
            answers[host] = {**answers[host], **answer, "changes": changes}
        return {
            host: HostResult(one["result"], one.get("comment", ""), one.get("changes"))
            for host, one in answers.items()
        }

    def _are_labels_allowed(self, host: str, asked: kubelet_labels.Labels) -> bool:
        """Check restricted labels against pillar, as Kubernetes never takes a node's word for them."""
        restricted = node_labels.restricted_labels(asked)
        if not restricted:
            return True
        grains = salt.utils.minions.get_minion_data(host, dict(self._opts))[1] or {"id": host}
        rendered = pillar_loader.render_pillar({**self._opts, "file_client": "local"}, grains, host)
        kubeadm_config = pillar.load(rendered, None).kubeadm_config
        return (
            restricted.items() <= extra_args.declared_node_labels(kubeadm_config, "JoinConfiguration").items()
        )

    def _label(
        self, declared: dict[str, kubelet_labels.Labels], cluster: Response, deadline: Deadline
    ) -> dict[str, Response]:
        """Have the controller label the nodes of these hosts, where there is anything to set or remove."""
        nodes = {}
        for host in declared:
            node = self._surveys[host]["node"]
            if kubelet_labels.build_patch(
                cluster["labels"].get(node, kubelet_labels.NEW_NODE), declared[host]
            ):
                nodes[host] = node
        if not nodes:
            return {}
        by_node = {node: declared[host] for host, node in nodes.items()}
        answer = self._ask_controller("label_nodes", deadline, labels=by_node)
        return {host: answer["nodes"][node] if answer["result"] else answer for host, node in nodes.items()}

    def _with_tokens(
        self, keys: dict[str, str], cluster: Response, deadline: Deadline
    ) -> dict[str, Response]:
        seconds = self._settings.token_ttl
        tokens = self._ask_controller("invite", deadline, public_keys=keys, seconds=seconds)
        if not tokens["result"]:
            return {host: {"result": False, "comment": f"No token: {tokens['comment']}"} for host in keys}
        try:
            return self._ask(list(keys), "join", deadline, cluster=cluster, sealed=tokens["sealed"])
        finally:
            if not self._ask_controller("revoke", Deadline(120), ids=tokens["ids"])["result"]:
                self._tell("warning", f"The join tokens were not revoked, and expire in {seconds:g} s.", {})

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        if self._controller in hosts:  # its steps have waited for it
            return {self._controller: HostResult(True)}
        nodes = {host: self._surveys[host]["node"] for host in hosts}
        answer = self._ask_controller("await_nodes", deadline, nodes=list(nodes.values()))
        faults = answer["faults"] if answer["result"] else dict.fromkeys(nodes.values(), answer["comment"])
        return {
            host: HostResult(node not in faults, faults.get(node) or f"{node} is Ready.")
            for host, node in nodes.items()
        }
