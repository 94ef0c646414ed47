"""A minion's side of a stage of VMs, and its health check."""

from __future__ import annotations

from contextlib import closing

from saltext_estate.core.net import certificates
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.minion import Minion
from saltext_estate.core.runtime.pillar_loader import require_rendered

from . import commands, node_vms, pillar
from .cluster import Cluster

_SHORT_API_TIMEOUT = {"timeouts": {"api": 2}}  # a status should report an outage, not wait for its end


def converge(minion: Minion, names: list[str], dry_run: bool) -> dict[str, Result]:
    """Bring these VMs to their declared state over one connection, and return each one's result."""
    node_vms.refuse_deleting_nodes(require_rendered(minion.pillar))
    config = pillar.load(minion.pillar, minion.functions["sdb.get"])
    with closing(Cluster(config, minion.opts["cachedir"])) as cluster:
        results = commands.converge_vms(cluster, names, dry_run)
    undeclared = Result.failure("Its minion's pillar does not declare this VM.")
    return {name: results.get(name, undeclared).under(name) for name in names}


def check_health(minion: Minion, health: Health) -> None:
    """Add the server's certificate, and a problem for each declared VM that is missing or should run."""
    pillar_data = diff.deep_merge(require_rendered(minion.pillar), {pillar.KEY: _SHORT_API_TIMEOUT})
    config = pillar.load(pillar_data, minion.functions["sdb.get"])
    health.certificates = certificates.read_server_expiry(config.url)
    with closing(Cluster(config, minion.opts["cachedir"])) as cluster:
        states = {vm["name"]: vm["status"] for vm in commands.list_vms(cluster) if vm["managed"]}
    for name, vm in config.vms.items():
        state = states.get(name, "missing")
        if vm.ensure == "present" and state != "running" and (vm.started or state != "stopped"):
            health.problems.append(f"VM {name} is {state}.")
