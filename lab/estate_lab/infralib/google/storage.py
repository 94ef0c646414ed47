"""Cloud Storage: buckets, and the generations of their objects."""

from __future__ import annotations

import base64
import hashlib
import itertools
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from email.utils import formatdate

from werkzeug import Response

from .common import Resource
from .discovery import ApiError, Call, ViolationError

_PAGE_SIZE = 1000
_generations = itertools.count(int(time.time() * 1e6))


@dataclass
class Blob:
    """One generation of an object."""

    data: bytes
    metadata: dict[str, str] = field(default_factory=dict)
    generation: int = field(default_factory=lambda: next(_generations))
    written_at: float = field(default_factory=time.time)

    def describe(self, bucket: str, name: str) -> Resource:
        """Return the object's metadata as the JSON API shows it."""
        return {
            "bucket": bucket,
            "name": name,
            "generation": str(self.generation),
            "metageneration": "1",
            "size": str(len(self.data)),
            "md5Hash": base64.b64encode(hashlib.md5(self.data, usedforsecurity=False).digest()).decode(),
            "updated": datetime.fromtimestamp(self.written_at, timezone.utc).isoformat(),
            "metadata": self.metadata,
        }


@dataclass
class Bucket:
    """A bucket's owner, its settings, and its current and noncurrent objects."""

    project: str
    resource: Resource
    objects: dict[str, Blob] = field(default_factory=dict)
    is_public: bool = False  # whether the accounts of other projects may use it
    noncurrent: dict[tuple[str, int], Blob] = field(default_factory=dict)  # by name and generation

    def remove_current(self, name: str) -> None:
        """Remove an object. With versioning, it stays as a noncurrent version."""
        blob = self.objects.pop(name, None)
        if blob and self.resource.get("versioning", {}).get("enabled"):
            self.noncurrent[name, blob.generation] = blob

    def write(self, name: str, blob: Blob) -> None:
        """Make ``blob`` the current generation of an object."""
        self.remove_current(name)
        self.objects[name] = blob


class LockedBucket:
    """A bucket as a job's thread uses it: directly, under the server's lock."""

    def __init__(self, bucket: Bucket, lock: threading.Lock) -> None:
        self._bucket = bucket
        self._lock = lock

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys under ``prefix``."""
        with self._lock:
            return [key for key in self._bucket.objects if key.startswith(prefix)]

    def read(self, key: str) -> bytes | None:
        """Return an object's content, or None."""
        with self._lock:
            blob = self._bucket.objects.get(key)
            return blob.data if blob else None

    def write(self, key: str, data: bytes) -> None:
        """Store an object."""
        with self._lock:
            self._bucket.write(key, Blob(data))


