"""The objects that a step's files declare. Pure."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from ....core import diff, documents, files, kube
from ....core.documents import at
from ....core.errors import InputError
from ....core.kube import Object
from ....core.redaction import Redactor
from .. import Chart, Job

API = "/apis/argoproj.io/v1alpha1"

_WAVE, _DEFAULT_WAVE = "infralib.entigo.io/sync-wave", 100
_FIRST = ("Namespace", "CustomResourceDefinition")


class Declared(NamedTuple):
    body: Object
    namespace: str  # unused if its kind has none
    wave: int
    is_application: bool
    chart: Chart | None

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def label(self) -> str:
        return kube.label(self.body)

    @property
    def path(self) -> str:
        assert self.is_application
        return f"{API}/namespaces/{quote(self.namespace, safe='')}/applications/{quote(self.name, safe='')}"

    @property
    def is_argocd(self) -> bool:
        return self.chart is not None and self.chart.type == "argocd"


def sources(spec: Any) -> list[Object]:
    found = at(spec, "sources") or [at(spec, "source")]
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []


def values(source: Object) -> Any:
    """The inline Helm values. Text that does not parse is for Argo CD to refuse."""
    given = at(source, "helm", "valuesObject") or at(source, "helm", "values")
    with suppress(InputError):
        return documents.parse(given, "values") if isinstance(given, str) else given
    return given


def _declared(job: Job, path: str, body: Any) -> Declared:
    for field in ("apiVersion", "kind", "metadata.name"):
        if not (text := at(body, *field.split("."))) or not isinstance(text, str):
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
        for body in documents.parse_all(files.decode(job.files[path], path), path):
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
    leaves = diff.leaves([values(source) for spec in specs for source in sources(spec)])
    return job.secrets.redactor.including(*(leaf for _, leaf in leaves if isinstance(leaf, str)))
