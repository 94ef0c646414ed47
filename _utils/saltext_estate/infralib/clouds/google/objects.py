"""The objects in a GCS bucket. An object's version is its generation."""

from __future__ import annotations

import base64
import io
from typing import Any

from googleapiclient.http import MediaIoBaseUpload

from ....core.errors import EstateError
from .. import ABSENT, Overtaken, Stored, common
from ..common import Refused
from .api import CHANGED, MISSING, Api
from .bucket import Bucket

_OBJECTS = "storage.v1.objects"


class Objects:
    def __init__(self, api: Api, bucket: Bucket) -> None:
        self.api, self._bucket, self.bucket = api, bucket, bucket.name

    def _url(self, key: str) -> str:
        return f"gs://{self.bucket}/{key}"

    def get(self, key: str) -> Stored | None:
        if not self._bucket.exists():
            return None
        request = self.api.resource(_OBJECTS).get_media(bucket=self.bucket, object=key)
        request.postproc = lambda headers, data: (headers, data)
        if not (found := self.api.find(request, self._url(key))):
            return None
        headers, data = found
        if not (generation := headers.get("x-goog-generation")):
            raise EstateError(f"{self._url(key)} came without its generation. Does a gateway drop headers?")
        return Stored(data, generation, common.age(headers))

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
            raise Overtaken(f"{self._url(key)} was changed by someone else.") from None

    def delete(self, key: str) -> None:
        if self._bucket.exists():
            self.api.find(self.api.resource(_OBJECTS).delete(bucket=self.bucket, object=key), self._url(key))

    def listing(self, prefix: str) -> dict[str, str]:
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