def _paginate_names(call: Call, names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return the names on the requested page, and the response's field for the next page if there is one."""
    size = min(_PAGE_SIZE, int(call.parameters.get("maxResults", _PAGE_SIZE)))
    previous_name = bytes.fromhex(call.parameters.get("pageToken", "")).decode()
    prefix = call.parameters.get("prefix", "")
    remaining = sorted(name for name in names if name > previous_name and name.startswith(prefix))
    next_page = {"nextPageToken": remaining[size - 1].encode().hex()} if len(remaining) > size else {}
    return remaining[:size], next_page


def _check_generation(call: Call, blob: Blob | None) -> None:
    if call.parameters.get("ifGenerationMatch") not in (None, str(blob.generation if blob else 0)):
        raise ApiError(
            412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold."
        )


class CloudStorage:
    """The Storage JSON API. A test may add buckets of other projects to ``buckets``."""

    def __init__(self, project: str) -> None:
        self._project = project
        self.buckets: dict[str, Bucket] = {}

    def _require_bucket(self, call: Call) -> Bucket:
        bucket = self.buckets.get(call.parameters["bucket"])
        if not bucket:
            raise ApiError(404, "notFound", "The specified bucket does not exist.")
        if bucket.project != self._project and not bucket.is_public:
            raise ApiError(403, "forbidden", "The caller does not have access to the bucket.")
        return bucket

    def _require_blob(self, call: Call) -> Blob:
        blob = self._require_bucket(call).objects.get(call.parameters["object"])
        if not blob:
            raise ApiError(404, "notFound", f"No such object: {call.parameters['object']}")
        _check_generation(call, blob)
        return blob

    def buckets_list(self, call: Call) -> Resource:
        """Return a page of this project's buckets."""
        project_buckets = [name for name, bucket in self.buckets.items() if bucket.project == self._project]
        names, next_page = _paginate_names(call, project_buckets)
        return {"items": [self.buckets[name].resource for name in names], **next_page} if names else {}

    def buckets_get(self, call: Call) -> Resource:
        """Return a bucket's settings."""
        return self._require_bucket(call).resource

    def buckets_insert(self, call: Call) -> Resource:
        """Create a bucket whose name no project has taken."""
        name = call.body.get("name", "")
        if not 3 <= len(name) <= 63:
            raise ApiError(400, "invalid", f"Invalid bucket name: '{name}'")
        if name in self.buckets:
            raise ApiError(409, "conflict", "The requested bucket name is not available.")
        location = call.body.get("location", "us").upper()
        self.buckets[name] = Bucket(self._project, call.body | {"location": location})
        return self.buckets[name].resource

    def buckets_patch(self, call: Call) -> Resource:
        """Replace the settings that the request has, and keep the others."""
        bucket = self._require_bucket(call)
        bucket.resource.update(call.body)
        return bucket.resource

    def buckets_delete(self, call: Call) -> Response:
        """Delete a bucket that has neither objects nor noncurrent versions."""
        bucket = self._require_bucket(call)
        if bucket.objects or bucket.noncurrent:
            raise ApiError(409, "conflict", "The bucket you tried to delete is not empty.")
        del self.buckets[call.parameters["bucket"]]
        return Response(status=204)

    def _list_versions(self, call: Call) -> Resource:
        bucket = self._require_bucket(call)
        blobs = [*bucket.objects.items(), *((name, blob) for (name, _), blob in bucket.noncurrent.items())]
        by_sort_key = {f"{name}\0{blob.generation}": (name, blob) for name, blob in blobs}
        sort_keys, next_page = _paginate_names(call, list(by_sort_key))
        page = [by_sort_key[sort_key] for sort_key in sort_keys]
        items = [blob.describe(call.parameters["bucket"], name) for name, blob in page]
        return {"items": items, **next_page} if items else {}

    def objects_list(self, call: Call) -> Resource:
        """Return a page of objects, or of all versions. A ``delimiter`` groups names into folders."""
        if call.parameters.get("versions") == "true":
            return self._list_versions(call)
        objects = self._require_bucket(call).objects
        prefix_length = len(call.parameters.get("prefix", ""))
        names, next_page = _paginate_names(call, list(objects))
        delimiter = call.parameters.get("delimiter")
        folders = {
            name: name[: name.index(delimiter, prefix_length) + len(delimiter)]
            for name in names
            if delimiter and delimiter in name[prefix_length:]
        }
        items = [
            objects[name].describe(call.parameters["bucket"], name) for name in names if name not in folders
        ]
        response = {"items": items, "prefixes": sorted(set(folders.values())), **next_page}
        return {key: value for key, value in response.items() if value}

    def objects_get(self, call: Call) -> Resource | Response:
        """Return an object's metadata, or with ``alt=media`` its content."""
        blob = self._require_blob(call)
        if call.parameters.get("alt") != "media":
            return blob.describe(call.parameters["bucket"], call.parameters["object"])
        headers = {
            "X-Goog-Generation": str(blob.generation),
            "X-Goog-Metageneration": "1",
            "Last-Modified": formatdate(blob.written_at, usegmt=True),
        }
        return Response(blob.data, headers=headers, content_type="application/octet-stream")

    def objects_insert(self, call: Call) -> Resource:
        """Store a new generation of an object, if ``ifGenerationMatch`` allows it."""
        name = call.parameters.get("name") or call.body.get("name")
        if not name:
            raise ViolationError("An upload needs a name.")
        bucket = self._require_bucket(call)
        _check_generation(call, bucket.objects.get(name))
        bucket.write(name, Blob(call.media, call.body.get("metadata", {})))
        return bucket.objects[name].describe(call.parameters["bucket"], name)

    def objects_delete(self, call: Call) -> Response:
        """Delete an object. Only a request that names a generation deletes it for good."""
        bucket = self._require_bucket(call)
        name = call.parameters["object"]
        generation = int(call.parameters.get("generation", 0))
        if not generation:
            self._require_blob(call)
            bucket.remove_current(name)
        elif not bucket.noncurrent.pop((name, generation), None):
            if self._require_blob(call).generation != generation:
                raise ApiError(404, "notFound", f"No such object: {name}#{generation}")
            del bucket.objects[name]
        return Response(status=204)
