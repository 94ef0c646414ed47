"""Secret Manager: secrets, their labels and annotations, and their versions."""

from __future__ import annotations

import base64
import re

from .common import Resource, paginate, short_name
from .discovery import ApiError, Call, ViolationError


class SecretManager:
    """Keeps secrets by their id. Like Google, it names them with the project's number in reads."""

    def __init__(self) -> None:
        self.secrets: dict[str, list[bytes]] = {}  # the versions, oldest first
        self._metadata: dict[str, Resource] = {}

    def _require_versions(self, name: str) -> list[bytes]:
        versions = self.secrets.get(name.split("/")[3])
        if versions is None:
            raise ApiError(404, "NOT_FOUND", f"Secret [{name}] not found.")
        return versions

    def _describe(self, secret_id: str) -> Resource:
        return self._metadata.get(secret_id, {}) | {"name": f"projects/1234/secrets/{secret_id}"}

    def projects_secrets_create(self, call: Call) -> Resource:
        """Create a secret without any version."""
        secret_id = call.parameters.get("secretId", "")
        if not re.fullmatch(r"[\w-]{1,255}", secret_id, re.ASCII) or not call.body.get("replication"):
            raise ViolationError("A secret needs a valid id and a replication policy.")
        if secret_id in self.secrets:
            raise ApiError(409, "ALREADY_EXISTS", f"Secret [{secret_id}] already exists.")
        self.secrets[secret_id] = []
        self._metadata[secret_id] = call.body
        return call.body | {"name": f"{call.parameters['parent']}/secrets/{secret_id}"}

    def projects_secrets_get(self, call: Call) -> Resource:
        """Return a secret's metadata."""
        self._require_versions(call.parameters["name"])
        return self._describe(short_name(call.parameters["name"]))

    def projects_secrets_list(self, call: Call) -> Resource:
        """Return a page of the secrets' metadata."""
        return paginate(call, "secrets", map(self._describe, sorted(self.secrets)))

    def projects_secrets_patch(self, call: Call) -> Resource:
        """Replace the metadata fields that ``updateMask`` names."""
        self._require_versions(call.parameters["name"])
        metadata = self._metadata.setdefault(short_name(call.parameters["name"]), {})
        metadata |= {key: call.body.get(key, {}) for key in call.parameters["updateMask"].split(",")}
        return self.projects_secrets_get(call)

    def projects_secrets_delete(self, call: Call) -> Resource:
        """Delete a secret with all its versions."""
        self._require_versions(call.parameters["name"])
        secret_id = short_name(call.parameters["name"])
        del self.secrets[secret_id]
        self._metadata.pop(secret_id, None)
        return {}

    def projects_secrets_addversion(self, call: Call) -> Resource:
        """Add a version to a secret that exists."""
        versions = self._require_versions(call.parameters["parent"])
        versions.append(base64.urlsafe_b64decode(call.body["payload"]["data"]))
        return {"name": f"{call.parameters['parent']}/versions/{len(versions)}", "state": "ENABLED"}

    def projects_secrets_versions_access(self, call: Call) -> Resource:
        """Return the content of a numbered version, or of ``latest``."""
        versions_path, _, version = call.parameters["name"].rpartition("/")
        versions = self._require_versions(versions_path)
        number = len(versions) if version == "latest" else int(version)
        if not 0 < number <= len(versions):
            raise ApiError(404, "NOT_FOUND", f"Secret [{versions_path}] not found or has no versions.")
        return {
            "name": f"{versions_path}/{number}",
            "payload": {"data": base64.b64encode(versions[number - 1]).decode()},
        }
