"""Read a release's revisions from Helm's storage, one Secret each, and mark a killed one as failed."""

from __future__ import annotations

import base64
import gzip
import json
import re
from functools import cached_property
from typing import Any

import yaml

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube

KEPT_REVISIONS = 10  # the default of helm upgrade --history-max


class _ManifestLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A YAML loader that reads scalars as Helm does, so that the objects are the ones that Helm sends."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """Return a number, except that Helm reads ``12:30`` as text."""
        if ":" in node.value:
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


_YAML_TAG = "tag:yaml.org,2002:"
_ManifestLoader.bool_values = {**_ManifestLoader.bool_values, "y": True, "n": False}
_ManifestLoader.add_implicit_resolver(f"{_YAML_TAG}bool", re.compile(r"[yYnN]$"), list("yYnN"))
_ManifestLoader.add_implicit_resolver(f"{_YAML_TAG}int", re.compile(r"0o[0-7]+$"), ["0"])
_ManifestLoader.add_implicit_resolver(
    f"{_YAML_TAG}float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)
for _name in ("int", "float"):
    _ManifestLoader.add_constructor(_YAML_TAG + _name, _ManifestLoader.construct_number)
for _name in ("timestamp", "value", "binary"):
    _ManifestLoader.add_constructor(_YAML_TAG + _name, _ManifestLoader.construct_scalar)


def parse_objects(release: dict[str, Any]) -> list[kube.KubeObject]:
    """Return the objects of a release as Helm prints or stores it. Hooks are not among them."""
    try:
        documents = list(yaml.load_all(release.get("manifest", ""), _ManifestLoader))
    except yaml.YAMLError:  # its text would quote the manifest, and with it any secret
        raise EstateError(f"The manifest of release {release['name']} is not valid YAML.") from None
    objects: list[kube.KubeObject] = []
    for document in filter(None, documents):
        is_list = document.get("kind", "").endswith("List") and "items" in document
        objects += (document["items"] or []) if is_list else [document]
    return [item for item in objects if (item.get("metadata") or {}).get("name")]


class Revision:
    """One revision of a release, as Helm stores it in a Secret."""

    def __init__(self, secret: kube.KubeObject) -> None:
        metadata = secret["metadata"]
        self.namespace: str = metadata["namespace"]
        self.name: str = metadata["labels"]["name"]
        self.number = int(metadata["labels"]["version"])
        self.status: str = metadata["labels"]["status"]
        self.path = f"/api/v1/namespaces/{self.namespace}/secrets/{metadata['name']}"
        self._secret = secret

    @cached_property
    def release(self) -> dict[str, Any]:
        """Return Helm's full record of the revision, with its chart, values and manifest."""
        archive = base64.b64decode(base64.b64decode(self._secret["data"]["release"]))
        return dict(json.loads(gzip.decompress(archive)))

    @cached_property
    def objects(self) -> list[kube.KubeObject]:
        """Return the objects in the revision's manifest."""
        return parse_objects(self.release)

    @property
    def chart(self) -> dict[str, Any]:
        """Return the chart's metadata, such as its name and version."""
        return dict(self.release["chart"]["metadata"])

    @property
    def is_pending(self) -> bool:
        """Return whether Helm is still working on the revision, or was killed while it was."""
        return self.status.startswith("pending")

    def mark_failed(self, api: kube.KubeClient) -> None:
        """Mark the revision as failed, as an interrupted Helm does. A pending one blocks all later ones."""
        info = {**self.release["info"], "status": "failed", "description": "Helm was killed before it ended"}
        archive = gzip.compress(json.dumps({**self.release, "info": info}).encode())
        data = {"release": base64.b64encode(base64.b64encode(archive)).decode()}
        api.patch(self.path, {"metadata": {"labels": {"status": "failed"}}, "data": data})


def read_revisions(api: kube.KubeClient, namespace: str, name: str) -> list[Revision]:
    """Return the revisions of one release, oldest first."""
    return _list_revisions(api, f"/api/v1/namespaces/{namespace}/secrets", f"name={name}")


def read_latest_revisions(api: kube.KubeClient) -> list[Revision]:
    """Return the latest revision of every release in the cluster."""
    revisions = _list_revisions(api, "/api/v1/secrets", "status!=superseded")
    return list({(revision.namespace, revision.name): revision for revision in revisions}.values())


def _list_revisions(api: kube.KubeClient, path: str, selector: str) -> list[Revision]:
    secrets = api.list_objects(
        path, label_selector=f"owner=helm,{selector}", field_selector="type=helm.sh/release.v1"
    )
    return sorted(map(Revision, secrets), key=lambda revision: revision.number)
