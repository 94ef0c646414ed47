"""Parameters, which on Google Cloud are secrets in Secret Manager."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.google.client.api import TAKEN, Api

SECRETS = "secretmanager.v1.projects.secrets"


def _secret_id(name: str) -> str | None:
    """Nothing, if no secret can have this name."""
    flat = name.lstrip("/").replace("/", "-")
    return flat if re.fullmatch(r"[\w-]{1,255}", flat, re.ASCII) else None


def read(api: Api, project: str, name: str) -> str | None:
    if not (secret := _secret_id(name)):
        return None
    latest = f"projects/{project}/secrets/{secret}/versions/latest"
    if not (found := api.find(api.resource(f"{SECRETS}.versions").access(name=latest), secret)):
        return None
    try:
        return base64.urlsafe_b64decode(found.get("payload", {}).get("data", "")).decode()
    except ValueError:
        raise EstateError(f"The secret {secret} is not UTF-8 text.") from None


def create(api: Api, project: str, secret: str, labels: Mapping[str, str] | None = None) -> None:
    """Without a version. One that exists is fine."""
    body = {"replication": {"automatic": {}}, "labels": {TAG_KEY: TAG_VALUE, **(labels or {})}}
    request = api.resource(SECRETS).create(parent=f"projects/{project}", secretId=secret, body=body)
    api.find(request, secret, TAKEN)


def write(api: Api, project: str, name: str, value: str, labels: Mapping[str, str] | None = None) -> None:
    """``labels`` are for a new secret."""
    if not (secret := _secret_id(name)):
        raise InputError(f"{name!a} cannot name a secret. Use up to 255 letters, digits, _, - and /.")
    secrets, payload = api.resource(SECRETS), {"data": base64.b64encode(value.encode()).decode()}
    add = secrets.addVersion(parent=f"projects/{project}/secrets/{secret}", body={"payload": payload})
    if not api.find(add, secret):
        create(api, project, secret, labels)
        api.call(add, secret)
