"""A minion's part: how one of its systems is. Each is imported only when asked for, as a job is a fork."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from salt.exceptions import CommandExecutionError

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan import diff
from saltext_estate.core.runtime import pillar_loader

_IMPATIENT = {"timeouts": {"api": 2}}  # an outage is the answer here, not something to sit out


@dataclass
class Health:
    reachable: bool = True
    versions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    certificates: dict[str, dict[str, Any]] = field(default_factory=dict)
    plans: list[dict[str, Any]] = field(default_factory=list)  # that wait: their id, account and reason


class Minion(NamedTuple):
    opts: Mapping[str, Any]
    grains: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]

    def pillar(self) -> pillar_loader.Pillar:
        return pillar_loader.require_rendered(
            pillar_loader.render_pillar(self.opts, self.grains, self.opts["id"])
        )

    def call(self, function: str, **arguments: Any) -> Any:
        if function not in self.functions:
            raise EstateError(f"{function} is not available. See estate.doctor.")
        try:
            return self.functions[function](**arguments)
        except CommandExecutionError as err:
            raise EstateError(err.error) from None


def _nodegrid(minion: Minion, health: Health) -> None:
    from saltext_estate.nodegrid.settings.text import show_output

    health.reachable = False
    version = show_output.parse_version(minion.call("nodegrid.get_system_about"))
    health.reachable, health.versions = True, [version] if version else []


def _proxies(minion: Minion, health: Health) -> None:
    from saltext_estate.nodegrid.proxy import services

    states = services.service_states(minion.pillar())
    health.problems = [f"{unit} is {state}." for unit, state in states.items() if state != "active"]


def _deployd(minion: Minion, health: Health) -> None:
    said = minion.call("deployd.status")
    health.versions, health.problems = [said["version"]] if said["version"] else [], said["problems"]


def _k8s_bringup(minion: Minion, health: Health) -> None:
    """The controller speaks for all nodes, so a worker adds only its certificates."""
    said = minion.call("k8s_bringup.status")
    health.certificates = said["certificates"]
    health.versions = [node["version"] for node in said["nodes"].values() if node["version"]]

    from saltext_estate.k8s_bringup.host.context import Host

    if not Host.from_opts(minion.pillar(), minion.opts, minion.functions).is_worker:
        health.problems = [one for one in said["problems"] if not one.startswith(tuple(health.certificates))]


def _infralib(minion: Minion, health: Health) -> None:
    """Only the bucket is read. The modules' versions would take git."""
    for account in minion.call("infralib.accounts")["accounts"]:
        try:
            waiting = minion.call("infralib.pending", account=account)["pending"]
        except EstateError as err:
            health.problems.append(f"{account}: {err}" if account else str(err))
            continue
        for name, plan in waiting.items():
            reason = f"step {plan['step']}: {plan['summary']}"
            health.plans.append({"id": name, "account": account, "reason": reason})


def _proxmox_vm(minion: Minion, health: Health) -> None:
    from saltext_estate.proxmox_vm import commands, pillar
    from saltext_estate.proxmox_vm.cluster import Cluster

    from . import certificates

    wanted = pillar.load(
        diff.deep_merge(minion.pillar(), {pillar.KEY: _IMPATIENT}), minion.functions["sdb.get"]
    )
    health.certificates = certificates.of_server(wanted.url)
    with closing(Cluster(wanted, minion.opts["cachedir"])) as cluster:
        states = {one["name"]: one["status"] for one in commands.list_vms(cluster) if one["managed"]}
    for name, vm in wanted.vms.items():
        state = states.get(name, "missing")
        if vm.ensure == "present" and state != "running" and (vm.started or state != "stopped"):
            health.problems.append(f"VM {name} is {state}.")


def _rancher(minion: Minion, health: Health) -> None:
    from saltext_estate.rancher import clusters, pillar
    from saltext_estate.rancher.manager import Manager

    from . import certificates

    own = diff.deep_merge(minion.pillar(), {pillar.KEY: _IMPATIENT})
    wanted = pillar.load(own, None)
    health.certificates = certificates.of_server(wanted.url)
    found = clusters.list_clusters(Manager(own, minion.opts, minion.functions, {}).client)
    for name in (name for name, one in wanted.clusters.items() if one.ensure == "present"):
        cluster = found.get(name, {"state": "missing", "message": "", "kubernetes_version": None})
        health.versions += filter(None, [cluster["kubernetes_version"]])
        if cluster["state"] != "active":
            health.problems.append(f"Cluster {name} is {cluster['state']}. {cluster['message']}".strip())


_SYSTEMS = {
    "nodegrid": _nodegrid,
    "nodegrid.proxies": _proxies,
    "deployd": _deployd,
    "k8s_bringup": _k8s_bringup,
    "infralib": _infralib,
    "proxmox_vm": _proxmox_vm,
    "rancher": _rancher,
}


def of(minion: Minion, system: Any) -> Health:
    """What was learnt before a failure stands. An expired certificate may be its cause."""
    if str(system) not in _SYSTEMS:
        raise InputError(f"system: need one of {', '.join(_SYSTEMS)}.")
    health = Health()
    try:
        _SYSTEMS[system](minion, health)
    except EstateError as err:
        health.problems.append(str(err))
    return health
