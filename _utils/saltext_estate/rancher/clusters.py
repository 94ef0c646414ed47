"""Lists, creates, updates and deletes clusters, and waits until they are active."""

from __future__ import annotations

import logging
from contextlib import suppress

from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline

from . import masking, specs, versions
from .client import FORBIDDEN_OR_NOT_FOUND, JsonObject, RancherClient, poll
from .config import Cluster
from .lookup import V1_CLUSTERS_PATH, LiveCluster, find_cluster, require_cluster
from .manager import Manager
from .specs import NAMESPACE, RKE_CONFIG

log = logging.getLogger(__name__)

# A cluster's state flickers after a change, so it must be active in this many checks, a second apart.
_ACTIVE_CHECKS = 3


def list_clusters(client: RancherClient) -> dict[str, JsonObject]:
    """
    Return a summary of every cluster by name.

    A cluster that is being removed is left out if a new cluster already has its name.
    """
    resources = sorted(
        client.iter_collection("/v3/clusters"), key=lambda resource: not resource.get("removed")
    )
    summaries = {resource["name"]: _summarise(client, resource) for resource in resources}
    return dict(sorted(summaries.items()))


def _summarise(client: RancherClient, resource: JsonObject) -> JsonObject:
    rke_config = resource.get(RKE_CONFIG)
    kind = "rke1" if rke_config is not None else resource.get("provider") or resource.get("driver") or None
    running_version = (resource.get("version") or {}).get("gitVersion")
    return {
        "id": resource["id"],
        "type": kind,
        "state": resource.get("state"),
        "message": client.mask_message(resource["name"], resource.get("transitioningMessage")),
        "kubernetes_version": running_version or (rke_config or {}).get("kubernetesVersion"),
        "nodes": resource.get("nodeCount", 0),
    }


def ensure_present(manager: Manager, name: str, edits: Edits) -> None:
    """Create the declared cluster ``name``, or update the fields of it that differ from pillar."""
    client = manager.client
    declared = manager.declared_cluster(name)
    if declared.ensure == "absent":
        raise InputError(f"pillar rancher:clusters:{name}: it is declared absent.")
    if declared.kind == "rke1" and not client.supports_rke1:
        raise InputError(
            f"pillar rancher:clusters:{name}:type: Rancher {client.server_version} has no RKE1, "
            "which ended with 2.11. Use rke2 or k3s."
        )
    writer = _ClusterWriter(manager, name, declared)
    if not edits.test:
        writer.record_sdb_values()
    try:
        poll(lambda: writer.attempt(edits), client.access.timeouts.api)
    except EstateError as error:
        # No cause: Rancher's own text can quote a secret of the cluster's settings.
        raise EstateError(writer.mask(error)) from None


