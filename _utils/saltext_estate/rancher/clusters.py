"""Finds, makes, changes and deletes clusters, and waits for them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline

from . import masking, pillar, specs, versions
from .client import NotYet, Object, RancherClient, wait
from .manager import Manager
from .specs import NAMESPACE, RKE

_PROVISIONING = "/v1/provisioning.cattle.io.clusters"
_STEADY = 3  # good looks in a row, a second apart, since "active" flickers


class Found(NamedTuple):
    name: str
    kind: str
    id: str | None  # in /v3, which a new cluster of /v1 gets only later
    content: Object
    is_leaving: bool

    @property
    def path(self) -> str:
        return (
            f"/v3/clusters/{self.id}" if self.kind == "rke1" else f"{_PROVISIONING}/{NAMESPACE}/{self.name}"
        )


def _from_v3(server: RancherClient, name: str) -> Found | None:
    """One that is being removed has freed its name."""
    rows = [row for row in server.rows("/v3/clusters", name=name) if str(row.get("name")).lower() == name]
    if not (row := min(rows, key=lambda row: bool(row.get("removed")), default=None)):
        return None
    kind = "rke1" if row.get(RKE) is not None else "not a custom cluster"
    return Found(name, kind, row["id"], row, bool(row.get("removed")))


def _from_v1(server: RancherClient, name: str) -> Found | None:
    """To a user who is no administrator, a cluster that does not exist is forbidden."""
    if not (row := server.get(f"{_PROVISIONING}/{NAMESPACE}/{name}", absent=(403, 404))):
        return None
    config, version = row["spec"].get("rkeConfig"), row["spec"].get("kubernetesVersion", "")
    kind = "k3s" if "+k3s" in version else "rke2"
    kind = "not a custom cluster" if config is None or config.get("machinePools") else kind
    own = (row.get("status") or {}).get("clusterName")
    return Found(name, kind, own, row, bool(row["metadata"].get("deletionTimestamp")))


def find(server: RancherClient, name: str) -> Found | None:
    try:
        pillar.check_name(name)
    except ValueError as err:
        raise InputError(f"{name}: {err}") from None
    return _from_v1(server, name) or _from_v3(server, name)


def need(server: RancherClient, name: str) -> Found:
    """With its id."""

    def look() -> Found:
        if not (found := find(server, name)) or found.is_leaving:
            raise EstateError(f"Rancher has no cluster {name}.")
        if not found.id:
            raise NotYet(f"Rancher has not given {name} an id.")
        return found

    return wait(look, server.access.timeouts.api)


def list_clusters(server: RancherClient) -> dict[str, Object]:
    def shown(row: Object) -> Object:
        kind = "rke1" if row.get(RKE) is not None else row.get("provider") or row.get("driver") or None
        version = (row.get("version") or {}).get("gitVersion") or (row.get(RKE) or {}).get(
            "kubernetesVersion"
        )
        return {
            "id": row["id"],
            "type": kind,
            "state": row.get("state"),
            "message": server.mask(row["name"], row.get("transitioningMessage")),
            "kubernetes_version": version,
            "nodes": row.get("nodeCount", 0),
        }

    rows = sorted(server.rows("/v3/clusters"), key=lambda row: not row.get("removed"))
    return dict(sorted({row["name"]: shown(row) for row in rows}.items()))


def ensure_present(manager: Manager, name: str, edits: Edits) -> None:
    server, wanted = manager.client, manager.declared(name)
    if wanted.ensure == "absent":
        raise InputError(f"pillar rancher:clusters:{name}: it is declared absent.")
    if wanted.kind == "rke1" and not server.has_rke1:
        raise InputError(
            f"pillar rancher:clusters:{name}:type: Rancher {server.version} has no RKE1, "
            "which ended with 2.11. Use rke2 or k3s."
        )
    settings = manager.resolved(name, wanted.settings)
    sdb_values = masking.from_sdb(wanted.settings, settings)
    record = manager.sdb_record(name)
    if not edits.test:
        record.add(sdb_values)
    goal = _Goal(server, name, wanted.kind, specs.declared(wanted, settings), sdb_values, record)
    try:
        wait(lambda: goal.reach(edits), server.access.timeouts.api)
    except EstateError as err:
        raise EstateError(manager.redactor(name, goal.live).mask_text(str(err))) from None


class _Goal:
    def __init__(
        self,
        server: RancherClient,
        name: str,
        kind: str,
        content: Object,
        sdb_values: list[str],
        record: masking.SdbRecord,
    ) -> None:
        self.live: Object = {}  # the cluster as it was last read
        self._server = server
        self._name = name
        self._kind = kind
        self._content = content
        self._sdb_values = sdb_values
        self._record = record
        self._is_made = False
        self._sent: Object = {}  # the last update, whose answer may have been lost

    def reach(self, edits: Edits) -> None:
        """Each try starts with a look, so one whose answer was lost is not made twice."""
        found = find(self._server, self._name)
        if found and found.is_leaving:
            raise NotYet(f"Rancher is still removing an earlier {self._name}.")
        if found and found.kind != self._kind:
            if self._is_made:  # /v3 can show a cluster of /v1 before /v1 does
                raise NotYet(f"Rancher does not show the new cluster {self._name}.")
            raise InputError(
                f"Rancher has a cluster {self._name} that is {found.kind}, and pillar says {self._kind}."
            )
        self.live = found.content if found else {}
        try:
            if found:
                self._update(found, edits)
            else:
                self._create(edits)
        except (ApiError, UnknownOutcomeError) as err:
            if isinstance(err, ApiError) and err.status != 409:
                raise
            raise NotYet(str(err)) from None

    def _create(self, edits: Edits) -> None:
        name, content = self._name, self._content
        if self._kind == "rke1":
            path, body = "/v3/clusters", {**content, "type": "cluster", "name": name}
        else:
            own = {"name": name, "namespace": NAMESPACE}
            kind = {
                "type": "provisioning.cattle.io.cluster",
                "apiVersion": "provisioning.cattle.io/v1",
                "kind": "Cluster",
            }
            path, body = _PROVISIONING, {**content, **kind, "metadata": content["metadata"] | own}
        if not self._is_made:
            self._check_version(content, None)
            try:
                edits.do("cluster", None, self._kind, lambda: self._server.call("POST", path, json=body))
            except UnknownOutcomeError:
                edits.do("cluster", None, self._kind)
                raise
        if not edits.test:
            self._is_made = True
            raise NotYet(f"Rancher does not show the new cluster {name}.")

    def _update(self, found: Found, edits: Edits) -> None:
        live = found.content
        if not (part := specs.differing(live, self._content)):
            edits.changes.update(self._sent)
            return
        changes = self._changes(live, part)
        if not self._is_made:
            specs.check(self._name, changes)
            self._check_version(part, found.id)
        if not edits.test:
            body = specs.for_merge(live, part) if self._kind == "rke1" else diff.deep_merge(live, part)
            self._sent = changes
            live = self._server.call("PUT", found.path, json=body)
            if left := specs.differing(live, self._content):
                ignored = specs.changes(live, left)
                edits.changes.update({path: one for path, one in changes.items() if path not in ignored})
                raise EstateError(
                    f"Rancher did not keep {', '.join(ignored)}. Check the spelling and the value."
                )
        edits.changes.update(changes)

    def _changes(self, live: Object, part: Object) -> Object:
        """Return the masked changes that sending ``part`` makes."""
        changes = specs.changes(live, part)
        former_secrets = self._record.find_in([sides["old"] for sides in changes.values()])
        redactor = masking.for_changes(self._sdb_values + former_secrets, [changes])
        return redactor.mask_changes(changes, live, self._content)

    def _check_version(self, content: Object, cluster_id: str | None) -> None:
        """Refuse the Kubernetes version in ``content``, if it has one that cannot be installed."""
        version = specs.version_of(content)
        if version:
            offered = versions.offered(self._server, self._kind)
            versions.check(self._name, str(version), offered, versions.running(self._server, cluster_id))


def ensure_absent(manager: Manager, name: str, edits: Edits) -> None:
    server = manager.client
    if not (found := find(server, name)):
        return
    if name not in server.access.allow_delete:
        raise InputError(f"To delete the cluster {name}, name it in pillar rancher:allow_delete.")
    if found.id == "local" or found.content.get("internal") or found.kind not in ("rke1", "rke2", "k3s"):
        raise InputError(f"{name} is not a custom cluster, so it is not ours to delete.")
    edits.do("cluster", found.kind, None, lambda: _delete(server, found))
    if not edits.test:
        manager.sdb_record(name).forget()


def _delete(server: RancherClient, found: Found) -> None:
    """403 means gone only once it has been asked to go."""
    is_asked = found.is_leaving
    paths = [found.path, f"/v3/clusters/{found.id}"] if found.id else [found.path]

    def gone() -> None:
        nonlocal is_asked
        for path in paths:
            if left := server.get(path, absent=(403, 404) if is_asked else (404,)):
                is_asked = True
                if path == found.path and not (
                    left.get("removed") or left.get("metadata", {}).get("deletionTimestamp")
                ):
                    with suppress(UnknownOutcomeError):
                        server.call("DELETE", path)
                message = server.mask(found.name, left.get("transitioningMessage"))
                raise NotYet(f"{found.name} is still being removed. {message}".strip())

    wait(gone, server.access.timeouts.active)


def why_not_active(server: RancherClient, found: Found) -> str:
    """Nothing, if it is. ``status.ready`` says only that it once was."""
    row: dict[str, Any] = found.content
    if found.kind != "rke1":
        status = row.get("status") or {}
        conditions = {one["type"]: one for one in status.get("conditions") or ()}
        for kind in ("Updated", "Ready"):
            if (one := conditions.get(kind, {})).get("status") != "True":
                return server.mask(found.name, one.get("message")) or f"not {kind.lower()}"
        if status.get("observedGeneration", 0) < row["metadata"].get("generation", 0):
            return "the last change has not been taken up"
        row = server.get(f"/v3/clusters/{found.id}", absent=(403, 404)) or {}
    is_cut_off = any(
        one["type"] == "Connected" and one["status"] != "True" for one in row.get("conditions") or ()
    )
    if row.get("state") == "active":
        return "not connected" if is_cut_off else ""
    message = server.mask(found.name, row.get("transitioningMessage"))
    return ": ".join(filter(None, (row.get("state", "unknown"), message)))


def wait_until_active(manager: Manager, name: str, edits: Edits, is_moving: bool = False) -> str:
    """One good look is enough, unless the cluster was seen to move, or ``is_moving`` says that it may."""
    server, good = manager.client, 0 if is_moving else _STEADY - 1
    if edits.test:
        reason = why_not_active(server, found) if (found := find(server, name)) else "it does not exist yet"
        return f"Would wait for {name}: {reason}." if reason else f"{name} is active."

    def steady() -> None:
        nonlocal good
        while not (reason := why_not_active(server, need(server, name))) and (good := good + 1) < _STEADY:
            Deadline(1).sleep()
        if reason:
            good = 0
            raise NotYet(f"{name} is not active: {reason}")

    wait(steady, server.access.timeouts.active)
    return f"{name} is active."
