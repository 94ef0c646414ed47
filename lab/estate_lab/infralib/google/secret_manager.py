"""Secret Manager, and GKE's clusters."""

from __future__ import annotations

import base64
import re
from typing import Any

from .common import last, page
from .discovery import Call, Failure, Violation


class SecretManager:
    def __init__(self) -> None:
        self.secrets: dict[str, list[bytes]] = {}  # the versions, by the secret's id
        self.details: dict[str, dict[str, Any]] = {}  # such as the labels

    def _versions(self, name: str) -> list[bytes]:
        if (versions := self.secrets.get(name.split("/")[3])) is None:
            raise Failure(404, "NOT_FOUND", f"Secret [{name}] not found.")
        return versions

    def projects_secrets_create(self, call: Call) -> dict[str, Any]:
        secret = call.parameters.get("secretId", "")
        if not re.fullmatch(r"[\w-]{1,255}", secret, re.ASCII) or not call.body.get("replication"):
            raise Violation("A secret needs a valid id and a replication policy.")
        if secret in self.secrets:
            raise Failure(409, "ALREADY_EXISTS", f"Secret [{secret}] already exists.")
        self.secrets[secret], self.details[secret] = [], call.body
        return call.body | {"name": f"{call.parameters['parent']}/secrets/{secret}"}

    def _described(self, secret: str) -> dict[str, Any]:
        return self.details.get(secret, {}) | {"name": f"projects/1234/secrets/{secret}"}

    def projects_secrets_get(self, call: Call) -> dict[str, Any]:
        self._versions(call.parameters["name"])
        return self._described(last(call.parameters["name"]))

    def projects_secrets_list(self, call: Call) -> dict[str, Any]:
        return page(call, "secrets", map(self._described, sorted(self.secrets)))

    def projects_secrets_patch(self, call: Call) -> dict[str, Any]:
        self._versions(call.parameters["name"])
        details = self.details.setdefault(last(call.parameters["name"]), {})
        details |= {key: call.body.get(key, {}) for key in call.parameters["updateMask"].split(",")}
        return self.projects_secrets_get(call)

    def projects_secrets_delete(self, call: Call) -> dict[str, Any]:
        self._versions(call.parameters["name"])
        del self.secrets[secret := last(call.parameters["name"])]
        self.details.pop(secret, None)
        return {}

    def projects_secrets_addversion(self, call: Call) -> dict[str, Any]:
        versions = self._versions(call.parameters["parent"])
        versions.append(base64.urlsafe_b64decode(call.body["payload"]["data"]))
        return {"name": f"{call.parameters['parent']}/versions/{len(versions)}", "state": "ENABLED"}

    def projects_secrets_versions_access(self, call: Call) -> dict[str, Any]:
        secret, _, version = call.parameters["name"].rpartition("/")
        versions = self._versions(secret)
        if not 0 < (number := len(versions) if version == "latest" else int(version)) <= len(versions):
            raise Failure(404, "NOT_FOUND", f"Secret [{secret}] not found or has no versions.")
        return {
            "name": f"{secret}/{number}",
            "payload": {"data": base64.b64encode(versions[number - 1]).decode()},
        }


class Container:
    def __init__(self) -> None:
        self.clusters: dict[tuple[str, str], dict[str, Any]] = {}  # by location and name

    def projects_locations_clusters_get(self, call: Call) -> dict[str, Any]:
        *_, location, _, name = call.parameters["name"].split("/")
        if (location, name) not in self.clusters:
            raise Failure(404, "NOT_FOUND", f"Not found: {call.parameters['name']}.")
        return {"name": name, "location": location, "status": "RUNNING", **self.clusters[location, name]}
