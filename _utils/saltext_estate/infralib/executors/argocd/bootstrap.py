"""Installs Argo CD with Helm. From then on its own Application manages it."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.infralib import layout

from . import manifests
from .connection import Cluster
from .manifests import Declared

_GRACE = 60  # seconds beyond Helm's own deadline, so that it can mark the release as failed
_DEPLOYMENTS = {
    "applicationSet": "applicationset-controller",
    "dex": "dex-server",
    "notifications": "notifications-controller",
    "redis": "redis",
    "repoServer": "repo-server",
    "server": "server",
}


def _release(own: Declared) -> tuple[str, str]:
    """Its namespace and its name."""
    spec = own.body["spec"]
    name = get_nested(manifests.sources(spec)[0], "helm", "releaseName")
    return get_nested(spec, "destination", "namespace") or own.namespace, name or own.name


def _unfinished(cluster: Cluster, own: Declared) -> list[str]:
    """The paths of Helm's records of a release that was never deployed."""
    namespace, name = _release(own)
    path = f"/api/v1/namespaces/{namespace}/secrets"

    def records(api: KubeClient) -> list[KubeObject]:
        return [one["metadata"] for one in api.list_objects(path, label_selector=f"owner=helm,name={name}")]

    found = cluster.call(records)
    is_done = any(one["labels"].get("status") in ("deployed", "superseded") for one in found)
    return [] if is_done else [f"{path}/{one['name']}" for one in found]


def _helm() -> str:
    if not (found := commands.find_program("helm")):
        raise InputError("Argo CD is not in the cluster yet. Install helm on this minion, to install it.")
    return found


def is_needed(cluster: Cluster, declared: list[Declared], live: Collection[str]) -> bool:
    """An install that was cut short may have got as far as the CRD."""
    own = next((one for one in declared if one.is_argocd), None)
    if any(
        one["name"] == "applications" for one in get_nested(cluster.get(manifests.API), "resources") or ()
    ):
        if not own or own.label in live or not _unfinished(cluster, own):
            return False
    elif not own:
        if not any(one.is_application for one in declared):
            return False
        raise InputError(
            "Argo CD is not in the cluster, which serves no Applications. "
            "Add a module with source argocd to this step or an earlier one."
        )
    return bool(_helm())


def _overrides(own: Declared) -> dict[str, Any]:
    """The first install has no ingress controller and no CRDs to use, and its hook logs in as admin."""
    namespace, release = _release(own)

    def tracked(kind: str, suffix: str) -> dict[str, str]:
        return {"argocd.argoproj.io/tracking-id": f"{own.name}:apps/{kind}:{namespace}/{release}-{suffix}"}

    chart: dict[str, Any] = {
        part: {"deploymentAnnotations": tracked("Deployment", suffix)}
        for part, suffix in _DEPLOYMENTS.items()
    }
    chart["controller"] = {"statefulsetAnnotations": tracked("StatefulSet", "application-controller")}
    chart["configs"] = {"cm": {"admin.enabled": "true"}}
    chart["server"]["ingress"] = {"enabled": False}
    return {"argocd": chart, "argocd-apps": {"enabled": False}}


def _value_files(own: Declared, helm: Mapping[str, Any], chart: Collection[str]) -> list[str]:
    named = helm.get("valueFiles") or []
    if (missing := [name for name in named if name not in chart]) and not helm.get("ignoreMissingValueFiles"):
        raise InputError(f"{own.label}: its chart has no value file {missing[0]}.")
    return [name for name in named if name in chart]


def install(cluster: Cluster, own: Declared) -> None:
    assert own.chart
    spec, chart, (namespace, release) = own.body["spec"], own.chart.files(), _release(own)
    helm = manifests.sources(spec)[0].get("helm") or {}
    value_files = _value_files(own, helm, chart)
    cluster.ensure_namespace(namespace, get_nested(spec, "syncPolicy", "managedNamespaceMetadata"))
    for record in _unfinished(cluster, own):  # Helm refuses a pending release, but adopts what that made
        cluster.call(partial(KubeClient.delete, path=record))
    with tempfile.TemporaryDirectory(dir=cluster.folder) as name:
        folder = Path(name)
        for path, data in chart.items():
            assert layout.is_contained(path)
            (target := folder / "chart" / path).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
        (overrides := folder / "overrides.json").write_text(json.dumps(_overrides(own)))
        layers = [*(folder / "chart" / path for path in value_files), "-", overrides]
        argv = [_helm(), "upgrade", "--install", f"--namespace={namespace}"]
        argv += [f"--kubeconfig={cluster.ensure_kubeconfig()}", f"--timeout={math.ceil(cluster.timeout)}s"]
        argv += [*(f"--values={layer}" for layer in layers), "--", release, str(folder / "chart")]
        env = {f"HELM_{kind}_HOME": name for kind in ("CACHE", "CONFIG", "DATA")}
        done = commands.run(
            argv,
            cluster.timeout + _GRACE,
            check=False,
            stdin=json.dumps(helm["valuesObject"]) if helm.get("valuesObject") else helm.get("values") or "",
            env=env | {"HELM_DRIVER": "secret", "KUBECACHEDIR": str(folder / "cache")},
        )
    if done.status:
        said = cluster.scrubbed(done.stderr.strip() or done.output_tail())
        raise EstateError(f"Argo CD could not be installed. helm exited {done.status}: {said}")
