"""Compare the objects of a Helm release with the live ones in the cluster."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube
from saltext_estate.core.plan import diff

_FIELD_MANAGER = "helm"
_NAME_ANNOTATION = "meta.helm.sh/release-name"
_NAMESPACE_ANNOTATION = "meta.helm.sh/release-namespace"
_HELM_LABELS = {"app.kubernetes.io/managed-by": "Helm"}

Identity = tuple[str, str, str, str]  # API group, kind, namespace and name


def owning_release(item: kube.KubeObject) -> str | None:
    """Return ``NAMESPACE/NAME`` of the release that a live object belongs to, if any."""
    annotations = item["metadata"].get("annotations", {})
    name = annotations.get(_NAME_ANNOTATION)
    return f"{annotations.get(_NAMESPACE_ANNOTATION)}/{name}" if name else None


def is_kept(item: kube.KubeObject) -> bool:
    """Return whether an object tells Helm never to delete it."""
    return bool(get_nested(item, "metadata", "annotations", "helm.sh/resource-policy") == "keep")


class ReleaseObjects:
    """Look up, check and delete the live objects of one release."""

    def __init__(self, api: kube.KubeClient, namespace: str, name: str) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name

    def find_drift(self, objects: Iterable[kube.KubeObject]) -> dict[str, str]:
        """Return ``missing`` or ``edited`` for each object that is not as Helm left it, by display name."""
        drift = {}
        for item in objects:
            live = self._api.find(item, self._namespace)
            if live is None and not kube.is_self_deleting(item):
                drift[kube.display_name(item)] = "missing"
            elif live and self._is_edited(item, live):
                drift[kube.display_name(item)] = "edited"
        return drift

    def find_absent(self, objects: Iterable[kube.KubeObject]) -> list[kube.KubeObject]:
        """Return those of the objects that do not exist in the cluster."""
        return [item for item in objects if self._api.find(item, self._namespace) is None]

    def find_obsolete(
        self, former: Iterable[kube.KubeObject], current: Iterable[kube.KubeObject]
    ) -> list[kube.KubeObject]:
        """Return the objects that only ``former`` has, if the release still owns them and may delete them."""
        needed = {self._identity(item) for item in current}
        candidates = {self._identity(item): item for item in former}
        obsolete = []
        for identity, item in candidates.items():
            live = None if identity in needed else self._api.find(item, self._namespace)
            if not live or "deletionTimestamp" in live["metadata"]:
                continue
            if owning_release(live) == f"{self._namespace}/{self._name}" and not is_kept(live):
                obsolete.append(item)
        return obsolete

    def read_uid(self, item: kube.KubeObject) -> str | None:
        """Return the uid of the live object, if there is one."""
        uid: str | None = get_nested(self._api.find(item, self._namespace), "metadata", "uid")
        return uid

    def delete(self, item: kube.KubeObject) -> None:
        """Delete an object, and let the cluster remove its dependents in the background."""
        self._api.delete(self._api.object_path(item, self._namespace), propagation_policy="Background")

    def check(
        self, objects: Iterable[kube.KubeObject], former: Iterable[kube.KubeObject], server_side: bool
    ) -> None:
        """Raise if the API server would refuse an object. Helm's own dry run does not ask it."""
        former_by_identity = {self._identity(item): item for item in former}
        for item in objects:
            path = self._api.object_path(item, self._namespace)
            with kube.errors_named_for(item):
                if self._api.get(path) is None:
                    self._api.check_creatable(
                        self._with_helm_metadata(item), self._namespace, strict=server_side
                    )
                elif server_side:
                    self._api.server_side_apply(
                        path, self._with_helm_metadata(item), dry_run=True, manager=_FIELD_MANAGER
                    )
                else:
                    patch = _merge_patch(former_by_identity.get(self._identity(item), {}), item)
                    self._api.patch(path, patch, dry_run=True)

    def _identity(self, item: kube.KubeObject) -> Identity:
        """Return what identifies an object, whichever version of its API a chart uses."""
        metadata = item["metadata"]
        group = item["apiVersion"].rpartition("/")[0]
        namespace = metadata.get("namespace") or self._namespace
        return group, item["kind"], namespace if self._api.is_namespaced(item) else "", metadata["name"]

    def _with_helm_metadata(self, item: kube.KubeObject) -> kube.KubeObject:
        annotations = {_NAME_ANNOTATION: self._name, _NAMESPACE_ANNOTATION: self._namespace}
        return diff.deep_merge(item, {"metadata": {"labels": _HELM_LABELS, "annotations": annotations}})

    def _is_edited(self, item: kube.KubeObject, live: kube.KubeObject) -> bool:
        """
        Return whether Helm would take a field back from kubectl, or put back one that nobody owns any more.

        What a controller changes, such as an autoscaler or a CA injector, is not drift.
        """
        path = self._api.object_path(item, self._namespace)
        try:
            restored = self._api.server_side_apply(
                path, self._with_helm_metadata(item), dry_run=True, manager=_FIELD_MANAGER
            )
        except kube.RejectedError:  # Helm 3 installs objects that server-side apply refuses
            return False
        if not kube.compare_objects(live, restored):
            return False
        if live["metadata"]["resourceVersion"] != restored["metadata"]["resourceVersion"]:
            raise kube.ConflictError(f"{kube.display_name(item)} keeps being changed by somebody else.")
        before = _owned_fields(live)
        after = _owned_fields(restored)
        managers = {owner[0] for owner in before | after if before.get(owner) != after.get(owner)}
        return managers == {_FIELD_MANAGER} or any(manager.startswith("kubectl") for manager in managers)


def _owned_fields(item: kube.KubeObject) -> dict[tuple[str, str, str], Any]:
    """Return the fields by their manager, operation and subresource."""
    return {
        (entry.get("manager", ""), entry["operation"], entry.get("subresource", "")): entry.get("fieldsV1")
        for entry in item["metadata"].get("managedFields", ())
    }


def _merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON merge patch that sets ``new`` and removes what only ``old`` has."""
    patch: dict[str, Any] = dict.fromkeys(old)
    for key, value in new.items():
        is_nested = isinstance(value, Mapping) and isinstance(old.get(key), Mapping)
        patch[key] = _merge_patch(old[key], value) if is_nested else value
    return patch
