"""Enables the APIs that the pipelines and Infralib's modules need."""

from __future__ import annotations

from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.google.project import Project, short_name

_SERVICES = "serviceusage.v1.services"
# The agent does not enable the last two itself: IAM comes with GKE, and Logging with the project.
_REQUIRED_APIS = (
    "certificatemanager",
    "clouddeploy",
    "cloudresourcemanager",
    "compute",
    "container",
    "dns",
    "run",
    "secretmanager",
    "iam",
    "logging",
)


def enable(project: Project, edits: Edits) -> None:
    """Enable those of the required APIs that are not enabled yet, all in one request."""
    api = project.api
    services = api.list_items(
        _SERVICES, project.id, "services", parent=project.path, filter="state:ENABLED", pageSize=200
    )
    enabled = {short_name(service["name"]) for service in services}
    required = [f"{name}.googleapis.com" for name in _REQUIRED_APIS]
    missing = [name for name in required if name not in enabled]
    if missing and not edits.test:
        request = api.collection(_SERVICES).batchEnable(parent=project.path, body={"serviceIds": missing})
        project.run_operation(request, project.id)
        project.expect_propagation()
    for name in missing:
        edits.do(f"API {name}", None, "enabled")
