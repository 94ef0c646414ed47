"""Lists, creates, adopts and updates clusters."""

from __future__ import annotations

import dataclasses
import logging
from functools import partial

from saltext_estate.core.errors import EstateError, InputError, PlanExceededError, TransientError
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder

from .client import JsonObject, RancherClient, poll
from .config import Cluster
from .lookup import V1_CLUSTERS_PATH, LiveCluster, find_cluster, get_uid
from .maintenance import node_removal
from .manager import Manager
from .members import Member, fetch_kubernetes_nodes
from .removal import tracking
from .removal.leftovers import Leftovers
from .removal.tracking import CLUSTER
from .rollout import snapshots, upgrade
from .settings import mark, masking, specs, versions
from .settings.specs import NAMESPACE, RKE_CONFIG

log = logging.getLogger(__name__)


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


def ensure_present(manager: Manager, name: str, recorder: Recorder, list_fields: bool = False) -> None:
    """
    Create the declared cluster ``name``, or update the fields of it that differ from pillar.

    This also deals with whatever has left its pillar. With ``list_fields``, a new cluster's changes have each
    of its fields, and not only its kind.
    """
    client = manager.client
    declared = manager.declared_cluster(name)
    if declared.ensure == "absent":
        raise InputError(f"pillar rancher:clusters:{name}: it is declared absent.")
    if declared.kind == "rke1" and not client.supports_rke1:
        raise InputError(
            f"pillar rancher:clusters:{name}:type: Rancher {client.server_version} has no RKE1, "
            "which ended with 2.11. Use rke2 or k3s."
        )
    record = manager.open_ownership(name, recorder.dry_run)
    writer = _ClusterWriter(manager, name, declared, record, list_fields)
    if not recorder.dry_run:
        writer.record_sdb_values()
    try:
        writer.write(recorder)
    except PlanExceededError:
        raise
    except EstateError as error:
        # No cause: Rancher's own text can quote a secret of the cluster's settings.
        raise EstateError(writer.mask(error)) from None
    leftovers = Leftovers(manager, record, recorder)
    if writer.cluster:
        leftovers.undo_fields(writer.cluster, writer.desired)
        leftovers.undo_nodes(writer.cluster, declared.nodes)
    leftovers.remove_kubeconfigs(declared.kubeconfig)


