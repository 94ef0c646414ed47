"""Installs Argo CD with Helm in a cluster that lacks it. From then on, its own Application manages it."""

from __future__ import annotations

import json
import logging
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

from . import manifest_files
from .connection import Cluster
from .manifest_files import Manifest

log = logging.getLogger(__name__)

_GRACE_SECONDS = 60  # beyond Helm's own timeout, so that it can mark the release as failed
# The end of each Deployment's name, by its key in the chart's values.
_DEPLOYMENT_SUFFIXES = {
    "applicationSet": "applicationset-controller",
    "dex": "dex-server",
    "notifications": "notifications-controller",
    "redis": "redis",
    "repoServer": "repo-server",
    "server": "server",
}


def _get_helm_release(argocd_app: Manifest) -> tuple[str, str]:
    """Return the namespace and the name of the Helm release."""
    spec = argocd_app.body["spec"]
    release_name = get_nested(manifest_files.get_sources(spec)[0], "helm", "releaseName")
    namespace = get_nested(spec, "destination", "namespace")
    return namespace or argocd_app.namespace, release_name or argocd_app.name


def _list_unfinished_install(cluster: Cluster, argocd_app: Manifest) -> list[str]:
    """Return the API paths of Helm's release Secrets, if the release was begun but never deployed."""
    namespace, release_name = _get_helm_release(argocd_app)
    path = f"/api/v1/namespaces/{namespace}/secrets"

    def list_release_metadata(client: KubeClient) -> list[KubeObject]:
        secrets = client.list_objects(path, label_selector=f"owner=helm,name={release_name}")
        return [secret["metadata"] for secret in secrets]

    revisions = cluster.call(list_release_metadata)
    was_deployed = any(
        revision["labels"].get("status") in ("deployed", "superseded") for revision in revisions
    )
    return [] if was_deployed else [f"{path}/{revision['name']}" for revision in revisions]


def _find_helm() -> str:
    program = commands.find_program("helm")
    if not program:
        raise InputError("Argo CD is not in the cluster yet. Install helm on this minion, to install it.")
    return program


def is_install_needed(cluster: Cluster, manifests: list[Manifest], live_labels: Collection[str]) -> bool:
    """Return whether Argo CD must be installed first. Raises InputError if it must be, but cannot."""
    argocd_app = next((manifest for manifest in manifests if manifest.is_argocd), None)
    api_resources = get_nested(cluster.get(manifest_files.API_PATH), "resources") or ()
    if any(resource["name"] == "applications" for resource in api_resources):
        # The CRD is no proof: an interrupted install may have got that far.
        if (
            not argocd_app
            or argocd_app.label in live_labels
            or not _list_unfinished_install(cluster, argocd_app)
        ):
            return False
    elif not argocd_app:
        if not any(manifest.is_application for manifest in manifests):
            return False
        raise InputError(
            "Argo CD is not installed in the cluster. "
            "Add a module with source argocd to this step or an earlier one."
        )
    return bool(_find_helm())


def _build_first_install_values(argocd_app: Manifest) -> dict[str, Any]:
    """
    Return the Helm values for a first install, when the cluster has no ingress controller or CRDs yet.

    The admin user is enabled because the chart's hook logs in with it.
    """
    namespace, release_name = _get_helm_release(argocd_app)

    def tracking_annotation(kind: str, suffix: str) -> dict[str, str]:
        tracking_id = f"{argocd_app.name}:apps/{kind}:{namespace}/{release_name}-{suffix}"
        return {"argocd.argoproj.io/tracking-id": tracking_id}

    values: dict[str, Any] = {
        component: {"deploymentAnnotations": tracking_annotation("Deployment", suffix)}
        for component, suffix in _DEPLOYMENT_SUFFIXES.items()
    }
    values["controller"] = {
        "statefulsetAnnotations": tracking_annotation("StatefulSet", "application-controller")
    }
    values["configs"] = {"cm": {"admin.enabled": "true"}}
    values["server"] |= {route: {"enabled": False} for route in ("ingress", "httproute", "grpcroute")}
    return {"argocd": values, "argocd-apps": {"enabled": False}}


def _select_value_files(
    argocd_app: Manifest, helm_spec: Mapping[str, Any], chart_paths: Collection[str]
) -> list[str]:
    names = helm_spec.get("valueFiles") or []
    missing_names = [name for name in names if name not in chart_paths]
    if missing_names and not helm_spec.get("ignoreMissingValueFiles"):
        raise InputError(f"{argocd_app.label}: its chart has no value file {missing_names[0]}.")
    return [name for name in names if name in chart_paths]


def install_argocd(cluster: Cluster, argocd_app: Manifest) -> None:
    """Run ``helm upgrade --install`` with the chart and the values of Argo CD's own Application."""
    assert argocd_app.chart
    spec = argocd_app.body["spec"]
    chart_files = argocd_app.chart.read_files()
    namespace, release_name = _get_helm_release(argocd_app)
    helm_spec = manifest_files.get_sources(spec)[0].get("helm") or {}
    value_files = _select_value_files(argocd_app, helm_spec, chart_files)
    cluster.ensure_namespace(namespace, get_nested(spec, "syncPolicy", "managedNamespaceMetadata"))
    # Helm refuses to go on with a pending release, but a new one adopts the objects that it created.
    for secret_path in _list_unfinished_install(cluster, argocd_app):
        log.debug("Deleting %s, which an interrupted install left", secret_path)
        cluster.call(partial(KubeClient.delete, path=secret_path))
    with tempfile.TemporaryDirectory(dir=cluster.private_folder) as folder_name:
        folder = Path(folder_name)
        chart_folder = folder / "chart"
        for path, data in chart_files.items():
            assert layout.is_contained(path)
            (chart_folder / path).parent.mkdir(parents=True, exist_ok=True)
            (chart_folder / path).write_bytes(data)
        overrides_file = folder / "overrides.json"
        overrides_file.write_text(json.dumps(_build_first_install_values(argocd_app)))
        # The inline values can hold secrets, so they go through standard input, which "-" stands for.
        value_layers = [*(chart_folder / path for path in value_files), "-", overrides_file]
        values_object = helm_spec.get("valuesObject")
        inline_values = json.dumps(values_object) if values_object else helm_spec.get("values") or ""
        argv = [_find_helm(), "upgrade", "--install", f"--namespace={namespace}"]
        argv += [
            f"--kubeconfig={cluster.ensure_kubeconfig()}",
            f"--timeout={math.ceil(cluster.sync_timeout)}s",
        ]
        argv += [*(f"--values={layer}" for layer in value_layers), "--", release_name, str(chart_folder)]
        env = {f"HELM_{kind}_HOME": folder_name for kind in ("CACHE", "CONFIG", "DATA")}
        env |= {"HELM_DRIVER": "secret", "KUBECACHEDIR": str(folder / "cache")}
        result = commands.run(
            argv, cluster.sync_timeout + _GRACE_SECONDS, check=False, stdin=inline_values, env=env
        )
    if result.status:
        helm_error = cluster.mask_secrets(result.stderr.strip() or result.output_tail())
        raise EstateError(f"Argo CD could not be installed. helm exited {result.status}: {helm_error}")
