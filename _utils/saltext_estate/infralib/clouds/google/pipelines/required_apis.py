"""The APIs that the pipelines and Infralib's modules need."""

from __future__ import annotations

from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.google.project import Project, last

_SERVICES = "serviceusage.v1.services"
# The agent gets the last two without asking: one comes with GKE, and the other with the project.
_NEEDED = (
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
    api = project.api
    found = api.items(
        _SERVICES, project.id, "services", parent=project.name, filter="state:ENABLED", pageSize=200
    )
    enabled = {last(one["name"]) for one in found}
    if missing := [name for one in _NEEDED if (name := f"{one}.googleapis.com") not in enabled]:
        if not edits.test:
            request = api.resource(_SERVICES).batchEnable(parent=project.name, body={"serviceIds": missing})
            project.operate(request, project.id)
            project.unsettle()
        for name in missing:
            edits.do(f"API {name}", None, "enabled")