class _ClusterWriter:
    """Creates or updates one cluster, and remembers between attempts what it has already sent."""

    def __init__(
        self, manager: Manager, name: str, declared: Cluster, record: OwnershipRecord, list_fields: bool
    ) -> None:
        settings = manager.resolve_settings(name, declared.settings)
        self._manager = manager
        self._client = manager.client
        self._name = name
        self._declared = declared
        self._kind = declared.kind
        self._list_fields = list_fields
        self.desired = specs.build_desired(declared, settings)
        self._sdb_values = masking.find_sdb_values(declared.settings, settings)
        self._sdb_record = manager.sdb_record(name)
        self._record = record
        self.cluster: LiveCluster | None = None  # as it was last read
        self._was_created = False
        self._members: dict[str, Member] = {}  # those that an upgrade would work on
        self._awaits_snapshot = False
        self._has_snapshot = False
        self._sent_changes: list[Change] = []  # those of the last update, whose response may have been lost

    def record_sdb_values(self) -> None:
        """Store digests of the current ``sdb://`` values, so that later runs still mask them."""
        self._sdb_record.add(self._sdb_values)

    def mask(self, error: EstateError) -> str:
        """Return an error's text without the secrets of the declared or the live cluster."""
        live = self.cluster.resource if self.cluster else {}
        return self._manager.message_redactor(self._name, live).mask_text(str(error))

    def write(self, recorder: Recorder) -> None:
        """Create or update the cluster. An upgrade is checked, then gets its snapshot, and is then sent."""
        seconds = self._client.access.timeouts.api
        poll(partial(self._attempt, recorder), seconds)
        if self.cluster and self._awaits_snapshot:
            names = snapshots.take(self._client, self.cluster, self._members, recorder)
            if names:
                recorder.warnings.append(f"To undo the upgrade, restore the snapshot {names[0]}.")
            self._has_snapshot = True
            poll(partial(self._attempt, recorder), seconds)

    def _attempt(self, recorder: Recorder) -> None:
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
        self.cluster = cluster
        try:
            if cluster:
                self._update(cluster, recorder)
            else:
                self._create(recorder)
        except (ApiError, UnknownOutcomeError) as error:
            if isinstance(error, ApiError) and error.status != 409:
                raise
            raise TransientError(str(error)) from error

    def _create(self, recorder: Recorder) -> None:
        """Send the new cluster once. A real run then raises TransientError, to read it back."""
        fields = diff.deep_merge(self.desired, mark.build_patch(self._kind, self._name))
        if self._kind == "rke1":
            path = "/v3/clusters"
            body = {**fields, "type": "cluster", "name": self._name}
        else:
            path = V1_CLUSTERS_PATH
            body = {
                **fields,
                "type": "provisioning.cattle.io.cluster",
                "apiVersion": "provisioning.cattle.io/v1",
                "kind": "Cluster",
                "metadata": fields["metadata"] | {"name": self._name, "namespace": NAMESPACE},
            }
        if not self._was_created:
            self._check_version(self.desired, None)
            log.debug(
                "Cluster %s needs to be created as %s (test=%s)", self._name, self._kind, recorder.dry_run
            )
            changes = self._describe_creation(recorder)
            try:
                recorder.apply_all(changes, partial(self._send_creation, path, body))
            except UnknownOutcomeError:
                recorder.apply_all(changes)
                raise
        if not recorder.dry_run:
            self._was_created = True
            raise TransientError(f"Rancher does not show the new cluster {self._name}.")

    def _send_creation(self, path: str, body: JsonObject) -> None:
        tracking.track_creation(self._record, self._name, self.desired)
        try:
            self._client.request("POST", path, json=body)
        except EstateError as error:
            if not isinstance(error, UnknownOutcomeError):  # a cluster of this name would be another client's
                tracking.drop_cluster(self._record)
            raise

    def _describe_creation(self, recorder: Recorder) -> list[Change]:
        attributes = {"": describe_change(None, self._kind)}
        desired = {"": self.desired}
        creation = recorder.describe(
            Action.CREATE, CLUSTER, self._name, attributes, desired=desired, path=[CLUSTER]
        )
        fields = self._describe_patch(recorder, Action.CREATE, {}, self.desired)
        return [creation, fields] if self._list_fields else [creation]

    def _update(self, cluster: LiveCluster, recorder: Recorder) -> None:
        """Send the fields that differ, with the mark if the cluster is to be adopted."""
        live = cluster.resource
        if not self._declared.adopt:
            mark.require_marked(self._name, live)
        tracking.track_cluster(self._record, cluster, self.desired, partial(self._mask_differences, live))
        desired = self.desired
        version = self._declared.kubernetes_version
        is_held_back = upgrade.is_held_back(cluster, version, self._record, recorder)
        if is_held_back:
            desired = specs.without_kubernetes_version(desired)
        patch = specs.build_patch(live, desired)
        log.debug("Cluster %s differs from pillar under the keys %s", self._name, list(patch))
        if patch and not self._was_created:
            specs.check_changeable(
                self._name, self._mask_differences(live, specs.describe_patch(live, patch))
            )
            self._check_version(patch, cluster.id)
        if self._is_upgrade(cluster, patch, recorder.dry_run):
            if not self._has_snapshot:
                self._awaits_snapshot = True
                return
            if self._declared.drain:
                drain_patch = upgrade.build_drain_patch(cluster, desired, self._client.access.timeouts.drain)
                patch = diff.deep_merge(patch, specs.build_patch(live, drain_patch))
        changes = [self._describe_patch(recorder, Action.UPDATE, live, patch)] if patch else []
        if not mark.is_marked(self._name, live):
            changes.append(self._describe_adoption(recorder, cluster))
            patch = diff.deep_merge(patch, mark.build_patch(self._kind, self._name))
        if changes:
            recorder.apply_all(changes, partial(self._send_update, cluster, patch, changes, recorder))
        else:
            recorder.apply_all(self._sent_changes)
        is_live = not recorder.dry_run or not specs.get_kubernetes_version(patch)
        if version and is_live and not is_held_back:
            tracking.track_version(self._record, cluster, version)

    def _is_upgrade(self, cluster: LiveCluster, patch: JsonObject, dry_run: bool) -> bool:
        """Return whether ``patch`` upgrades running nodes. Raise EstateError if they are not fit for it."""
        version = specs.get_kubernetes_version(patch)
        members = fetch_kubernetes_nodes(self._client, cluster.id) if version else {}
        if not upgrade.is_upgrade(version, members):
            return False
        if dry_run and any(member.is_dead for member in members.values()):
            removed = node_removal.find_admitted(self._manager, self._name)  # the dead ones go first
            members = {name: item for name, item in members.items() if not (item.is_dead and name in removed)}
        upgrade.require_ready_nodes(self._name, members)
        self._members = members
        return True

    def _describe_adoption(self, recorder: Recorder, cluster: LiveCluster) -> Change:
        attributes = {"managed": describe_change(False, True)}
        desired = {"(takeover)": get_uid(cluster.resource)}
        return recorder.describe(
            Action.UPDATE, CLUSTER, self._name, attributes, desired=desired, importing=True
        )

    def _send_update(
        self, cluster: LiveCluster, patch: JsonObject, changes: list[Change], recorder: Recorder
    ) -> None:
        """Send ``patch``. If Rancher keeps only some of it, record that part and fail."""
        live = cluster.resource
        body = specs.build_v3_update(live, patch) if self._kind == "rke1" else diff.deep_merge(live, patch)
        self._sent_changes = changes
        updated = self._client.request("PUT", cluster.path, json=body)
        ignored = specs.describe_patch(updated, specs.build_patch(updated, patch))
        if not ignored:
            return
        for change in changes:
            kept = {path: values for path, values in change.attributes.items() if path not in ignored}
            if kept:
                recorder.apply(dataclasses.replace(change, attributes=kept))
        raise EstateError(f"Rancher did not keep {', '.join(ignored)}. Check the spelling and the value.")

    def _describe_patch(
        self, recorder: Recorder, action: Action, live: JsonObject, patch: JsonObject
    ) -> Change:
        """Return the change that sending ``patch`` makes, with its secrets masked."""
        differences = specs.describe_patch(live, patch)
        desired = {path: values["new"] for path, values in differences.items()}
        # A password that Rancher withholds is sent, but never differs.
        desired["(sdb values)"] = self._sdb_values
        attributes = self._mask_differences(live, differences)
        disruptive = action is Action.UPDATE and specs.restarts_nodes(patch)
        return recorder.describe(
            action, CLUSTER, self._name, attributes, desired=desired, disruptive=disruptive
        )

    def _mask_differences(self, live: JsonObject, differences: JsonObject) -> JsonObject:
        return masking.mask_differences(differences, self._sdb_values, self._sdb_record, live, self.desired)

    def _check_version(self, fields: JsonObject, cluster_id: str | None) -> None:
        """Refuse the Kubernetes version in ``fields``, if it has one that cannot be installed."""
        version = specs.get_kubernetes_version(fields)
        if version:
            offered = versions.fetch_offered(self._client, self._kind)
            running = versions.fetch_running(self._client, cluster_id)
            versions.check_installable(self._name, str(version), offered, running)
