"""An ArgoCD Application, as the agent builds it."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.infralib.config.schema import Module
from saltext_estate.infralib.sources import git
from saltext_estate.infralib.sources.catalog import Pick
from saltext_estate.infralib.templating import goyaml, tag_values


def _base() -> dict[str, Any]:
    helm = {
        "ignoreMissingValueFiles": True,
        "valueFiles": ["values.yaml", "values-{{cloudProvider}}.yaml"],
        "values": "{{moduleValues}}",
    }
    source = {
        "repoURL": "{{moduleSourceURL}}",
        "targetRevision": "{{moduleVersion}}",
        "path": "modules/k8s/{{moduleSource}}",
        "helm": helm,
    }
    options = [f"{name}=true" for name in ("CreateNamespace", "RespectIgnoreDifferences", "Retry")]
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "{{moduleName}}"},
        "spec": {
            "destination": {"server": "https://kubernetes.default.svc", "namespace": "{{moduleName}}"},
            "project": "default",
            "sources": [source],
            "syncPolicy": {"syncOptions": options, "retry": {"limit": 6, "backoff": {"duration": "15s"}}},
        },
    }


def _merged(base: Any, more: Any, wins: bool) -> Any:
    """Lists are appended. ``wins`` says whose scalars stand."""
    if isinstance(base, dict) and isinstance(more, dict):
        return {**base, **{key: _merged(base.get(key), item, wins) for key, item in more.items()}}
    if isinstance(base, list) and isinstance(more, list):
        return base + more
    return more if base is None or (wins and more is not None) else base


def application(module: Module, pick: Pick, inputs: Mapping[str, Any], cloud: str, repo_url: str) -> str:
    assert pick.repository
    path, source = f"modules/k8s/{module.source}/argo-apps.yaml", pick.repository.source
    text = pick.repository.text(pick.version, path) or ""
    own, app = goyaml.plain(goyaml.parse(text, pick.repository.name(pick.version, path))), _base()
    if sources := (own.get("spec") or {}).get("sources"):
        app["spec"]["sources"] = [_merged(app["spec"]["sources"][0], sources.pop(0), wins=True)]
    app = _merged(app, own, wins=False)
    policy = app["spec"]["syncPolicy"]
    policy["syncOptions"] = list({str(one).partition("=")[0]: one for one in policy["syncOptions"]}.values())
    fills = {
        "moduleName": module.name,
        "moduleVersion": pick.version,
        "moduleSource": module.source,
        "moduleSourceURL": git.clone_url(source.url),
        "moduleValues": goyaml.dump(dict(inputs), sort=True),
        "cloudProvider": cloud,
        "codeRepoSSHUrl": repo_url,
    }
    placeholder = re.compile(r"\{\{(" + "|".join(fills) + r")\}\}")
    return goyaml.dump(
        tag_values.replaced(app, lambda text, _: placeholder.sub(lambda one: fills[one[1]], text))
    )


def repository(url: str, username: str, password: str) -> tuple[str, str]:
    """The name and the text of the Secret with which Argo CD reads a private source."""
    name = f"infralib-source-{hashing.sha256_hex(url)[:10]}"
    data = {"type": "git", "url": git.clone_url(url), "username": username, "password": password}
    metadata = {
        "name": name,
        "labels": {"argocd.argoproj.io/secret-type": "repository"},
        "annotations": {"infralib.entigo.io/sync-wave": "0"},
    }
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
    return name, goyaml.dump({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded})
