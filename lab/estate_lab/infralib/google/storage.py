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
from typing import Any

from werkzeug import Response

from .discovery import Call, Failure, Violation

_PAGE = 1000
_generations = itertools.count(int(time.time() * 1e6))


@dataclass
class Blob:
    data: bytes
    metadata: dict[str, str] = field(default_factory=dict)
    generation: int = field(default_factory=lambda: next(_generations))
    written: float = field(default_factory=time.time)

    def described(self, bucket: str, name: str) -> dict[str, Any]:
        return {
            "bucket": bucket,
            "name": name,
            "generation": str(self.generation),
            "metageneration": "1",
            "size": str(len(self.data)),
            "md5Hash": base64.b64encode(hashlib.md5(self.data, usedforsecurity=False).digest()).decode(),
            "updated": datetime.fromtimestamp(self.written, timezone.utc).isoformat(),
            "metadata": self.metadata,
        }


@dataclass
class Bucket:
    project: str
    resource: dict[str, Any]
    objects: dict[str, Blob] = field(default_factory=dict)
    is_open: bool = False  # to the accounts of other projects
    noncurrent: dict[tuple[str, int], Blob] = field(default_factory=dict)  # by name and generation

    def retire(self, name: str) -> None:
        if (old := self.objects.pop(name, None)) and self.resource.get("versioning", {}).get("enabled"):
            self.noncurrent[name, old.generation] = old

    def write(self, name: str, blob: Blob) -> None:
        self.retire(name)
        self.objects[name] = blob


def _page(call: Call, names: list[str]) -> tuple[list[str], dict[str, str]]:
    size = min(_PAGE, int(call.parameters.get("maxResults", _PAGE)))
    after = bytes.fromhex(call.parameters.get("pageToken", "")).decode()
    rest = sorted(
        name for name in names if name > after and name.startswith(call.parameters.get("prefix", ""))
    )
    return rest[:size], {"nextPageToken": rest[size - 1].encode().hex()} if len(rest) > size else {}


def _check_generation(call: Call, blob: Blob | None) -> None:
    if call.parameters.get("ifGenerationMatch") not in (None, str(blob.generation if blob else 0)):
        raise Failure(
            412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold."
        )


class Storage:
    """Each public method answers the API's method of that name."""

    def __init__(self, project: str) -> None:
        self._project = project
        self.buckets: dict[str, Bucket] = {}

    def _bucket(self, call: Call) -> Bucket:
        if not (bucket := self.buckets.get(call.parameters["bucket"])):
            raise Failure(404, "notFound", "The specified bucket does not exist.")
        if bucket.project != self._project and not bucket.is_open:
            raise Failure(403, "forbidden", "The caller does not have access to the bucket.")
        return bucket

    def _blob(self, call: Call) -> Blob:
        if not (blob := self._bucket(call).objects.get(call.parameters["object"])):
            raise Failure(404, "notFound", f"No such object: {call.parameters['object']}")
        _check_generation(call, blob)
        return blob

    def buckets_list(self, call: Call) -> dict[str, Any]:
        names, more = _page(
            call, [name for name, one in self.buckets.items() if one.project == self._project]
        )
        return {"items": [self.buckets[name].resource for name in names], **more} if names else {}

    def buckets_get(self, call: Call) -> dict[str, Any]:
        return self._bucket(call).resource

    def buckets_insert(self, call: Call) -> dict[str, Any]:
        if not 3 <= len(name := call.body.get("name", "")) <= 63:
            raise Failure(400, "invalid", f"Invalid bucket name: '{name}'")
        if name in self.buckets:
            raise Failure(409, "conflict", "The requested bucket name is not available.")
        self.buckets[name] = Bucket(
            self._project, call.body | {"location": call.body.get("location", "us").upper()}
        )
        return self.buckets[name].resource

    def buckets_patch(self, call: Call) -> dict[str, Any]:
        self._bucket(call).resource.update(call.body)
        return self._bucket(call).resource

    def buckets_delete(self, call: Call) -> Response:
        if (bucket := self._bucket(call)).objects or bucket.noncurrent:
            raise Failure(409, "conflict", "The bucket you tried to delete is not empty.")
        del self.buckets[call.parameters["bucket"]]
        return Response(status=204)

    def _versions(self, call: Call) -> dict[str, Any]:
        bucket = self._bucket(call)
        every = [*bucket.objects.items(), *((name, blob) for (name, _), blob in bucket.noncurrent.items())]
        versions = {f"{name}\0{blob.generation}": (name, blob) for name, blob in every}
        keys, more = _page(call, list(versions))
        items = [
            blob.described(call.parameters["bucket"], name) for name, blob in map(versions.__getitem__, keys)
        ]
        return {"items": items, **more} if items else {}

    def objects_list(self, call: Call) -> dict[str, Any]:
        if call.parameters.get("versions") == "true":
            return self._versions(call)
        objects, start = self._bucket(call).objects, len(call.parameters.get("prefix", ""))
        names, page = _page(call, list(objects))
        mark = call.parameters.get("delimiter")
        folders = {
            name: name[: name.index(mark, start) + len(mark)]
            for name in names
            if mark and mark in name[start:]
        }
        items = [
            objects[name].described(call.parameters["bucket"], name) for name in names if name not in folders
        ]
        found = {"items": items, "prefixes": sorted(set(folders.values())), **page}
        return {key: value for key, value in found.items() if value}

    def objects_get(self, call: Call) -> dict[str, Any] | Response:
        blob = self._blob(call)
        if call.parameters.get("alt") != "media":
            return blob.described(call.parameters["bucket"], call.parameters["object"])
        headers = {
            "X-Goog-Generation": str(blob.generation),
            "X-Goog-Metageneration": "1",
            "Last-Modified": formatdate(blob.written, usegmt=True),
        }
        return Response(blob.data, headers=headers, content_type="application/octet-stream")

    def objects_insert(self, call: Call) -> dict[str, Any]:
        if not (name := call.parameters.get("name") or call.body.get("name")):
            raise Violation("An upload needs a name.")
        objects = self._bucket(call).objects
        _check_generation(call, objects.get(name))
        self._bucket(call).write(name, Blob(call.media, call.body.get("metadata", {})))
        return objects[name].described(call.parameters["bucket"], name)

    def objects_delete(self, call: Call) -> Response:
        """Only with its generation is an object gone for good."""
        bucket, name = self._bucket(call), call.parameters["object"]
        if not (generation := int(call.parameters.get("generation", 0))):
            self._blob(call)
            bucket.retire(name)
        elif not bucket.noncurrent.pop((name, generation), None):
            if self._blob(call).generation != generation:
                raise Failure(404, "notFound", f"No such object: {name}#{generation}")
            del bucket.objects[name]
        return Response(status=204)


# A bucket as a job's own tools reach it.


class Files:
    def __init__(self, bucket: Bucket, guard: threading.Lock) -> None:
        self._bucket, self._guard = bucket, guard

    def keys(self, prefix: str) -> list[str]:
        with self._guard:
            return [key for key in self._bucket.objects if key.startswith(prefix)]

    def read(self, key: str) -> bytes | None:
        with self._guard:
            return found.data if (found := self._bucket.objects.get(key)) else None

    def write(self, key: str, data: bytes) -> None:
        with self._guard:
            self._bucket.write(key, Blob(data))
