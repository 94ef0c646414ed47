"""Reaches a cluster's Kubernetes API through Rancher's proxy, with the API key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import TransientError
from saltext_estate.core.net import node_drain
from saltext_estate.core.net.quorum import NodeHealth
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.rancher.client import JsonObject, RancherClient, poll
from saltext_estate.rancher.lookup import LiveCluster
from saltext_estate.rancher.members import Member


class KubeProxy:
    """Implements ``node_drain.KubeApi``."""

    def __init__(self, client: RancherClient, cluster: LiveCluster) -> None:
        self._client = client
        self._root = f"/k8s/clusters/{cluster.id}"

    def list_objects(self, path: str, **selectors: str) -> list[JsonObject]:
        """Return all the objects of a collection. The only selector is ``field_selector``."""
        parameters = {"fieldSelector": selectors.get("field_selector")}
        return list(self._request_patiently("GET", path, params=parameters)["items"] or ())

    def patch(self, path: str, body: Mapping[str, Any]) -> None:
        """Change an object with a JSON merge patch."""
        headers = {"Content-Type": "application/merge-patch+json"}
        self._request_patiently("PATCH", path, json=body, headers=headers)

    def evict(self, path: str, eviction: Mapping[str, Any]) -> None:
        """Post an eviction. It is no error if the pod is already gone."""
        try:
            self._request("POST", path, json=eviction)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def read_node(self, name: str) -> JsonObject | None:
        """Return a node, or None. Unlike the other reads, this raises TransientError at once in an outage."""
        try:
            return dict(self._request("GET", f"/api/v1/nodes/{name}"))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def read_health(self, members: Mapping[str, Member]) -> dict[str, NodeHealth]:
        """Return the members that Kubernetes has, and keeps. Rancher's own view of them can be late."""
        is_built = any(member.is_in_kubernetes for member in members.values())
        nodes = self.list_objects("/api/v1/nodes") if is_built else []
        readiness = {node["metadata"]["name"]: node_drain.is_ready(node) for node in nodes}
        return {
            name: NodeHealth(member.roles, readiness[name])
            for name, member in members.items()
            if name in readiness and not member.is_being_removed
        }

    def _request_patiently(self, method: str, path: str, **options: Any) -> Any:
        return poll(lambda: self._request(method, path, **options), self._client.access.timeouts.api)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        """Send a request that is safe to repeat. The proxy answers 500 while the cluster's agent moves."""
        try:
            return self._client.request_once(method, self._root + path, **options)
        except (ApiError, UnknownOutcomeError) as error:
            if isinstance(error, ApiError) and error.status < 500:
                raise
            raise TransientError(str(error)) from error
