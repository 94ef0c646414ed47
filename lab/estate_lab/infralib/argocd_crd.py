"""Our own Application CRD. Like Argo CD's, it has no status subresource and its lists are atomic."""

from __future__ import annotations

from typing import Any

Schema = dict[str, Any]

_TEXT, _FLAG, _NUMBER = ({"type": name} for name in ("string", "boolean", "integer"))
_ANY: Schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _record(*required: str, **fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, **({"required": list(required)} if required else {})}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


_HELM = _record(
    ignoreMissingValueFiles=_FLAG,
    parameters=_list(_record(name=_TEXT, value=_TEXT, forceString=_FLAG)),
    releaseName=_TEXT,
    skipCrds=_FLAG,
    valueFiles=_list(_TEXT),
    values=_TEXT,
    valuesObject=_ANY,
)
_SOURCE = _record(
    "repoURL",
    **dict.fromkeys(("repoURL", "targetRevision", "path", "chart", "ref"), _TEXT),
    helm=_HELM,
    directory=_record(recurse=_FLAG, include=_TEXT, exclude=_TEXT),
    kustomize=_ANY,
)
_RETRY = _record(limit=_NUMBER, backoff=_record(duration=_TEXT, factor=_NUMBER, maxDuration=_TEXT))
_INFO = _list(_record("name", "value", name=_TEXT, value=_TEXT))
_IGNORED = _record(
    "kind",
    **dict.fromkeys(("group", "kind", "name", "namespace"), _TEXT),
    **dict.fromkeys(("jsonPointers", "jqPathExpressions", "managedFieldsManagers"), _list(_TEXT)),
)
_SPEC = _record(
    "destination",
    "project",
    destination=_record(server=_TEXT, name=_TEXT, namespace=_TEXT),
    ignoreDifferences=_list(_IGNORED),
    info=_INFO,
    project=_TEXT,
    revisionHistoryLimit=_NUMBER,
    source=_SOURCE,
    sources=_list(_SOURCE),
    syncPolicy=_record(
        automated=_record(**dict.fromkeys(("enabled", "prune", "selfHeal", "allowEmpty"), _FLAG)),
        managedNamespaceMetadata=_record(labels=_ANY, annotations=_ANY),
        retry=_RETRY,
        syncOptions=_list(_TEXT),
    ),
)
_OPERATION = _record(
    info=_INFO,
    initiatedBy=_record(username=_TEXT, automated=_FLAG),
    retry=_RETRY,
    sync=_record(
        prune=_FLAG,
        revision=_TEXT,
        revisions=_list(_TEXT),
        source=_SOURCE,
        sources=_list(_SOURCE),
        syncOptions=_list(_TEXT),
    ),
)
_APPLICATION = _record("spec", spec=_SPEC, operation=_OPERATION, status=_ANY)

CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "applications.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Application", "plural": "applications"},
        "versions": [
            {"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": _APPLICATION}}
        ],
    },
}
