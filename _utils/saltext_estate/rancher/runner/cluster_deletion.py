"""Deletes a cluster with its nodes, and only then their VMs and their minions' keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.rancher.config import Timeouts
from saltext_estate.rancher.maintenance.node_removal import LeavingNode

from . import leaving_nodes
from .manager_client import ManagerClient
from .steps import Steps

_TIMEOUT_SECONDS = 3600


def run(
    opts: Mapping[str, Any],
    client: ManagerClient,
    name: str,
    handler: str,
    dry_run: bool,
    emit: progress.ProgressCallback,
) -> dict[str, Result]:
    """Run ``handler``, which is ``absent`` or ``dropped``, and delete what is left of the nodes."""
    steps = Steps(opts, client, name, Timeouts().model_dump(), dry_run, emit)

    def delete() -> None:
        response = steps.run(steps.cluster_row_id, handler, _TIMEOUT_SECONDS, test=dry_run)
        for node in response["leaving"]:
            leaving_nodes.remove(steps, LeavingNode(*node))
        if response["leaving"] and not dry_run:  # this ends the cluster's record
            client.run_handler(handler, cluster=name, test=False)

    return steps.finish(delete)
