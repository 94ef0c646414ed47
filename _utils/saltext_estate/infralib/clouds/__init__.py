"""
Clients for the clouds that hold Infralib's bucket, secrets and pipelines.

This module defines what the engine needs from a cloud. ``aws`` and ``google`` implement it.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.config.settings import Settings

from .pipelines import Pipelines

ABSENT = ""  # the version of an object that does not exist


class StoredObject(NamedTuple):
    """An object that was read from the bucket."""

    data: bytes
    version: str
    age: float  # seconds since it was written, by the cloud's own clock


class Parameter(NamedTuple):
    """A value from SSM or Secret Manager."""

    value: str
    is_list: bool  # whether a replacement tag may index it
    is_secret: bool


class WriteConflictError(EstateError):
    """A conditional write failed because the object did not have the expected version."""


class Cloud(Protocol):
    """
    One prefix's bucket, secrets and pipelines in an AWS account or a Google Cloud project.

    Every method may be called from several threads at once. A failure is an ``EstateError`` that names the
    request and holds no secret. Call ``ensure_storage`` before anything that writes to the bucket.
    """

    name: Literal["aws", "google"]
    account: str  # on Google Cloud, the project
    region: str  # on Google Cloud, the location
    bucket: str

    @property
    def pipelines(self) -> Pipelines:
        """The client that runs steps in this cloud's own pipelines."""

    def ensure_prerequisites(self, recorder: Recorder) -> None:
        """Give a new account what the modules take for granted: Google's APIs, or a service-linked role."""

    def ensure_storage(self, recorder: Recorder) -> None:
        """Create or repair the bucket, and on AWS the lock table."""

    def ensure_encryption(self, key: str, recorder: Recorder) -> None:
        """Ensure that new objects in the bucket are encrypted with a ``kms`` module's key."""

    def encrypt_secrets_with(self, key: str) -> None:
        """Use a ``kms`` module's key for the parameters and secrets that this client writes from now on."""

    def get(self, key: str) -> StoredObject | None:
        """Return an object from the bucket, or None if it or the bucket does not exist."""

    def put(self, key: str, data: bytes, expected_version: str | None = None) -> str:
        """
        Write an object to the bucket and return its new version.

        With ``expected_version``, raise ``WriteConflictError`` unless the object has that version now.
        """

    def delete(self, key: str) -> None:
        """Delete an object from the bucket, if it exists."""

    def list_objects(self, prefix: str) -> dict[str, str]:
        """
        Return the keys that start with ``prefix``, each with its hex MD5 where the cloud reports one.

        A bucket that does not exist counts as empty.
        """

    def get_parameter(self, name: str) -> Parameter | None:
        """Return a parameter or secret, or None. On either cloud, ``name`` is written as an SSM path."""

    def put_secret(self, name: str, value: str) -> None:
        """Create or replace a secret that ``get_parameter`` can read."""

    def list_secrets(self) -> list[str]:
        """Return the names of the secrets that this pack or the agent has made, in order."""

    def delete_secret(self, name: str) -> None:
        """Delete a secret, if it exists."""

    def backend_config(self, step: str) -> tuple[str, dict[str, str]]:
        """Return the type and the settings of a step's Terraform backend. ``step`` includes the prefix."""

    def state_key(self, step: str) -> str:
        """Return the bucket key under which the backend keeps a step's Terraform state."""

    def unlock_state(self, step: str, recorder: Recorder) -> None:
        """Remove the state lock that a killed Terraform has left behind."""

    def program_environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        """
        Yield environment variables that give another program our cloud access while the block runs.

        None means that the variable must be unset. Credential files go into ``folder``, which is private.
        """

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        """Return a kubeconfig for an EKS or GKE cluster, with a token that is valid for some minutes."""


def connect(settings: Settings, prefix: str) -> Cloud:
    """
    Return a client for the cloud that ``settings`` name. Their ``sdb://`` secrets must be resolved already.

    Only that cloud's SDK is imported, since the other one may not be installed.
    """
    module = importlib.import_module(".google" if settings.project_id else ".aws", __name__)
    cloud: Cloud = module.connect(settings, prefix)
    return cloud