class _ClusterWriter:
    """Creates or updates one cluster, and remembers between attempts what it has already sent."""

    def __init__(self, manager: Manager, name: str, declared: Cluster) -> None:
        settings = manager.resolve_settings(name, declared.settings)
        self._manager = manager
        self._client = manager.client
        self._name = name
        self._kind = declared.kind
        self._desired = specs.build_desired(declared, settings)
        self._sdb_values = masking.find_sdb_values(declared.settings, settings)
        self._sdb_record = manager.sdb_record(name)
        self._last_read: JsonObject = {}
        self._was_created = False
        self._sent_changes: JsonObject = {}  # those of the last update, whose response may have been lost

    def record_sdb_values(self) -> None:
        """Store digests of the current ``sdb://`` values, so that later runs still mask them."""
        self._sdb_record.add(self._sdb_values)

    def mask(self, error: EstateError) -> str:
        """Return an error's text without the secrets of the declared or the live cluster."""
        return self._manager.message_redactor(self._name, self._last_read).mask_text(str(error))

    def attempt(self, edits: Edits) -> None:
        """Read the cluster and then write it, so that a write whose response was lost is not repeated."""
        cluster = find_cluster(self._client, self._name)
        if cluster and cluster.is_being_removed:
            raise TransientError(f"Rancher is still removing an earlier {self._name}.")
        if cluster and cluster.kind != self._kind:
            if self._was_created:  # /v3 can show a cluster of /v1 before /v1 does
                raise TransientError(f"Rancher does not show the new cluster {self._name}.")
            raise InputError(
                f"Rancher has a cluster {self._name} that is {cluster.kind}, and pillar says {self._kind}."
            )
        self._last_read = cluster.resource if cluster else {}
        try:
            if cluster:
                self._update(cluster, edits)
            else:
                self._create(edits)
        except (ApiError, UnknownOutcomeError) as error:
            if isinstance(error, ApiError) and error.status != 409:
                raise
            raise TransientError(str(error)) from error

    def _create(self, edits: Edits) -> None:
        """Send the new cluster once. A real run then raises TransientError, to read it back."""
        if self._kind == "rke1":
            path = "/v3/clusters"
            body = {**self._desired, "type": "cluster", "name": self._name}
        else:
            path = V1_CLUSTERS_PATH
            body = {
                **self._desired,
                "type": "provisioning.cattle.io.cluster",
                "apiVersion": "provisioning.cattle.io/v1",
                "kind": "Cluster",
                "metadata": self._desired["metadata"] | {"name": self._name, "namespace": NAMESPACE},
            }
        if not self._was_created:
            self._check_version(self._desired, None)
            log.debug("Cluster %s needs to be created as %s (test=%s)", self._name, self._kind, edits.test)
            try:
                edits.do("cluster", None, self._kind, lambda: self._client.request("POST", path, json=body))
            except UnknownOutcomeError:
                edits.do("cluster", None, self._kind)
                raise
        if not edits.test:
            self._was_created = True
            raise TransientError(f"Rancher does not show the new cluster {self._name}.")

    def _update(self, cluster: LiveCluster, edits: Edits) -> None:
        """Send the fields that differ, and fail if Rancher's response lacks any of them."""
        live = cluster.resource
        patch = specs.build_patch(live, self._desired)
        log.debug("Cluster %s differs from pillar under the keys %s", self._name, list(patch))
        if not patch:
            edits.changes.update(self._sent_changes)
            return
        changes = self._masked_changes(live, patch)
        if not self._was_created:
            specs.check_changeable(self._name, changes)
            self._check_version(patch, cluster.id)
        if not edits.test:
            body = (
                specs.build_v3_update(live, patch) if self._kind == "rke1" else diff.deep_merge(live, patch)
            )
            self._sent_changes = changes
            updated = self._client.request("PUT", cluster.path, json=body)
            remaining_patch = specs.build_patch(updated, self._desired)
            if remaining_patch:
                ignored = specs.describe_patch(updated, remaining_patch)
                edits.changes.update(
                    {path: change for path, change in changes.items() if path not in ignored}
                )
                raise EstateError(
                    f"Rancher did not keep {', '.join(ignored)}. Check the spelling and the value."
                )
        edits.changes.update(changes)

    def _masked_changes(self, live: JsonObject, patch: JsonObject) -> JsonObject:
        """Return the changes that sending ``patch`` makes, with their secrets masked."""
        changes = specs.describe_patch(live, patch)
        former_secrets = self._sdb_record.find_in([change["old"] for change in changes.values()])
        redactor = masking.build_change_redactor(self._sdb_values + former_secrets, [changes])
        return redactor.mask_changes(changes, live, self._desired)

    def _check_version(self, fields: JsonObject, cluster_id: str | None) -> None:
        """Refuse the Kubernetes version in ``fields``, if it has one that cannot be installed."""
        version = specs.get_kubernetes_version(fields)
        if version:
            offered = versions.fetch_offered(self._client, self._kind)
            running = versions.fetch_running(self._client, cluster_id)
            versions.check_installable(self._name, str(version), offered, running)


