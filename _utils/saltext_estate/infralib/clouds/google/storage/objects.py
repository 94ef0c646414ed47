"""The objects in a GCS bucket. An object's version is its generation."""

from __future__ import annotations

import base64
import io
from typing import Any

from googleapiclient.http import MediaIoBaseUpload

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds import ABSENT, StoredObject, WriteConflictError, common
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.google.client.api import CHANGED, MISSING, TAKEN, Api

from .bucket import Bucket

_OBJECTS = "storage.v1.objects"
_BATCH, _SWEEPS = 100, 3


class Objects:
    def __init__(self, api: Api, bucket: Bucket) -> None:
        self.api, self._bucket, self.bucket = api, bucket, bucket.name

    def _url(self, key: str) -> str:
        return f"gs://{self.bucket}/{key}"

    def get(self, key: str) -> StoredObject | None:
        if not self._bucket.exists():
            return None
        request = self.api.resource(_OBJECTS).get_media(bucket=self.bucket, object=key)
        request.postproc = lambda headers, data: (headers, data)
        if not (found := self.api.find(request, self._url(key))):
            return None
        headers, data = found
        if not (generation := headers.get("x-goog-generation")):
            raise EstateError(f"{self._url(key)} came without its generation. Does a gateway drop headers?")
        return StoredObject(data, generation, common.age(headers))

    def put(self, key: str, data: bytes, expect: str | None = None) -> str:
        if not self._bucket.exists():
            raise EstateError(f"{self._url(key)} cannot be written: the bucket does not exist.")
        request = self.api.resource(_OBJECTS).insert(
            bucket=self.bucket,
            name=key,
            media_body=MediaIoBaseUpload(io.BytesIO(data), "application/octet-stream"),
            ifGenerationMatch="0" if expect == ABSENT else expect,
        )
        try:
            return str(self.api.call(request, self._url(key))["generation"])
        except Refused as err:
            if err.code != CHANGED or expect is None:
                raise
            if err.was_retried and (found := self.get(key)) and found.data == data:
                return found.version
            raise WriteConflictError(f"{self._url(key)} was changed by someone else.") from None

    def delete(self, key: str) -> None:
        if self._bucket.exists():
            self.api.find(self.api.resource(_OBJECTS).delete(bucket=self.bucket, object=key), self._url(key))

    def generation(self, key: str) -> str | None:
        request = self.api.resource(_OBJECTS).get(bucket=self.bucket, object=key, fields="generation")
        return str(found["generation"]) if (found := self.api.find(request, self._url(key))) else None

    def _versions(self) -> list[dict[str, Any]]:
        query: dict[str, Any] = {"versions": True, "fields": "nextPageToken,items(name,generation)"}
        return list(self.api.items(_OBJECTS, self._url(""), bucket=self.bucket, **query))

    def delete_version(self, key: str, generation: str) -> None:
        request = self.api.resource(_OBJECTS).delete(bucket=self.bucket, object=key, generation=generation)
        self.api.find(request, self._url(key))

    def _delete_versions(self, versions: list[dict[str, Any]]) -> list[str]:
        """What fails in a batch is tried alone, with retries. Returns the refusals."""
        objects, refusals = self.api.resource(_OBJECTS), []
        for start in range(0, len(versions), _BATCH):
            calls = [
                objects.delete(bucket=self.bucket, object=one["name"], generation=one["generation"])
                for one in versions[start : start + _BATCH]
            ]
            for request in self.api.failing("storage.v1", calls, self._url("")):
                try:
                    self.api.find(request, self._url(""))
                except Refused as err:
                    refusals.append(str(err))
        return refusals

    def _erase(self, versions: list[dict[str, Any]]) -> None:
        for left in reversed(range(_SWEEPS)):
            if refusals := self._delete_versions(versions):
                raise EstateError(f"{self._url('')} keeps {len(refusals)} object versions. {refusals[0]}")
            try:
                self._bucket.delete()
                return
            except Refused as err:
                if err.code != TAKEN or not left:
                    raise
            versions = self._versions()  # written meanwhile

    def remove_bucket(self, edits: Edits) -> None:
        if self._bucket.exists():
            versions = self._versions()
            edits.do(
                f"gs://{self.bucket}", f"{len(versions)} object versions", None, lambda: self._erase(versions)
            )

    def list_objects(self, prefix: str) -> dict[str, str]:
        if not self._bucket.exists():
            return {}
        query: dict[str, Any] = {"prefix": prefix, "fields": "nextPageToken,items(name,md5Hash)"}
        try:
            items = list(self.api.items(_OBJECTS, self._url(prefix), bucket=self.bucket, **query))
        except Refused as err:
            if err.code != MISSING:
                raise
            return {}
        return {item["name"]: base64.b64decode(item.get("md5Hash", "")).hex() for item in items}
