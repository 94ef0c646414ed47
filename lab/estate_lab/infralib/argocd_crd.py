"""Defines a small Application CRD. Like Argo CD's, it has no status subresource and its lists are atomic."""

from __future__ import annotations

from typing import Any

Schema = dict[str, Any]

_STRING = {"type": "string"}
_BOOLEAN = {"type": "boolean"}
_INTEGER = {"type": "integer"}
_ANY_OBJECT: Schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _object(*required: str, **fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, **({"required": list(required)} if required else {})}


def _array(item: Schema) -> Schema:
    return {"type": "array", "items": item}


_HELM = _object(
    ignoreMissingValueFiles=_BOOLEAN,
    parameters=_array(_object(name=_STRING, value=_STRING, forceString=_BOOLEAN)),
    releaseName=_STRING,
    skipCrds=_BOOLEAN,
    valueFiles=_array(_STRING),
    values=_STRING,
    valuesObject=_ANY_OBJECT,
)
_SOURCE = _object(
    "repoURL",
    **dict.fromkeys(("repoURL", "targetRevision", "path", "chart", "ref"), _STRING),
    helm=_HELM,
    directory=_object(recurse=_BOOLEAN, include=_STRING, exclude=_STRING),
    kustomize=_ANY_OBJECT,
)
_RETRY = _object(limit=_INTEGER, backoff=_object(duration=_STRING, factor=_INTEGER, maxDuration=_STRING))
_INFO = _array(_object("name", "value", name=_STRING, value=_STRING))
_IGNORED_DIFFERENCE = _object(
    "kind",
    **dict.fromkeys(("group", "kind", "name", "namespace"), _STRING),
    **dict.fromkeys(("jsonPointers", "jqPathExpressions", "managedFieldsManagers"), _array(_STRING)),
)
_SPEC = _object(
    "destination",
    "project",
    destination=_object(server=_STRING, name=_STRING, namespace=_STRING),
    ignoreDifferences=_array(_IGNORED_DIFFERENCE),
    info=_INFO,
    project=_STRING,
    revisionHistoryLimit=_INTEGER,
    source=_SOURCE,
    sources=_array(_SOURCE),
    syncPolicy=_object(
        automated=_object(**dict.fromkeys(("enabled", "prune", "selfHeal", "allowEmpty"), _BOOLEAN)),
        managedNamespaceMetadata=_object(labels=_ANY_OBJECT, annotations=_ANY_OBJECT),
        retry=_RETRY,
        syncOptions=_array(_STRING),
    ),
)
_OPERATION = _object(
    info=_INFO,
    initiatedBy=_object(username=_STRING, automated=_BOOLEAN),
    retry=_RETRY,
    sync=_object(
        prune=_BOOLEAN,
        revision=_STRING,
        revisions=_array(_STRING),
        source=_SOURCE,
        sources=_array(_SOURCE),
        syncOptions=_array(_STRING),
    ),
)
_APPLICATION = _object("spec", spec=_SPEC, operation=_OPERATION, status=_ANY_OBJECT)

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
