"""Infralib on Google Cloud: GCS for files and locks, Secret Manager for parameters, Cloud Run for steps."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds import Cloud, Parameter
from saltext_estate.infralib.clouds.google.client.api import Api, ApiDisabledError
from saltext_estate.infralib.clouds.google.client.environment import share_credentials
from saltext_estate.infralib.clouds.google.storage.bucket import Bucket
from saltext_estate.infralib.clouds.google.storage.objects import ObjectStore
from saltext_estate.infralib.clouds.pipelines import Pipelines
from saltext_estate.infralib.clouds.resource_changes import CloudResource
from saltext_estate.infralib.config.settings import Settings

from . import gke, required_apis
from .pipelines import GooglePipelines
from .project import LABELS, Project, short_name
from .storage import secret_manager


class Google(ObjectStore):
    """The ``Cloud`` for one prefix in one Google Cloud project and location."""

    name: Literal["aws", "google"] = "google"

    def __init__(self, api: Api, project_id: str, location: str, prefix: str) -> None:
        super().__init__(api, Bucket(api, project_id, location, f"{prefix}-{project_id}-{location}"))
        self.account = project_id
        self.region = location
        self._project = Project(api, project_id, location, prefix, self)
        self._pipelines = GooglePipelines(self._project)

    @property
    def pipelines(self) -> Pipelines:
        """The client that runs steps with Cloud Deploy and Cloud Run."""
        return self._pipelines

    def ensure_prerequisites(self, recorder: Recorder) -> None:
        """Enable the APIs."""
        required_apis.enable(self._project, recorder)

    def ensure_storage(self, recorder: Recorder) -> None:
        """Create or repair the bucket."""
        self._bucket.ensure(recorder)

    def ensure_encryption(self, key: str, recorder: Recorder) -> None:
        """Do nothing, since the agent sets no key on Google Cloud either."""

    def encrypt_secrets_with(self, key: str) -> None:
        """Do nothing, as for the bucket."""

    def get_parameter(self, name: str) -> Parameter | None:
        """Return a secret from Secret Manager, or None. A secret has no type, so any may be a list."""
        try:
            value = self._project.retry_while_propagating(
                partial(secret_manager.read, self.api, self.account, name)
            )
        except ApiDisabledError:  # as in a new project, until its first run
            return None
        return None if value is None else Parameter(value, is_list=True, is_secret=True)

    def put_secret(self, name: str, value: str) -> None:
        """Add a version to a secret in Secret Manager, and create the secret if it is missing."""
        self._project.retry_while_propagating(
            partial(secret_manager.write, self.api, self.account, name, value)
        )

    def list_secrets(self) -> list[str]:
        """Return the ids of the secrets that have the agent's label."""
        secrets = self._project.list_all(secret_manager.SECRETS, "secrets", parent=self._project.path)
        return sorted(
            short_name(secret["name"])
            for secret in secrets
            if LABELS.items() <= secret.get("labels", {}).items()
        )

    def delete_secret(self, name: str) -> None:
        """Delete a secret with all its versions, if it exists."""
        secret_manager.delete(self.api, self.account, name)

    def backend_config(self, step: str) -> tuple[str, dict[str, str]]:
        """Return the type and the settings of a step's GCS backend."""
        return "gcs", {"bucket": self.bucket, "prefix": f"{step}/terraform.tfstate"}

    def state_key(self, step: str) -> str:
        """Return the bucket key of a step's Terraform state."""
        return f"{step}/terraform.tfstate/default.tfstate"

    def unlock_state(self, step: str, recorder: Recorder) -> None:
        """Delete the lock file beside a step's Terraform state."""
        lock_key = f"{step}/terraform.tfstate/default.tflock"
        if self.get(lock_key):
            state_path = f"{self.bucket}/{self.state_key(step)}"
            lock = CloudResource(recorder, "lock", state_path, f"lock of {state_path}")
            lock.delete(lambda: self.delete(lock_key), "held")

    def program_environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        """Yield the ``GOOGLE_*`` variables that give another program our access."""
        return share_credentials(self.api.settings, folder)

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        """Return a kubeconfig for a GKE cluster."""
        return gke.get_kubeconfig(self.api, cluster)


def connect(settings: Settings, prefix: str) -> Cloud:
    """Load the credentials and return a client. It signs in with its first request."""
    assert settings.project_id
    assert settings.location
    return Google(Api(settings), settings.project_id, settings.location, prefix)
