"""Reads and writes the objects in an S3 bucket. An object's version is its ETag."""

from __future__ import annotations

import logging
from typing import Any

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds import ABSENT, StoredObject, WriteConflictError
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import ApiError, check_object_size, object_age

log = logging.getLogger(__name__)

_NOT_FOUND = ("NoSuchKey", "NoSuchBucket")
_RETRY_SECONDS = 30  # for the transient failures that botocore does not retry itself


class ObjectStore:
    """The object methods of ``Cloud``, for an S3 bucket that must belong to ``account``."""

    def __init__(self, api: Api, account: str, bucket: str) -> None:
        self.api = api
        self.account = account
        self.bucket = bucket
        self._bucket_arguments = {"Bucket": bucket, "ExpectedBucketOwner": account}

    def _url(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def get(self, key: str) -> StoredObject | None:
        """Return an object, or None if it does not exist. A download that breaks off is started again."""
        url = self._url(key)

        def attempt() -> StoredObject | None:
            response = self.api.call_ignoring(
                _NOT_FOUND, "s3", "get_object", url, Key=key, **self._bucket_arguments
            )
            if not response:
                return None
            check_object_size(response["ContentLength"], url)
            try:
                with self.api.using("s3", f"download of {url}"):
                    data = response["Body"].read()
            except EstateError as error:
                raise TransientError(str(error)) from error
            age = object_age(response["ResponseMetadata"]["HTTPHeaders"])
            return StoredObject(data, response["ETag"], age)

        return retry_until(Deadline(_RETRY_SECONDS), attempt)

    def put(self, key: str, data: bytes, expected_version: str | None = None) -> str:
        """
        Write an object and return its new version.

        With ``expected_version``, raise WriteConflictError unless the object has that version now. A retried
        request can conflict with its own first attempt, so it succeeds if the object already holds ``data``.
        """
        url = self._url(key)
        check_object_size(len(data), url)
        request: dict[str, Any] = {"Key": key, "Body": data, **self._bucket_arguments}
        if expected_version is not None:
            request |= {"IfNoneMatch": "*"} if expected_version == ABSENT else {"IfMatch": expected_version}
        may_have_taken_effect = False

        def attempt() -> str:
            nonlocal may_have_taken_effect
            try:
                return str(self.api.call("s3", "put_object", url, **request)["ETag"])
            except ApiError as error:
                may_have_taken_effect |= error.was_retried
                if error.code == "ConditionalRequestConflict":
                    raise TransientError(str(error)) from error
                if error.code not in ("PreconditionFailed", "NoSuchKey"):
                    raise
                stored = self.get(key) if may_have_taken_effect else None
                if stored and stored.data == data:
                    log.debug("An earlier attempt has already written %s", url)
                    return stored.version
                raise WriteConflictError(f"{url} was changed by someone else.") from error

        return retry_until(Deadline(_RETRY_SECONDS), attempt)

    def delete(self, key: str) -> None:
        """Delete an object, if it exists."""
        self.api.call_ignoring(
            _NOT_FOUND, "s3", "delete_object", self._url(key), Key=key, **self._bucket_arguments
        )

    def list_objects(self, prefix: str) -> dict[str, str]:
        """Return the ETag of each object whose key starts with ``prefix``. A missing bucket is empty."""
        try:
            pages = self.api.get_pages(
                "s3", "list_objects_v2", self._url(prefix), Prefix=prefix, **self._bucket_arguments
            )
        except ApiError as error:
            if error.code not in _NOT_FOUND:
                raise
            return {}
        return {item["Key"]: item["ETag"].strip('"') for page in pages for item in page.get("Contents", [])}
