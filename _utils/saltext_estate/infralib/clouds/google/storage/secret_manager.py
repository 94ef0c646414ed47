"""Reads and writes Secret Manager, which holds on Google Cloud what SSM's parameters hold on AWS."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.google.client.api import CONFLICT, Api

SECRETS = "secretmanager.v1.projects.secrets"


def _to_secret_id(name: str) -> str | None:
    """Return the id for an SSM path, with dashes for slashes, or None if no secret can have that id."""
    secret_id = name.lstrip("/").replace("/", "-")
    return secret_id if re.fullmatch(r"[\w-]{1,255}", secret_id, re.ASCII) else None


def read(api: Api, project_id: str, name: str) -> str | None:
    """Return the latest version of a secret, or None if it has none."""
    secret_id = _to_secret_id(name)
    if not secret_id:
        return None
    latest = f"projects/{project_id}/secrets/{secret_id}/versions/latest"
    version = api.call_ignoring(api.collection(f"{SECRETS}.versions").access(name=latest), secret_id)
    if not version:
        return None
    try:
        return base64.urlsafe_b64decode(version.get("payload", {}).get("data", "")).decode()
    except ValueError:
        raise EstateError(f"The secret {secret_id} is not UTF-8 text.") from None  # the cause quotes a byte


def create(api: Api, project_id: str, secret_id: str, labels: Mapping[str, str] | None = None) -> None:
    """Create a secret without a version, unless it exists."""
    body = {"replication": {"automatic": {}}, "labels": {TAG_KEY: TAG_VALUE, **(labels or {})}}
    request = api.collection(SECRETS).create(parent=f"projects/{project_id}", secretId=secret_id, body=body)
    api.call_ignoring(request, secret_id, CONFLICT)


def write(api: Api, project_id: str, name: str, value: str, labels: Mapping[str, str] | None = None) -> None:
    """Add a version to a secret. If the secret is missing, create it first, with ``labels``."""
    secret_id = _to_secret_id(name)
    if not secret_id:
        raise InputError(f"{name!a} cannot name a secret. Use up to 255 letters, digits, _, - and /.")
    body = {"payload": {"data": base64.b64encode(value.encode()).decode()}}
    secret_path = f"projects/{project_id}/secrets/{secret_id}"
    add_version = api.collection(SECRETS).addVersion(parent=secret_path, body=body)
    if not api.call_ignoring(add_version, secret_id):
        create(api, project_id, secret_id, labels)
        api.call(add_version, secret_id)


def delete(api: Api, project_id: str, name: str) -> None:
    """Delete a secret, if it exists."""
    secret_id = _to_secret_id(name)
    if secret_id:
        api.call_ignoring(
            api.collection(SECRETS).delete(name=f"projects/{project_id}/secrets/{secret_id}"), secret_id
        )
