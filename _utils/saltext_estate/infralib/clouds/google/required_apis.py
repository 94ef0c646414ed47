"""Enables the APIs that the pipelines and Infralib's modules need."""

from __future__ import annotations

import logging

from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.google.client.api import FORBIDDEN
from saltext_estate.infralib.clouds.google.project import Project, short_name
from saltext_estate.infralib.clouds.resource_changes import CloudResource

log = logging.getLogger(__name__)

_SERVICES = "serviceusage.v1.services"
# The agent does not enable the last two itself: IAM comes with GKE, and Logging with the project.
_REQUIRED_APIS = (
    "certificatemanager",
    "clouddeploy",
    "cloudresourcemanager",
    "cloudscheduler",
    "compute",
    "container",
    "dns",
    "run",
    "secretmanager",
    "iam",
    "logging",
)


def enable(project: Project, recorder: Recorder) -> None:
    """Enable those of the required APIs that are not enabled yet, all in one request."""
    api = project.api
    services = api.list_items(
        _SERVICES, project.id, "services", parent=project.path, filter="state:ENABLED", pageSize=200
    )
    try:
        enabled = {short_name(service["name"]) for service in services}
    except ApiError as error:
        if error.code != FORBIDDEN:
            raise
        log.debug("Assuming that the APIs are enabled, since they may not be listed")
        return
    required = [f"{name}.googleapis.com" for name in _REQUIRED_APIS]
    missing = [name for name in required if name not in enabled]

    def enable_missing() -> None:
        request = api.collection(_SERVICES).batchEnable(parent=project.path, body={"serviceIds": missing})
        project.run_operation(request, project.id)
        project.expect_propagation()

    changes = [
        CloudResource(recorder, "API", name).describe(Action.UPDATE, None, "enabled") for name in missing
    ]
    if changes:
        recorder.apply_all(changes, enable_missing)
