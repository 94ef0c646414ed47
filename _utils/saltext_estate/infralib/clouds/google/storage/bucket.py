"""Finds, creates or repairs the GCS bucket."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE, ApiError
from saltext_estate.infralib.clouds.google.client.api import CONFLICT, FORBIDDEN, Api
from saltext_estate.infralib.clouds.resource_changes import CloudResource

_BUCKETS = "storage.v1.buckets"
_VERSIONING = {"versioning": {"enabled": True}}
_NEW_BUCKET_SETTINGS = {
    **_VERSIONING,
    "iamConfiguration": {"publicAccessPrevention": "enforced", "uniformBucketLevelAccess": {"enabled": True}},
    "softDeletePolicy": {"retentionDurationSeconds": "0"},
    "lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": {"numNewerVersions": 5}}]},
    "labels": {TAG_KEY: TAG_VALUE},
}


class Bucket:
    """
    A GCS bucket that must belong to our project.

    Another project's bucket of the same name could be open to everyone, and could hold any config.
    """

    def __init__(self, api: Api, project_id: str, location: str, name: str) -> None:
        self.name = name
        self._api = api
        self._project_id = project_id
        self._location = location
        self._url = f"gs://{name}"
        self._is_known_to_exist = False

    def _find_in_project(self) -> dict[str, Any] | None:
        """Look the bucket up in the project's list. A bucket itself shows only its project's number."""
        buckets = self._api.list_items(_BUCKETS, self._project_id, project=self._project_id, prefix=self.name)
        return next((bucket for bucket in buckets if bucket["name"] == self.name), None)

    def _is_name_taken(self) -> bool:
        request = self._api.collection(_BUCKETS).get(bucket=self.name)
        try:
            return bool(self._api.call_ignoring(request, self._url))
        except ApiError as error:
            if error.code != FORBIDDEN:
                raise
            return True

    def _describe(self) -> dict[str, Any] | None:
        description = self._find_in_project()
        if not description and self._is_name_taken():
            description = self._find_in_project()  # another run may have just created it
            if not description:
                raise self._other_project_error()
        self._is_known_to_exist = bool(description)
        return description

    def _other_project_error(self) -> EstateError:
        return EstateError(
            f"{self._url} belongs to another project than {self._project_id}. Choose another prefix."
        )

    def exists(self) -> bool:
        """Return whether the bucket exists. Raise if it belongs to another project."""
        return self._is_known_to_exist or bool(self._describe())

    def _create(self) -> None:
        body = {"name": self.name, "location": self._location, **_NEW_BUCKET_SETTINGS}
        request = self._api.collection(_BUCKETS).insert(project=self._project_id, body=body)
        if not (self._api.call_ignoring(request, self._url, CONFLICT) or self._describe()):
            raise self._other_project_error()

    def delete(self) -> None:
        """Delete the bucket, if it exists. It must be empty."""
        self._api.call_ignoring(self._api.collection(_BUCKETS).delete(bucket=self.name), self._url)
        self._is_known_to_exist = False

    def ensure(self, recorder: Recorder) -> None:
        """
        Create the bucket, or turn its versioning back on.

        Nothing else is repaired: one call creates a bucket with all its settings, and early agents set only
        versioning.
        """
        description = self._describe()
        bucket = CloudResource(recorder, "bucket", self.name, self._url)
        if not description:
            bucket.create(self._create)
        elif not description.get("versioning", {}).get("enabled"):
            request = self._api.collection(_BUCKETS).patch(bucket=self.name, body=_VERSIONING)
            bucket.update(lambda: self._api.call(request, self._url), None, "enabled", "versioning")
