"""Parses a step's rendered YAML files into Kubernetes manifests, in the order of applying them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import Redactor
from saltext_estate.infralib import layout
from saltext_estate.infralib.executors.base import Chart, StepJob

API_PATH = "/apis/argoproj.io/v1alpha1"

_WAVE_ANNOTATION = "infralib.entigo.io/sync-wave"
_DEFAULT_WAVE = 100
_KINDS_APPLIED_FIRST = ("Namespace", "CustomResourceDefinition")


class Manifest(NamedTuple):
    """One Kubernetes object that a step declares."""

    body: KubeObject
    namespace: str  # unused if its kind is cluster-wide
    wave: int
    is_application: bool
    chart: Chart | None  # set for the Application of a module

    @property
    def name(self) -> str:
        """The object's ``metadata.name``."""
        return str(self.body["metadata"]["name"])

    @property
    def label(self) -> str:
        """The name that plans and messages use, such as ``Application argocd/web``."""
        return kube.display_name(self.body)

    @property
    def api_path(self) -> str:
        """The path of an Application on the API server."""
        assert self.is_application
        return (
            f"{API_PATH}/namespaces/{quote(self.namespace, safe='')}/applications/{quote(self.name, safe='')}"
        )

    @property
    def is_argocd(self) -> bool:
        """Whether this is the Application that deploys Argo CD itself."""
        return self.chart is not None and self.chart.module_type == "argocd"


def get_sources(spec: Any) -> list[KubeObject]:
    """Return the sources of an Application's spec, whether it uses ``source`` or ``sources``."""
    sources = get_nested(spec, "sources") or [get_nested(spec, "source")]
    return [source for source in sources if isinstance(source, dict)] if isinstance(sources, list) else []


def get_helm_values(source: KubeObject) -> Any:
    """Return a source's inline Helm values, parsed. Invalid YAML stays text, for Argo CD to refuse."""
    values = get_nested(source, "helm", "valuesObject") or get_nested(source, "helm", "values")
    with suppress(InputError):
        return safe_yaml.parse_mapping(values, "values") if isinstance(values, str) else values
    return values


def parse_manifest(body: Any, path: str, default_namespace: str, chart: Chart | None) -> Manifest:
    """Check one object, which ``path`` names in an error. ``chart`` counts only for an Application."""
    for field in ("apiVersion", "kind", "metadata.name"):
        value = get_nested(body, *field.split("."))
        if not value or not isinstance(value, str):
            raise InputError(f"{path}: not a Kubernetes object, as it has no {field}.")
    try:
        annotations = {_WAVE_ANNOTATION: _DEFAULT_WAVE, **(body["metadata"].get("annotations") or {})}
        wave = int(str(annotations[_WAVE_ANNOTATION]))
    except (ValueError, TypeError):
        # The cause quotes the value, which a tag may have filled with a secret.
        raise InputError(
            f"{path}: the annotation {_WAVE_ANNOTATION} must be a whole number in quotes."
        ) from None
    namespace = str(body["metadata"].get("namespace") or default_namespace)
    if not (body["kind"] == "Application" and body["apiVersion"].startswith("argoproj.io/")):
        return Manifest(body, namespace, wave, is_application=False, chart=None)
    if not isinstance(body.get("spec"), dict):
        raise InputError(f"{path}: the Application has no spec.")
    body["metadata"]["namespace"] = namespace
    return Manifest(body, namespace, wave, is_application=True, chart=chart)


def read_manifests(job: StepJob) -> list[Manifest]:
    """Return the objects in the job's top-level ``*.yaml`` files, by wave, each with Applications last."""
    manifests: dict[tuple[str, str, str], Manifest] = {}
    for path in sorted(path for path in job.files if path.endswith(".yaml") and "/" not in path):
        for body in safe_yaml.parse_documents(file_io.decode_text(job.files[path], path), path):
            manifest = parse_manifest(body, path, job.namespace, job.charts.get(path.removesuffix(".yaml")))
            if path.endswith(layout.NEVER_UPLOADED_SUFFIX):  # every Application needs its source's Secret
                manifest = manifest._replace(wave=0)
            key = (body["kind"], manifest.namespace, manifest.name)
            if key in manifests:
                raise InputError(f"{path}: {manifest.label} is declared twice in this step.")
            manifests[key] = manifest
    return sorted(
        manifests.values(),
        key=lambda manifest: (
            manifest.wave,
            manifest.is_application,
            manifest.body["kind"] not in _KINDS_APPLIED_FIRST,
        ),
    )


def group_by_wave(manifests: Iterable[Manifest]) -> list[list[Manifest]]:
    """Split manifests that are sorted by wave into one list for each wave."""
    return [list(wave) for _, wave in itertools.groupby(manifests, lambda manifest: manifest.wave)]


def build_redactor(job: StepJob, manifests: Iterable[Manifest]) -> Redactor:
    """Return the redactor for Helm's and Argo CD's messages. Any Helm value may contain a job's secret."""
    specs = [
        manifest.body["spec"] for manifest in manifests if manifest.is_application and job.secrets.origins
    ]
    leaves = diff.iter_leaves([get_helm_values(source) for spec in specs for source in get_sources(spec)])
    return job.secrets.redactor.with_secrets(*(leaf for _, leaf in leaves if isinstance(leaf, str)))
