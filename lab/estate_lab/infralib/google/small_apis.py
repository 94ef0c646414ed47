"""The APIs of which the pack uses only a few calls: Service Usage, Cloud Scheduler and GKE."""

from __future__ import annotations

from .common import Operations, Resource, get_or_404, paginate
from .discovery import ApiError, Call, ViolationError

_ENABLED_IN_NEW_PROJECT = ("serviceusage", "storage", "logging")
_ENABLED_WITH = {"container": ("compute", "iam")}  # what an API depends on
_SCHEDULER_LOCATIONS = ("asia-east1", "europe-west1", "europe-west3", "us-central1")


class ServiceDisabledError(ApiError):
    """The answer to any call of an API that is not enabled in the project."""

    def __init__(self, service: str) -> None:
        super().__init__(403, "PERMISSION_DENIED", f"{service}.googleapis.com is disabled in the project.")


class ServiceUsage:
    """Keeps track of which APIs are enabled."""

    def __init__(self, operations: Operations) -> None:
        self.enabled = set(_ENABLED_IN_NEW_PROJECT)
        self._operations = operations
        self.operations_get = operations.get

    def services_list(self, call: Call) -> Resource:
        """Return a page of the enabled APIs."""
        if call.parameters.get("filter") != "state:ENABLED":
            raise ViolationError("The lab lists only the enabled services.")
        services = (
            {"name": f"projects/1234/services/{name}.googleapis.com", "state": "ENABLED"}
            for name in sorted(self.enabled)
        )
        return paginate(call, "services", services, 8)

    def services_batchenable(self, call: Call) -> Resource:
        """Enable up to 20 APIs, and return an operation."""
        names = call.body.get("serviceIds", ())
        if not 0 < len(names) <= 20:
            raise ViolationError("A batch has 1 to 20 services.")
        for name in (name.removesuffix(".googleapis.com") for name in names):
            self.enabled.update([name, *_ENABLED_WITH.get(name, ())])
        return self._operations.begin()


class CloudScheduler:
    """Keeps schedules, but never runs them. It is not offered in the lab's own region."""

    def __init__(self, project: str, location: str) -> None:
        self._project = project
        self._location = location
        self.jobs: dict[str, Resource] = {}  # by full name

    def add_schedule(self, job: str, state: str = "ENABLED") -> None:
        """Schedule the Cloud Run job of this name from another region, as the agent does."""
        name = f"projects/{self._project}/locations/europe-west1/jobs/{job}"
        uri = f"https://run.googleapis.com/v2/projects/{self._project}/locations/{self._location}/jobs/{job}:run"
        self.jobs[name] = {"name": name, "state": state, "schedule": "0 4 * * 1", "httpTarget": {"uri": uri}}

    def projects_locations_list(self, call: Call) -> Resource:
        """Return a page of the locations in which Cloud Scheduler is offered."""
        return paginate(call, "locations", ({"locationId": location} for location in _SCHEDULER_LOCATIONS))

    def projects_locations_jobs_get(self, call: Call) -> Resource:
        """Return a schedule."""
        return get_or_404(self.jobs, call.parameters["name"])

    def projects_locations_jobs_delete(self, call: Call) -> Resource:
        """Delete a schedule."""
        schedule = get_or_404(self.jobs, call.parameters["name"])
        del self.jobs[schedule["name"]]
        return {}


class Gke:
    """Describes the clusters that a test has put into ``clusters``."""

    def __init__(self) -> None:
        self.clusters: dict[tuple[str, str], Resource] = {}  # by location and name

    def projects_locations_clusters_get(self, call: Call) -> Resource:
        """Return a cluster, which is always running."""
        *_, location, _, name = call.parameters["name"].split("/")
        if (location, name) not in self.clusters:
            raise ApiError(404, "NOT_FOUND", f"Not found: {call.parameters['name']}.")
        return {"name": name, "location": location, "status": "RUNNING", **self.clusters[location, name]}
