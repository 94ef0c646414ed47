"""Google Cloud: GCS for the files and Terraform's locks, and Secret Manager for parameters."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds import Cloud, Parameter
from saltext_estate.infralib.clouds.google.client.api import Api
from saltext_estate.infralib.clouds.google.client.environment import lent
from saltext_estate.infralib.clouds.google.storage.bucket import Bucket
from saltext_estate.infralib.clouds.google.storage.objects import Objects
from saltext_estate.infralib.clouds.pipelines import Pipelines
from saltext_estate.infralib.config.settings import Settings

from . import gke
from .pipelines import GooglePipelines
from .project import Project
from .storage import secret_manager


class Google(Objects):
    name: Literal["aws", "google"] = "google"

    def __init__(self, api: Api, project: str, location: str, prefix: str) -> None:
        super().__init__(api, Bucket(api, project, location, f"{prefix}-{project}-{location}"))
        self.account, self.region = project, location
        self._pipelines = GooglePipelines(Project(api, project, location, prefix, self))

    @property
    def pipelines(self) -> Pipelines:
        return self._pipelines

    def ensure_storage(self, edits: Edits) -> None:
        self._bucket.converge(edits)

    def ensure_encryption(self, key: str, edits: Edits) -> None:
        """The agent sets no key on Google Cloud either."""

    def get_parameter(self, name: str) -> Parameter | None:
        """A secret has no type, so any may be a list."""
        value = secret_manager.read(self.api, self.account, name)
        return None if value is None else Parameter(value, is_list=True, is_secret=True)

    def put_secret(self, name: str, value: str) -> None:
        secret_manager.write(self.api, self.account, name, value)

    def backend_config(self, step: str) -> tuple[str, dict[str, str]]:
        return "gcs", {"bucket": self.bucket, "prefix": f"{step}/terraform.tfstate"}

    def state_key(self, step: str) -> str:
        return f"{step}/terraform.tfstate/default.tfstate"

    def unlock_state(self, step: str, edits: Edits) -> None:
        if self.get(key := f"{step}/terraform.tfstate/default.tflock"):
            edits.do(f"lock of {self.bucket}/{self.state_key(step)}", "held", None, lambda: self.delete(key))

    def program_environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        return lent(self.api.settings, folder)

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        return gke.kubeconfig(self.api, cluster)


def connect(settings: Settings, prefix: str) -> Cloud:
    assert settings.project_id
    assert settings.location
    return Google(Api(settings), settings.project_id, settings.location, prefix)
