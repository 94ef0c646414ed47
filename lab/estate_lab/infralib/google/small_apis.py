"""Service Usage: which APIs are enabled."""

from __future__ import annotations

from .common import Operations, Resource, named, page
from .discovery import Call, Failure, Violation

_AT_FIRST = ("serviceusage", "storage", "logging", "secretmanager", "container")


class ServiceDisabled(Failure):
    def __init__(self, service: str) -> None:
        super().__init__(403, "PERMISSION_DENIED", f"{service}.googleapis.com is disabled in the project.")


class ServiceUsage:
    def __init__(self, operations: Operations) -> None:
        self.enabled, self._operations = set(_AT_FIRST), operations
        self.operations_get = operations.get

    def services_list(self, call: Call) -> Resource:
        if call.parameters.get("filter") != "state:ENABLED":
            raise Violation("The lab lists only the enabled services.")
        found = (
            {"name": f"projects/1234/services/{name}.googleapis.com", "state": "ENABLED"}
            for name in sorted(self.enabled)
        )
        return page(call, "services", found, 8)

    def services_batchenable(self, call: Call) -> Resource:
        if not 0 < len(names := call.body.get("serviceIds", ())) <= 20:
            raise Violation("A batch has 1 to 20 services.")
        self.enabled.update(name.removesuffix(".googleapis.com") for name in names)
        return self._operations.begin()


# Cloud Scheduler, which is not offered in the lab's own region.

_OFFERED = ("asia-east1", "europe-west1", "europe-west3", "us-central1")


class Scheduler:
    def __init__(self, project: str, location: str) -> None:
        self._project, self._location = project, location
        self.jobs: dict[str, Resource] = {}  # by full name

    def add(self, job: str, state: str = "ENABLED") -> None:
        """As the agent schedules its Cloud Run job of this name."""
        name = f"projects/{self._project}/locations/europe-west1/jobs/{job}"
        uri = f"https://run.googleapis.com/v2/projects/{self._project}/locations/{self._location}/jobs/{job}:run"
        self.jobs[name] = {"name": name, "state": state, "schedule": "0 4 * * 1", "httpTarget": {"uri": uri}}

    def projects_locations_list(self, call: Call) -> Resource:
        return page(call, "locations", ({"locationId": one} for one in _OFFERED))

    def projects_locations_jobs_get(self, call: Call) -> Resource:
        return named(self.jobs, call.parameters["name"])

    def projects_locations_jobs_delete(self, call: Call) -> Resource:
        del self.jobs[named(self.jobs, call.parameters["name"])["name"]]
        return {}
