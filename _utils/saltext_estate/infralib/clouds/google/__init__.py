"""Google Cloud: GCS for the files and Terraform's locks, and Secret Manager for parameters."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from ....core.edits import Edits
from ...config import Settings
from .. import Cloud, Parameter
from ..pipelines import Pipelines
from . import gke, secrets
from .api import Api
from .bucket import Bucket
from .environment import lent
from .objects import Objects
from .pipelines import GooglePipelines
from .project import Project


class Google(Objects):
    name: Literal["aws", "google"] = "google"

    def __init__(self, api: Api, project: str, location: str, prefix: str) -> None:
        super().__init__(api, Bucket(api, project, location, f"{prefix}-{project}-{location}"))
        self.account, self.region = project, location
        self._pipelines = GooglePipelines(Project(api, project, location, prefix, self))

    @property
    def pipelines(self) -> Pipelines:
        return self._pipelines

    def converge(self, edits: Edits) -> None:
        self._bucket.converge(edits)

    def encrypt(self, key: str, edits: Edits) -> None:
        """The agent sets no key on Google Cloud either."""

    def parameter(self, name: str) -> Parameter | None:
        """A secret has no type, so any may be a list."""
        value = secrets.read(self.api, self.account, name)
        return None if value is None else Parameter(value, is_list=True, is_secret=True)

    def put_secret(self, name: str, value: str) -> None:
        secrets.write(self.api, self.account, name, value)

    def backend(self, step: str) -> tuple[str, dict[str, str]]:
        return "gcs", {"bucket": self.bucket, "prefix": f"{step}/terraform.tfstate"}

    def state_key(self, step: str) -> str:
        return f"{step}/terraform.tfstate/default.tfstate"

    def unlock_state(self, step: str, edits: Edits) -> None:
        if self.get(key := f"{step}/terraform.tfstate/default.tflock"):
            edits.do(f"lock of {self.bucket}/{self.state_key(step)}", "held", None, lambda: self.delete(key))

    def environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        return lent(self.api.settings, folder)

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        return gke.kubeconfig(self.api, cluster)


def connect(settings: Settings, prefix: str) -> Cloud:
    assert settings.project_id
    assert settings.location
    return Google(Api(settings), settings.project_id, settings.location, prefix)
