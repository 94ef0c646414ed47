"""What the engine needs of a cloud. Every method may be called from several threads at once."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.config.settings import Settings

from .pipelines import Pipelines

ABSENT = ""  # the version of an object that does not exist


class StoredObject(NamedTuple):
    data: bytes
    version: str
    age: float  # in seconds, by the cloud's own clock


class Parameter(NamedTuple):
    value: str
    is_list: bool  # whether a tag may index it
    is_secret: bool


class WriteConflictError(EstateError):
    """A conditional write found another version."""


class Cloud(Protocol):
    """Failures are ``EstateError``, with what was asked and no secret. Only ``converge`` needs no bucket."""

    name: Literal["aws", "google"]
    account: str  # or the project
    region: str  # or the location
    bucket: str

    @property
    def pipelines(self) -> Pipelines: ...

    def ensure_storage(self, edits: Edits) -> None:
        """Ensure the bucket, and on AWS the lock table."""

    def ensure_encryption(self, key: str, edits: Edits) -> None:
        """Ensure that new objects in the bucket are encrypted with a ``kms`` module's key."""

    def get(self, key: str) -> StoredObject | None:
        """Nothing, if the object or the bucket does not exist."""

    def put(self, key: str, data: bytes, expect: str | None = None) -> str:
        """Return the new version. With ``expect``, raises ``Overtaken`` unless the object has that one."""

    def delete(self, key: str) -> None:
        """An object that does not exist is fine."""

    def list_objects(self, prefix: str) -> dict[str, str]:
        """By key, the hex MD5 of each object where the cloud tells it. A missing bucket is empty."""

    def get_parameter(self, name: str) -> Parameter | None:
        """``name`` is as in SSM."""

    def put_secret(self, name: str, value: str) -> None: ...

    def backend_config(self, step: str) -> tuple[str, dict[str, str]]:
        """The type and the settings of Terraform's backend. ``step`` is with its prefix."""

    def state_key(self, step: str) -> str:
        """Where in the bucket that backend keeps its state."""

    def unlock_state(self, step: str, edits: Edits) -> None:
        """Remove the lock that a killed Terraform has left."""

    def program_environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        """Variables that lend a program our access meanwhile. ``None`` unsets. ``folder`` is private."""

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        """With a token that is good for some minutes."""


def connect(settings: Settings, prefix: str) -> Cloud:
    """Imports only the client that is needed. The secrets in ``settings`` have been looked up."""
    module = importlib.import_module(".google" if settings.project_id else ".aws", __name__)
    cloud: Cloud = module.connect(settings, prefix)
    return cloud
