"""
The requests that a dry run makes of the manager for a cluster whose nodes have all joined.

Each job costs a minion a process and a render of its pillar, so a plan sends these for all clusters in one.
A request that turns out to differ is sent as a job of its own, so a wrong guess here only costs time.
"""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.runtime.rpc import Arguments
from saltext_estate.rancher.config import Cluster


class Request(NamedTuple):
    """A call of one of ``rancher.handlers``."""

    handler: str
    arguments: Arguments

    @property
    def key(self) -> str:
        """A text that is the same for equal requests."""
        return hashing.sha256_of_json(self)


def list_requests(name: str, cluster: Cluster, excluded_vms: list[str]) -> list[Request]:
    """Return the requests for the cluster ``name``, in the order in which ``ClusterRun`` makes them."""
    requests = [
        Request("describe", {"clusters": [name]}),
        Request("survey", {"cluster": name, "excluded_vms": excluded_vms, "is_applying": False}),
    ]
    if cluster.nodes:
        facts = dict.fromkeys(cluster.nodes)
        requests.append(Request("standing", {"cluster": name, "facts": facts, "is_applying": False}))
    if cluster.has_restricted_labels:
        requests.append(Request("labels", {"cluster": name, "nodes": list(cluster.nodes), "test": True}))
    if cluster.kubeconfig:
        requests.append(Request("kubeconfig", {"cluster": name, "test": True}))
    return requests
