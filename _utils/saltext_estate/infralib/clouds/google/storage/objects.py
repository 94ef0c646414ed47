"""Reads and writes the objects in a GCS bucket. An object's version is its generation."""

from __future__ import annotations

import base64
import io
import logging
from typing import Any

from googleapiclient.http import MediaIoBaseUpload

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds import ABSENT, StoredObject, WriteConflictError
from saltext_estate.infralib.clouds.common import ApiError, check_object_size, object_age
from saltext_estate.infralib.clouds.google.client.api import CONFLICT, NOT_FOUND, PRECONDITION_FAILED, Api
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from .bucket import Bucket

log = logging.getLogger(__name__)

_OBJECTS = "storage.v1.objects"
_BATCH_SIZE = 100
_BUCKET_DELETE_ATTEMPTS = 3


class ObjectStore:
    """The object methods of ``Cloud``, for a GCS bucket, and those that only Google's pipelines need."""

    def __init__(self, api: Api, bucket: Bucket) -> None:
        self.api = api
        self.bucket = bucket.name
        self._bucket = bucket

    def _url(self, key: str) -> str:
        return f"gs://{self.bucket}/{key}"

    def get(self, key: str) -> StoredObject | None:
        """Return an object, or None if it or the bucket does not exist."""
        if not self._bucket.exists():
            return None
        request = self.api.collection(_OBJECTS).get_media(bucket=self.bucket, object=key)
        request.postproc = lambda headers, data: (headers, data)  # otherwise the headers are dropped
        response = self.api.call_ignoring(request, self._url(key))
        if not response:
            return None
        headers, data = response
        generation = headers.get("x-goog-generation")
        if not generation:
            raise EstateError(f"{self._url(key)} came without its generation. Does a gateway drop headers?")
        return StoredObject(data, generation, object_age(headers))

    def put(self, key: str, data: bytes, expected_version: str | None = None) -> str:
        """
        Write an object and return its new version.

        With ``expected_version``, raise WriteConflictError unless the object has that version now. A retried
        request can conflict with its own first attempt, so it succeeds if the object already holds ``data``.
        """
        url = self._url(key)
        check_object_size(len(data), url)
        if not self._bucket.exists():
            raise EstateError(f"{url} cannot be written: the bucket does not exist.")
        request = self.api.collection(_OBJECTS).insert(
            bucket=self.bucket,
            name=key,
            media_body=MediaIoBaseUpload(io.BytesIO(data), "application/octet-stream"),
            ifGenerationMatch="0" if expected_version == ABSENT else expected_version,
        )
        try:
            return str(self.api.call(request, url)["generation"])
        except ApiError as error:
            if error.code != PRECONDITION_FAILED or expected_version is None:
                raise
            stored = self.get(key) if error.was_retried else None
            if stored and stored.data == data:
                log.debug("An earlier attempt has already written %s", url)
                return stored.version
            raise WriteConflictError(f"{url} was changed by someone else.") from error

    def delete(self, key: str) -> None:
        """Delete an object, if it exists. Its last generation stays as a noncurrent version."""
        if self._bucket.exists():
            request = self.api.collection(_OBJECTS).delete(bucket=self.bucket, object=key)
            self.api.call_ignoring(request, self._url(key))

    def list_objects(self, prefix: str) -> dict[str, str]:
        """Return the hex MD5 of each object whose key starts with ``prefix``. A missing bucket is empty."""
        if not self._bucket.exists():
            return {}
        query: dict[str, Any] = {"prefix": prefix, "fields": "nextPageToken,items(name,md5Hash)"}
        try:
            items = list(self.api.list_items(_OBJECTS, self._url(prefix), bucket=self.bucket, **query))
        except ApiError as error:
            if error.code != NOT_FOUND:
                raise
            return {}
        return {item["name"]: base64.b64decode(item.get("md5Hash", "")).hex() for item in items}

    def get_generation(self, key: str) -> str | None:
        """Return an object's current generation without downloading it, or None if it does not exist."""
        request = self.api.collection(_OBJECTS).get(bucket=self.bucket, object=key, fields="generation")
        metadata = self.api.call_ignoring(request, self._url(key))
        return str(metadata["generation"]) if metadata else None

    def delete_generation(self, key: str, generation: str) -> None:
        """Delete one generation of an object for good, if it exists."""
        request = self.api.collection(_OBJECTS).delete(bucket=self.bucket, object=key, generation=generation)
        self.api.call_ignoring(request, self._url(key))

    def _list_versions(self) -> list[dict[str, Any]]:
        query: dict[str, Any] = {"versions": True, "fields": "nextPageToken,items(name,generation)"}
        return list(self.api.list_items(_OBJECTS, self._url(""), bucket=self.bucket, **query))

    def _delete_versions(self, versions: list[dict[str, Any]]) -> list[str]:
        """Delete versions in batches and return the errors. What fails in a batch is retried on its own."""
        objects = self.api.collection(_OBJECTS)
        errors = []
        for start in range(0, len(versions), _BATCH_SIZE):
            requests = [
                objects.delete(bucket=self.bucket, object=version["name"], generation=version["generation"])
                for version in versions[start : start + _BATCH_SIZE]
            ]
            for failed_request in self.api.call_batch("storage.v1", requests, self._url("")):
                try:
                    self.api.call_ignoring(failed_request, self._url(""))
                except ApiError as error:
                    log_failure(error)
                    errors.append(str(error))
        return errors

    def _empty_and_delete_bucket(self, versions: list[dict[str, Any]]) -> None:
        for attempts_left in reversed(range(_BUCKET_DELETE_ATTEMPTS)):
            errors = self._delete_versions(versions)
            if errors:
                raise EstateError(
                    f"{self._url('')} was kept, because {len(errors)} object versions could not be deleted. "
                    f"{errors[0]}"
                )
            try:
                self._bucket.delete()
                return
            except ApiError as error:
                if error.code != CONFLICT or not attempts_left:
                    raise
            log.debug("Emptying %s again, since objects were written meanwhile", self._url(""))
            versions = self._list_versions()

    def remove_bucket(self, recorder: Recorder) -> None:
        """Delete the bucket with every version of every object."""
        if self._bucket.exists():
            versions = self._list_versions()
            CloudResource(recorder, "bucket", self.bucket, f"gs://{self.bucket}").delete(
                lambda: self._empty_and_delete_bucket(versions), f"{len(versions)} object versions"
            )
