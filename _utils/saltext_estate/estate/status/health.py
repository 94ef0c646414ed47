"""
``estate.health``: a minion's side of the status, which checks the health of one of its systems.

Each system is imported only when it is checked, because every job is a new process that repeats the imports.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from salt.exceptions import CommandExecutionError

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.plan import diff
from saltext_estate.core.runtime import pillar_loader

log = logging.getLogger(__name__)

_SHORT_API_TIMEOUT = {"timeouts": {"api": 2}}  # a status should report an outage, not wait for its end


@dataclass
class Health:
    """The health of one system on one host. The field names are keys of the return."""

    reachable: bool = True
    versions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    certificates: dict[str, dict[str, Any]] = field(default_factory=dict)
    plans: list[dict[str, Any]] = field(default_factory=list)  # to approve: each has id, account and reason


class Minion(NamedTuple):
    """The ``__opts__``, ``__grains__`` and ``__salt__`` of the minion that runs the check."""

    opts: Mapping[str, Any]
    grains: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]

    def render_pillar(self) -> pillar_loader.Pillar:
        """Return the minion's freshly rendered pillar. Raise InputError if a file fails to render."""
        pillar = pillar_loader.render_pillar(self.opts, self.grains, self.opts["id"])
        return pillar_loader.require_rendered(pillar)

    def call(self, function: str, **arguments: Any) -> Any:
        """Call an execution function. Raise EstateError if it is missing or fails."""
        if function not in self.functions:
            raise EstateError(f"{function} is not available. See estate.doctor.")
        try:
            return self.functions[function](**arguments)
        except CommandExecutionError as error:
            raise EstateError(error.error) from error


def _check_nodegrid(minion: Minion, health: Health) -> None:
    from saltext_estate.nodegrid.settings.text import show_output

    health.reachable = False  # this stays if the call raises
    version = show_output.parse_version(minion.call("nodegrid.get_system_about"))
    health.reachable = True
    health.versions = [version] if version else []


def _check_nodegrid_proxies(minion: Minion, health: Health) -> None:
    from saltext_estate.nodegrid.proxy import services

    states = services.service_states(minion.render_pillar())
    health.problems = [f"{unit} is {state}." for unit, state in states.items() if state != "active"]


def _check_deployd(minion: Minion, health: Health) -> None:
    status = minion.call("deployd.status")
    health.versions = [status["version"]] if status["version"] else []
    health.problems = status["problems"]


def _check_k8s_bringup(minion: Minion, health: Health) -> None:
    """The controller reports the problems of all nodes, so a worker reports none."""
    status = minion.call("k8s_bringup.status")
    health.certificates = status["certificates"]
    health.versions = [node["version"] for node in status["nodes"].values() if node["version"]]

    from saltext_estate.k8s_bringup.host.context import Host

    if not Host.from_opts(minion.render_pillar(), minion.opts, minion.functions).is_worker:
        certificate_names = tuple(health.certificates)  # their expiry has its own section
        health.problems = [
            problem for problem in status["problems"] if not problem.startswith(certificate_names)
        ]


def _check_infralib(minion: Minion, health: Health) -> None:
    """Only each account's bucket is read. The modules' versions are left out, since they would need git."""
    for account in minion.call("infralib.accounts")["accounts"]:
        try:
            pending_plans = minion.call("infralib.pending", account=account)["pending"]
        except EstateError as error:
            log_failure(error)
            health.problems.append(f"{account}: {error}" if account else str(error))
            continue
        for plan_id, plan in pending_plans.items():
            reason = f"step {plan['step']}: {plan['summary']}"
            health.plans.append({"id": plan_id, "account": account, "reason": reason})


def _check_proxmox_vm(minion: Minion, health: Health) -> None:
    from saltext_estate.proxmox_vm import commands, pillar
    from saltext_estate.proxmox_vm.cluster import Cluster

    from . import certificates

    pillar_data = diff.deep_merge(minion.render_pillar(), {pillar.KEY: _SHORT_API_TIMEOUT})
    config = pillar.load(pillar_data, minion.functions["sdb.get"])
    health.certificates = certificates.read_server_expiry(config.url)
    with closing(Cluster(config, minion.opts["cachedir"])) as cluster:
        states = {vm["name"]: vm["status"] for vm in commands.list_vms(cluster) if vm["managed"]}
    for name, vm in config.vms.items():
        state = states.get(name, "missing")
        if vm.ensure == "present" and state != "running" and (vm.started or state != "stopped"):
            health.problems.append(f"VM {name} is {state}.")


def _check_rancher(minion: Minion, health: Health) -> None:
    from saltext_estate.rancher import clusters, pillar
    from saltext_estate.rancher.manager import Manager

    from . import certificates

    pillar_data = diff.deep_merge(minion.render_pillar(), {pillar.KEY: _SHORT_API_TIMEOUT})
    config = pillar.load(pillar_data, None)
    health.certificates = certificates.read_server_expiry(config.url)
    existing_clusters = clusters.list_clusters(Manager(pillar_data, minion.opts, minion.functions, {}).client)
    for name, declared_cluster in config.clusters.items():
        if declared_cluster.ensure != "present":
            continue
        cluster = existing_clusters.get(name, {"state": "missing", "message": "", "kubernetes_version": None})
        if cluster["kubernetes_version"]:
            health.versions.append(cluster["kubernetes_version"])
        if cluster["state"] != "active":
            health.problems.append(f"Cluster {name} is {cluster['state']}. {cluster['message']}".strip())


_CHECKS_BY_SYSTEM = {
    "nodegrid": _check_nodegrid,
    "nodegrid.proxies": _check_nodegrid_proxies,
    "deployd": _check_deployd,
    "k8s_bringup": _check_k8s_bringup,
    "infralib": _check_infralib,
    "proxmox_vm": _check_proxmox_vm,
    "rancher": _check_rancher,
}


def check_health(minion: Minion, system: Any) -> Health:
    """
    Return the health of ``system`` on this minion. An error becomes one of its ``problems``.

    What the check found before the error is kept, since an expired certificate may be the cause.
    """
    if str(system) not in _CHECKS_BY_SYSTEM:
        raise InputError(f"system: need one of {', '.join(_CHECKS_BY_SYSTEM)}.")
    health = Health()
    try:
        _CHECKS_BY_SYSTEM[system](minion, health)
    except EstateError as error:
        log_failure(error)
        health.problems.append(str(error))
    log.debug("Health of %s: reachable=%s, %d problems", system, health.reachable, len(health.problems))
    return health
