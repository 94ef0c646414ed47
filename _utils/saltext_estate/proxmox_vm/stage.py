"""A minion's side of a stage of VMs, and its health check."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.net import certificates
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.health import with_short_api_timeout
from saltext_estate.core.providers.minion import Minion
from saltext_estate.core.runtime.pillar_loader import require_rendered

from . import commands, pillar
from .cluster import Cluster
from .nodes import declarations
from .nodes.lookup import NodeLookup


def converge(
    nodes: NodeLookup, names: list[str], dropped: Mapping[str, str], dry_run: bool
) -> dict[str, Result]:
    """
    Bring these VMs to their declared state over one connection, and return each one's result.

    ``dropped`` has those that have left pillar, as ``declarations.find_declarations`` returns them.
    """
    minion = nodes.minion
    declarations.refuse_deleting_nodes(require_rendered(minion.pillar))
    config = pillar.load(minion.pillar, minion.functions["sdb.get"])
    with closing(Cluster(config, minion.opts, nodes, may_restart=True)) as cluster:
        results = commands.remove_dropped_vms(cluster, dropped, dry_run)  # this frees their addresses
        results |= commands.converge_vms(cluster, [name for name in names if name not in dropped], dry_run)
    mismatch = Result.failure("Its minion's pillar and the master's differ on whether this VM is declared.")
    return {name: results.get(name, mismatch).under(name) for name in names}


def check_health(minion: Minion, health: Health) -> None:
    """Add the server's certificate, and a problem for each declared VM that is missing, down or pending."""
    config = pillar.load(with_short_api_timeout(minion.pillar, pillar.KEY), minion.functions["sdb.get"])
    health.certificates = certificates.read_server_expiry(config.url)
    with closing(Cluster(config, minion.opts, None)) as cluster:
        rows = {row["name"]: row for row in commands.list_vms(cluster) if row["managed"]}
    for name, vm in config.vms.items():
        state = rows[name]["status"] if name in rows else "missing"
        if vm.ensure == "present" and state != "running" and (vm.started or state != "stopped"):
            health.problems.append(f"VM {name} is {state}.")
        elif vm.ensure == "present" and state == "running" and rows[name]["pending"]:
            health.problems.append(f"VM {name} needs a restart for {format_names(rows[name]['pending'])}.")
