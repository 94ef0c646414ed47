"""Cloud Scheduler, which is not offered in the lab's own region."""

from __future__ import annotations

from .common import Resource, named, page
from .discovery import Call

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
