"""Creates or repairs the S3 bucket, and keeps whatever else its owner has configured on it."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE, ApiError
from saltext_estate.infralib.clouds.resource_changes import CloudResource

_LIFECYCLE_RULE_ID = "DeleteOlderVersions"
_TLS_STATEMENT_ID = "AllowSSLRequestsOnly"
_PUBLIC_ACCESS_FLAGS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
_RETRY_SECONDS = 60

PutRequest = dict[str, Any]


class _Setting(NamedTuple):
    """A bucket setting that S3 reads and writes with a pair of ``get_`` and ``put_`` operations."""

    label: str
    operation: str  # without get_ or put_
    unset_code: str  # the error code of the get operation while nothing is set
    desired: str  # the new value, as shown in changes
    plan_repair: Callable[[dict[str, Any]], PutRequest | None]  # takes the get response; None if it is right


def _plan_tags(current: dict[str, Any]) -> PutRequest | None:
    tags = current.get("TagSet", [])
    if any(tag["Key"] == TAG_KEY for tag in tags):
        return None
    return {"Tagging": {"TagSet": [*tags, {"Key": TAG_KEY, "Value": TAG_VALUE}]}}


def _plan_versioning(current: dict[str, Any]) -> PutRequest | None:
    return None if current.get("Status") == "Enabled" else {"VersioningConfiguration": {"Status": "Enabled"}}


def _plan_public_access(current: dict[str, Any]) -> PutRequest | None:
    if all(map(current.get("PublicAccessBlockConfiguration", {}).get, _PUBLIC_ACCESS_FLAGS)):
        return None
    return {"PublicAccessBlockConfiguration": dict.fromkeys(_PUBLIC_ACCESS_FLAGS, True)}


def _plan_lifecycle(current: dict[str, Any]) -> PutRequest | None:
    rules = current.get("Rules", [])
    if any(rule.get("ID") == _LIFECYCLE_RULE_ID for rule in rules):
        return None
    for rule in rules:
        if "Prefix" in rule:  # S3 refuses the old form beside the new
            rule.setdefault("Filter", {"Prefix": rule.pop("Prefix")})
    expiry_rule = {
        "ID": _LIFECYCLE_RULE_ID,
        "Status": "Enabled",
        "Filter": {},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 1, "NewerNoncurrentVersions": 5},
    }
    request: PutRequest = {"LifecycleConfiguration": {"Rules": [*rules, expiry_rule]}}
    if "TransitionDefaultMinimumObjectSize" in current:
        request["TransitionDefaultMinimumObjectSize"] = current["TransitionDefaultMinimumObjectSize"]
    return request


def _plan_policy(bucket_arn: str, current: dict[str, Any]) -> PutRequest | None:
    policy = json.loads(current.get("Policy") or '{"Version": "2012-10-17", "Statement": []}')
    statements = policy["Statement"] if isinstance(policy["Statement"], list) else [policy["Statement"]]
    if any(statement.get("Sid") == _TLS_STATEMENT_ID for statement in statements):
        return None
    require_tls = {
        "Sid": _TLS_STATEMENT_ID,
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:*",
        "Resource": [bucket_arn, f"{bucket_arn}/*"],
        "Condition": {"Bool": {"aws:SecureTransport": "false"}},
    }
    return {"Policy": json.dumps(policy | {"Statement": [*statements, require_tls]})}


def _plan_encryption(kms_key: str, current: dict[str, Any]) -> PutRequest | None:
    """Plan to make ``kms_key`` the default. A KMS key that is already set stays, as under the agent."""
    rule = (current.get("ServerSideEncryptionConfiguration", {}).get("Rules") or [{}])[0]
    if rule.get("ApplyServerSideEncryptionByDefault", {}).get("SSEAlgorithm", "").startswith("aws:kms"):
        return None
    default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": kms_key}
    rule |= {"ApplyServerSideEncryptionByDefault": default, "BucketKeyEnabled": True}
    return {"ServerSideEncryptionConfiguration": {"Rules": [rule]}}


_TAGS_SETTING = _Setting("tags", "bucket_tagging", "NoSuchTagSet", f"with {TAG_KEY}", _plan_tags)


def _required_settings(bucket_arn: str) -> list[_Setting]:
    return [
        _Setting(
            "public access",
            "public_access_block",
            "NoSuchPublicAccessBlockConfiguration",
            "blocked",
            _plan_public_access,
        ),
        _Setting("versioning", "bucket_versioning", "", "enabled", _plan_versioning),
        _Setting(
            "lifecycle",
            "bucket_lifecycle_configuration",
            "NoSuchLifecycleConfiguration",
            f"with {_LIFECYCLE_RULE_ID}",
            _plan_lifecycle,
        ),
        _Setting(
            "policy",
            "bucket_policy",
            "NoSuchBucketPolicy",
            f"with {_TLS_STATEMENT_ID}",
            partial(_plan_policy, bucket_arn),
        ),
    ]


def _retry_while_busy(action: Callable[[], None]) -> None:
    """Call ``action``, and retry while the bucket is too new or another run is changing it."""

    def attempt() -> None:
        try:
            action()
        except ApiError as error:
            if error.code in ("OperationAborted", "NoSuchBucket"):
                raise TransientError(str(error)) from error
            raise

    retry_until(Deadline(_RETRY_SECONDS), attempt)


class Bucket:
    """An S3 bucket and its settings. Requests name the expected owner, so it must be this account's."""

    def __init__(self, api: Api, partition: str, account: str, name: str) -> None:
        self._api = api
        self._account = account
        self._name = name
        self._arn = f"arn:{partition}:s3:::{name}"
        self._url = f"s3://{name}"
        self._bucket_arguments = {"Bucket": name, "ExpectedBucketOwner": account}

    def exists(self) -> bool:
        """Return whether the bucket exists. Raise if it belongs to another account or may not be listed."""
        try:
            response = self._api.call_ignoring(
                ("404", "NoSuchBucket"), "s3", "head_bucket", self._url, **self._bucket_arguments
            )
        except ApiError as error:
            if error.code not in ("403", "AccessDenied"):
                raise
            raise EstateError(
                f"{self._url} belongs to another account than {self._account}, or these credentials "
                "lack s3:ListBucket on it. If the name is taken, choose another prefix."
            ) from error
        return bool(response)

    def ensure(self, recorder: Recorder) -> None:
        """Create the bucket, or repair its public access block, versioning, lifecycle and policy."""
        settings = _required_settings(self._arn)
        if not self.exists():
            all_settings = [_TAGS_SETTING, *settings]
            CloudResource(recorder, "bucket", self._name, self._url).create(
                partial(self._create_with_settings, all_settings),
                desired={setting.label: setting.desired for setting in all_settings},
            )
            return
        wrong_settings = [setting for setting in settings if self._is_wrong(setting, recorder)]
        # Early agents set no tag, so it is added only together with another repair.
        if wrong_settings and self._is_wrong(_TAGS_SETTING, recorder):
            self._repair_and_report(_TAGS_SETTING, recorder)
        for setting in wrong_settings:
            self._repair_and_report(setting, recorder)

    def ensure_encryption(self, kms_key: str, recorder: Recorder) -> None:
        """Encrypt new objects with ``kms_key``, unless the bucket already uses a KMS key."""
        setting = _Setting(
            "encryption",
            "bucket_encryption",
            "ServerSideEncryptionConfigurationNotFoundError",
            kms_key,
            partial(_plan_encryption, kms_key),
        )
        if self._is_wrong(setting, recorder):
            self._repair_and_report(setting, recorder)

    def _create_with_settings(self, settings: list[_Setting]) -> None:
        _retry_while_busy(self._create)
        for setting in settings:
            _retry_while_busy(partial(self._repair, setting))

    def _create(self) -> None:
        request: dict[str, Any] = {"Bucket": self._name}
        if self._api.region != "us-east-1":
            request["CreateBucketConfiguration"] = {"LocationConstraint": self._api.region}
        name_taken = ("BucketAlreadyOwnedByYou", "BucketAlreadyExists")  # exists() finds out by whom
        self._api.call_ignoring(name_taken, "s3", "create_bucket", self._url, **request)
        if not self.exists():
            raise TransientError(f"{self._url} has not appeared within {_RETRY_SECONDS} s. Run again.")

    def _plan_repair(self, setting: _Setting) -> PutRequest | None:
        unset_codes = (setting.unset_code, "NoSuchBucket")
        current = self._api.call_ignoring(
            unset_codes, "s3", f"get_{setting.operation}", self._url, **self._bucket_arguments
        )
        return setting.plan_repair(current)

    def _is_wrong(self, setting: _Setting, recorder: Recorder) -> bool:
        """Return whether a setting needs repair. Warn if it may not be read, as by the agent's CI/CD user."""
        try:
            return self._plan_repair(setting) is not None
        except ApiError as error:
            if error.code != "AccessDenied":
                raise
            recorder.warnings.append(f"These credentials may not check the {setting.label} of {self._url}.")
            return False

    def _repair(self, setting: _Setting) -> None:
        request = self._plan_repair(setting)
        if request:
            self._api.call("s3", f"put_{setting.operation}", self._url, **request, **self._bucket_arguments)

    def _repair_and_report(self, setting: _Setting, recorder: Recorder) -> None:
        repair = partial(_retry_while_busy, partial(self._repair, setting))
        CloudResource(recorder, "bucket", self._name, self._url).update(
            repair, None, setting.desired, setting.label
        )