def ensure_absent(manager: Manager, name: str, edits: Edits) -> None:
    """Delete the cluster ``name``, if it is a custom cluster that ``allow_delete`` names."""
    client = manager.client
    cluster = find_cluster(client, name)
    if not cluster:
        return
    if name not in client.access.allow_delete:
        raise InputError(f"To delete the cluster {name}, name it in pillar rancher:allow_delete.")
    is_local = cluster.id == "local" or cluster.resource.get("internal")
    if is_local or cluster.kind not in ("rke1", "rke2", "k3s"):
        raise InputError(f"{name} is not a custom cluster, so this pack does not delete it.")
    edits.do("cluster", cluster.kind, None, lambda: _delete_and_wait(client, cluster))
    if not edits.test:
        manager.sdb_record(name).delete()


def _delete_and_wait(client: RancherClient, cluster: LiveCluster) -> None:
    """
    Delete a cluster, and wait until neither API shows it.

    A 403 counts as "gone" only once the deletion has begun. Before that, it means a missing permission.
    """
    deletion_began = cluster.is_being_removed
    paths = [cluster.path, f"/v3/clusters/{cluster.id}"] if cluster.id else [cluster.path]

    def check_gone() -> None:
        nonlocal deletion_began
        for path in paths:
            resource = client.get(path, FORBIDDEN_OR_NOT_FOUND if deletion_began else (404,))
            if not resource:
                continue
            deletion_began = True
            is_being_removed = resource.get("removed") or resource.get("metadata", {}).get(
                "deletionTimestamp"
            )
            if path == cluster.path and not is_being_removed:
                with suppress(UnknownOutcomeError):  # the next attempt shows whether it arrived
                    client.request("DELETE", path)
            message = client.mask_message(cluster.name, resource.get("transitioningMessage"))
            raise TransientError(f"{cluster.name} is still being removed. {message}".strip())

    poll(check_gone, client.access.timeouts.active)


def _inactive_reason(client: RancherClient, cluster: LiveCluster) -> str:
    """
    Return why a cluster is not active, or an empty string if it is.

    ``status.ready`` cannot be used: it says only that the cluster has been ready at some time.
    """
    resource = cluster.resource
    if cluster.kind != "rke1":
        status = resource.get("status") or {}
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        for condition_type in ("Updated", "Ready"):
            condition = conditions.get(condition_type, {})
            if condition.get("status") != "True":
                message = client.mask_message(cluster.name, condition.get("message"))
                return message or f"not {condition_type.lower()}"
        if status.get("observedGeneration", 0) < resource["metadata"].get("generation", 0):
            return "Rancher has not processed the last change yet"
        resource = client.get(f"/v3/clusters/{cluster.id}", FORBIDDEN_OR_NOT_FOUND) or {}
    is_disconnected = any(
        condition["type"] == "Connected" and condition["status"] != "True"
        for condition in resource.get("conditions") or ()
    )
    if resource.get("state") == "active":
        return "not connected" if is_disconnected else ""
    message = client.mask_message(cluster.name, resource.get("transitioningMessage"))
    return ": ".join(filter(None, (resource.get("state", "unknown"), message)))


def wait_until_active(manager: Manager, name: str, edits: Edits, recently_changed: bool = False) -> str:
    """
    Wait until the cluster is active, and return the state's comment. A dry run does not wait.

    One good check is enough, unless the cluster was ``recently_changed`` or is seen to be inactive.
    """
    client = manager.client
    if edits.test:
        cluster = find_cluster(client, name)
        reason = _inactive_reason(client, cluster) if cluster else "it does not exist yet"
        return f"Would wait for {name}: {reason}." if reason else f"{name} is active."
    checks_needed = _ACTIVE_CHECKS if recently_changed else 1

    def check_stays_active() -> None:
        nonlocal checks_needed
        for check_number in range(checks_needed):
            if check_number:
                Deadline(1).sleep()
            reason = _inactive_reason(client, require_cluster(client, name))
            if reason:
                checks_needed = _ACTIVE_CHECKS
                raise TransientError(f"{name} is not active: {reason}")
        log.debug("Cluster %s was active in %d checks in a row", name, checks_needed)

    poll(check_stays_active, client.access.timeouts.active)
    return f"{name} is active."
