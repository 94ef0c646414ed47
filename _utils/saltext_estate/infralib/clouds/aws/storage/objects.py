"""The objects in an S3 bucket."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds import ABSENT, StoredObject, WriteConflictError, common
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import Refused

_MISSING = ("NoSuchKey", "NoSuchBucket")
_PATIENCE = 30  # seconds


class _Interrupted(EstateError):
    """A failure that passes, and that botocore does not retry."""


class Objects:
    def __init__(self, api: Api, account: str, bucket: str) -> None:
        self.api, self.account, self.bucket = api, account, bucket
        self._ours = {"Bucket": bucket, "ExpectedBucketOwner": account}

    def _url(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def get(self, key: str) -> StoredObject | None:
        def attempt() -> StoredObject | None:
            if not (
                found := self.api.find(_MISSING, "s3", "get_object", self._url(key), Key=key, **self._ours)
            ):
                return None
            try:
                with self.api.using("s3", f"get_object of {self._url(key)}"):
                    data = found["Body"].read()
            except EstateError as err:
                raise _Interrupted(str(err)) from None
            return StoredObject(data, found["ETag"], common.age(found["ResponseMetadata"]["HTTPHeaders"]))

        return retry(attempt, _Interrupted, Deadline(_PATIENCE))

    def put(self, key: str, data: bytes, expect: str | None = None) -> str:
        request: dict[str, Any] = {"Key": key, "Body": data, **self._ours}
        if expect is not None:
            request |= {"IfNoneMatch": "*"} if expect == ABSENT else {"IfMatch": expect}
        may_have_landed = False

        def attempt() -> str:
            nonlocal may_have_landed
            try:
                return str(self.api.call("s3", "put_object", self._url(key), **request)["ETag"])
            except Refused as err:
                may_have_landed |= err.was_retried
                if err.code == "ConditionalRequestConflict":
                    raise _Interrupted(str(err)) from None
                if err.code not in ("PreconditionFailed", "NoSuchKey"):
                    raise
            if may_have_landed and (found := self.get(key)) and found.data == data:
                return found.version
            raise WriteConflictError(f"{self._url(key)} was changed by someone else.")

        return retry(attempt, _Interrupted, Deadline(_PATIENCE))

    def delete(self, key: str) -> None:
        self.api.find(_MISSING, "s3", "delete_object", self._url(key), Key=key, **self._ours)

    def list_objects(self, prefix: str) -> dict[str, str]:
        try:
            pages = self.api.pages("s3", "list_objects_v2", self._url(prefix), Prefix=prefix, **self._ours)
        except Refused as err:
            if err.code not in _MISSING:
                raise
            return {}
        return {item["Key"]: item["ETag"].strip('"') for page in pages for item in page.get("Contents", [])}
