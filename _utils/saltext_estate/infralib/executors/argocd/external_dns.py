"""Lets external-dns delete its DNS records while a step is destroyed, as they would block their zone."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net.kube import KubeClient
from saltext_estate.core.waiting import Deadline

from .apps.application import Application, make_conditional_patch
from .connection import Cluster
from .manifest_files import Manifest

_POLICY_OPTION = "--policy"
_SYNC_POLICY = f"{_POLICY_OPTION}=sync"


def is_external_dns(manifest: Manifest) -> bool:
    """Return whether this is the Application of an ``external-dns`` module."""
    return manifest.chart is not None and manifest.chart.module_type == "external-dns"


def _set_policy(manifest: Manifest, client: KubeClient) -> None:
    namespace = get_nested(manifest.body, "spec", "destination", "namespace")
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments/{manifest.name}"
    deployment = client.get(path)
    if not deployment:
        return
    containers = deployment["spec"]["template"]["spec"]["containers"]
    arguments = containers[0].get("args", [])
    if _SYNC_POLICY not in arguments:
        containers[0]["args"] = [
            *(word for word in arguments if not word.startswith(f"{_POLICY_OPTION}=")),
            _SYNC_POLICY,
        ]
        patch = {"spec": {"template": {"spec": {"containers": containers}}}}
        client.patch(path, make_conditional_patch(deployment, patch))


def allow_deletions(cluster: Cluster, manifests: list[Manifest]) -> None:
    """Switch each external-dns among these Applications to the policy ``sync``."""
    for manifest in filter(is_external_dns, manifests):
        Application(cluster, manifest, Deadline(cluster.sync_timeout)).pause_syncing(terminate=True)
        cluster.call(partial(_set_policy, manifest))
