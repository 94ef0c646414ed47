"""The objects that a step's files declare. Pure."""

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
from saltext_estate.infralib.executors.base import Chart, Job

API = "/apis/argoproj.io/v1alpha1"

_WAVE, _DEFAULT_WAVE = "infralib.entigo.io/sync-wave", 100
_FIRST = ("Namespace", "CustomResourceDefinition")


class Declared(NamedTuple):
    body: KubeObject
    namespace: str  # unused if its kind has none
    wave: int
    is_application: bool
    chart: Chart | None

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def label(self) -> str:
        return kube.display_name(self.body)

    @property
    def path(self) -> str:
        assert self.is_application
        return f"{API}/namespaces/{quote(self.namespace, safe='')}/applications/{quote(self.name, safe='')}"

    @property
    def is_argocd(self) -> bool:
        return self.chart is not None and self.chart.type == "argocd"


def sources(spec: Any) -> list[KubeObject]:
    found = get_nested(spec, "sources") or [get_nested(spec, "source")]
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []


def values(source: KubeObject) -> Any:
    """The inline Helm values. Text that does not parse is for Argo CD to refuse."""
    given = get_nested(source, "helm", "valuesObject") or get_nested(source, "helm", "values")
    with suppress(InputError):
        return safe_yaml.parse_mapping(given, "values") if isinstance(given, str) else given
    return given


def _declared(job: Job, path: str, body: Any) -> Declared:
    for field in ("apiVersion", "kind", "metadata.name"):
        if not (text := get_nested(body, *field.split("."))) or not isinstance(text, str):
            raise InputError(f"{path}: not a Kubernetes object, as it has no {field}.")
    try:
        wave = int(str({_WAVE: _DEFAULT_WAVE, **(body["metadata"].get("annotations") or {})}[_WAVE]))
    except (ValueError, TypeError):
        raise InputError(f"{path}: the annotation {_WAVE} must be a whole number in quotes.") from None
    namespace = str(body["metadata"].get("namespace") or job.namespace)
    if not (body["kind"] == "Application" and body["apiVersion"].startswith("argoproj.io/")):
        return Declared(body, namespace, wave, False, None)
    if not isinstance(body.get("spec"), dict):
        raise InputError(f"{path}: the Application has no spec.")
    body["metadata"]["namespace"] = namespace
    return Declared(body, namespace, wave, True, job.charts.get(path.removesuffix(".yaml")))


def read(job: Job) -> list[Declared]:
    """In the order of applying. In each wave, what an Application may need comes before it."""
    found: dict[tuple[str, str, str], Declared] = {}
    for path in sorted(path for path in job.files if path.endswith(".yaml") and "/" not in path):
        for body in safe_yaml.parse_documents(file_io.decode_text(job.files[path], path), path):
            one = _declared(job, path, body)
            if found.setdefault((body["kind"], one.namespace, one.name), one) is not one:
                raise InputError(f"{path}: {one.label} is declared twice in this step.")
    return sorted(
        found.values(), key=lambda one: (one.wave, one.is_application, one.body["kind"] not in _FIRST)
    )


def waves(declared: Iterable[Declared]) -> list[list[Declared]]:
    return [list(wave) for _, wave in itertools.groupby(declared, lambda one: one.wave)]


def redactor(job: Job, declared: Iterable[Declared]) -> Redactor:
    """Return the redactor for messages of Helm and Argo CD. Any of the values may contain the secret."""
    specs = [one.body["spec"] for one in declared if one.is_application and job.secrets.origins]
    leaves = diff.iter_leaves([values(source) for spec in specs for source in sources(spec)])
    return job.secrets.redactor.with_secrets(*(leaf for _, leaf in leaves if isinstance(leaf, str)))
