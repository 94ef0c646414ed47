"""Finds or makes the GCS bucket."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE, Refused
from saltext_estate.infralib.clouds.google.client.api import FORBIDDEN, TAKEN, Api

_BUCKETS = "storage.v1.buckets"
_VERSIONED = {"versioning": {"enabled": True}}
_NEW = {
    **_VERSIONED,
    "iamConfiguration": {"publicAccessPrevention": "enforced", "uniformBucketLevelAccess": {"enabled": True}},
    "softDeletePolicy": {"retentionDurationSeconds": "0"},
    "lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": {"numNewerVersions": 5}}]},
    "labels": {TAG_KEY: TAG_VALUE},
}


class Bucket:
    def __init__(self, api: Api, project: str, location: str, name: str) -> None:
        self._api, self._project, self._location = api, project, location
        self.name, self._url, self._was_seen = name, f"gs://{name}", False

    def _listed(self) -> dict[str, Any] | None:
        """A bucket tells only its project's number, so the project is asked."""
        buckets = self._api.items(_BUCKETS, self._project, project=self._project, prefix=self.name)
        return next((bucket for bucket in buckets if bucket["name"] == self.name), None)

    def _is_name_taken(self) -> bool:
        try:
            return bool(self._api.find(self._api.resource(_BUCKETS).get(bucket=self.name), self._url))
        except Refused as err:
            if err.code != FORBIDDEN:
                raise
            return True

    def _describe(self) -> dict[str, Any] | None:
        # The second listing sees a bucket that another run has just made.
        if not (found := self._listed()) and self._is_name_taken() and not (found := self._listed()):
            raise self._foreign()
        self._was_seen = bool(found)
        return found

    def _foreign(self) -> EstateError:
        return EstateError(
            f"{self._url} belongs to another project than {self._project}. Choose another prefix."
        )

    def exists(self) -> bool:
        """Raises if it is another project's, which could be open to all and hold any config."""
        return self._was_seen or bool(self._describe())

    def _create(self) -> None:
        body = {"name": self.name, "location": self._location, **_NEW}
        request = self._api.resource(_BUCKETS).insert(project=self._project, body=body)
        if not (self._api.find(request, self._url, TAKEN) or self._describe()):
            raise self._foreign()

    def delete(self) -> None:
        self._api.find(self._api.resource(_BUCKETS).delete(bucket=self.name), self._url)
        self._was_seen = False

    def converge(self, edits: Edits) -> None:
        """One call makes a whole bucket. Early agents set only versioning, so only that is repaired."""
        if not (found := self._describe()):
            edits.do(self._url, None, "created", self._create)
        elif not found.get("versioning", {}).get("enabled"):
            request = self._api.resource(_BUCKETS).patch(bucket=self.name, body=_VERSIONED)
            edits.do(f"{self._url} versioning", None, "enabled", lambda: self._api.call(request, self._url))
