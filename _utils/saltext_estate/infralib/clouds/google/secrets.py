"""Parameters, which on Google Cloud are secrets in Secret Manager."""

from __future__ import annotations

import base64
import re

from ....core.errors import EstateError, InputError
from ..common import TAG_KEY, TAG_VALUE
from .api import TAKEN, Api

_SECRETS = "secretmanager.v1.projects.secrets"


def _secret_id(name: str) -> str | None:
    """Nothing, if no secret can have this name."""
    flat = name.lstrip("/").replace("/", "-")
    return flat if re.fullmatch(r"[\w-]{1,255}", flat, re.ASCII) else None


def read(api: Api, project: str, name: str) -> str | None:
    if not (secret := _secret_id(name)):
        return None
    latest = f"projects/{project}/secrets/{secret}/versions/latest"
    if not (found := api.find(api.resource(f"{_SECRETS}.versions").access(name=latest), secret)):
        return None
    try:
        return base64.urlsafe_b64decode(found.get("payload", {}).get("data", "")).decode()
    except ValueError:
        raise EstateError(f"The secret {secret} is not UTF-8 text.") from None


def write(api: Api, project: str, name: str, value: str) -> None:
    if not (secret := _secret_id(name)):
        raise InputError(f"{name!a} cannot name a secret. Use up to 255 letters, digits, _, - and /.")
    secrets, payload = api.resource(_SECRETS), {"data": base64.b64encode(value.encode()).decode()}
    add = secrets.addVersion(parent=f"projects/{project}/secrets/{secret}", body={"payload": payload})
    if not api.find(add, secret):
        body = {"replication": {"automatic": {}}, "labels": {TAG_KEY: TAG_VALUE}}
        api.find(secrets.create(parent=f"projects/{project}", secretId=secret, body=body), secret, TAKEN)
        api.call(add, secret)
