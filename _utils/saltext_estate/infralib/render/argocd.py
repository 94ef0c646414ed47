"""Renders a module's Argo CD Application as the agent does, and the Secret for its source."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.config.schema import OCI_SCHEME, Module
from saltext_estate.infralib.sources import git
from saltext_estate.infralib.sources.catalog import ModuleRelease
from saltext_estate.infralib.templating import goyaml, tag_values


def _default_application() -> dict[str, Any]:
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


def _merge(base: Any, addition: Any, overwrite: bool) -> Any:
    """Merge mappings and concatenate lists. A scalar of ``base`` is replaced only with ``overwrite``."""
    if isinstance(base, dict) and isinstance(addition, dict):
        return {**base, **{key: _merge(base.get(key), item, overwrite) for key, item in addition.items()}}
    if isinstance(base, list) and isinstance(addition, list):
        return base + addition
    return addition if base is None or (overwrite and addition is not None) else base


def format_repo_url(source_url: str) -> str:
    """Return the ``repoURL`` of the Applications from a source."""
    if source_url.startswith(OCI_SCHEME):
        return f"{source_url.removeprefix(OCI_SCHEME).rstrip('/')}/k8s"
    return git.clone_url(source_url)


def render_application(
    module: Module,
    release: ModuleRelease,
    source_url: str,
    inputs: Mapping[str, Any],
    cloud_name: str,
    repo_url: str,
) -> str:
    """Return a module's Application as YAML: the default one, merged with its ``argo-apps.yaml``."""
    repository = release.repository
    assert repository
    path = f"modules/k8s/{module.source}/argo-apps.yaml"
    text = repository.read_text(release.version, path) or ""
    additions = goyaml.to_plain_data(goyaml.parse(text, repository.describe_path(release.version, path)))
    app = _default_application()
    added_sources = (additions.get("spec") or {}).get("sources")
    if added_sources:
        app["spec"]["sources"] = [_merge(app["spec"]["sources"][0], added_sources.pop(0), overwrite=True)]
    app = _merge(app, additions, overwrite=False)
    policy = app["spec"]["syncPolicy"]
    options_by_name = {str(option).partition("=")[0]: option for option in policy["syncOptions"]}
    policy["syncOptions"] = list(options_by_name.values())
    if repository.source.is_oci:
        for source in app["spec"]["sources"]:
            if "{{moduleSource}}" in source.get("path", ""):
                del source["path"]
                source["chart"] = "{{moduleSource}}"
    replacements = {
        "moduleName": module.name,
        "moduleVersion": repository.get_chart_version(module.source, release.version),
        "moduleSource": module.source,
        "moduleSourceURL": format_repo_url(source_url),
        "moduleValues": goyaml.dump(dict(inputs), sort=True),
        "cloudProvider": cloud_name,
        "codeRepoSSHUrl": repo_url,
    }
    placeholder = re.compile(r"\{\{(" + "|".join(replacements) + r")\}\}")

    def fill_placeholders(string: str, _path: str) -> str:
        return placeholder.sub(lambda match: replacements[match[1]], string)

    return goyaml.dump(tag_values.map_strings(app, fill_placeholders))


def render_repository_secret(source_url: str, login: GitLogin | None) -> tuple[str, str]:
    """
    Return the name and the YAML of the Secret with which Argo CD reads a private source, or any OCI one.

    It has the name that the base image gives it, so that an account never has two for one source.
    """
    url = format_repo_url(source_url)
    is_oci = source_url.startswith(OCI_SCHEME)
    data = {"type": "helm", "enableOCI": "true"} if is_oci else {"type": "git"}
    if login:
        name = f"repo-{login.url_hash}"
        data |= {"name": login.url_hash, "url": url, "username": login.username, "password": login.password}
    else:
        name = f"repo-oci-{re.sub('[^a-z0-9]', '-', url.lower())}"
        data |= {"name": name, "url": url}
    metadata = {"name": name, "labels": {"argocd.argoproj.io/secret-type": "repository"}}
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
    return name, goyaml.dump({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded})
