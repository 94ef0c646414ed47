"""Makes or repairs the S3 bucket. What else its owner has set there is kept."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE, Refused

_RULE, _STATEMENT = "DeleteOlderVersions", "AllowSSLRequestsOnly"
_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
_PATIENCE = 60  # seconds

Request = dict[str, Any]


class _Unsettled(EstateError):
    """The bucket is too new, or another run is changing it."""


class _Setting(NamedTuple):
    label: str
    operation: str  # without get_ or put_
    unset: str  # the error's code where there is none
    wanted: str
    repair: Callable[[dict[str, Any]], Request | None]  # from what is there, what to put


def _tags(found: dict[str, Any]) -> Request | None:
    tags = found.get("TagSet", [])
    if any(tag["Key"] == TAG_KEY for tag in tags):
        return None
    return {"Tagging": {"TagSet": [*tags, {"Key": TAG_KEY, "Value": TAG_VALUE}]}}


def _versioning(found: dict[str, Any]) -> Request | None:
    return None if found.get("Status") == "Enabled" else {"VersioningConfiguration": {"Status": "Enabled"}}


def _privacy(found: dict[str, Any]) -> Request | None:
    if all(map(found.get("PublicAccessBlockConfiguration", {}).get, _BLOCKS)):
        return None
    return {"PublicAccessBlockConfiguration": dict.fromkeys(_BLOCKS, True)}


def _lifecycle(found: dict[str, Any]) -> Request | None:
    rules = found.get("Rules", [])
    if any(rule.get("ID") == _RULE for rule in rules):
        return None
    for rule in rules:
        if "Prefix" in rule:  # S3 refuses the old form beside the new
            rule.setdefault("Filter", {"Prefix": rule.pop("Prefix")})
    expiry = {"NoncurrentDays": 1, "NewerNoncurrentVersions": 5}
    ours = {"ID": _RULE, "Status": "Enabled", "Filter": {}, "NoncurrentVersionExpiration": expiry}
    kept = {name: found[name] for name in ["TransitionDefaultMinimumObjectSize"] if name in found}
    return {"LifecycleConfiguration": {"Rules": [*rules, ours]}, **kept}


def _policy(arn: str, found: dict[str, Any]) -> Request | None:
    policy = json.loads(found.get("Policy") or '{"Version": "2012-10-17", "Statement": []}')
    statements = policy["Statement"] if isinstance(policy["Statement"], list) else [policy["Statement"]]
    if any(statement.get("Sid") == _STATEMENT for statement in statements):
        return None
    ours = {
        "Sid": _STATEMENT,
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:*",
        "Resource": [arn, f"{arn}/*"],
        "Condition": {"Bool": {"aws:SecureTransport": "false"}},
    }
    return {"Policy": json.dumps(policy | {"Statement": [*statements, ours]})}


def _encryption(key: str, found: dict[str, Any]) -> Request | None:
    """A KMS key that is already set stays, as it does under the agent."""
    rule = (found.get("ServerSideEncryptionConfiguration", {}).get("Rules") or [{}])[0]
    if rule.get("ApplyServerSideEncryptionByDefault", {}).get("SSEAlgorithm", "").startswith("aws:kms"):
        return None
    default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key}
    rule |= {"ApplyServerSideEncryptionByDefault": default, "BucketKeyEnabled": True}
    return {"ServerSideEncryptionConfiguration": {"Rules": [rule]}}


class Bucket:
    def __init__(self, api: Api, partition: str, account: str, name: str) -> None:
        self._api, self._account, self._name = api, account, name
        self.arn, self._url = f"arn:{partition}:s3:::{name}", f"s3://{name}"
        self._ours = {"Bucket": name, "ExpectedBucketOwner": account}

    def exists(self) -> bool:
        try:
            return bool(self._api.find(("404", "NoSuchBucket"), "s3", "head_bucket", self._url, **self._ours))
        except Refused as err:
            if err.code not in ("403", "AccessDenied"):
                raise
            raise EstateError(
                f"{self._url} belongs to another account than {self._account}, or these credentials "
                "lack s3:ListBucket on it. If the name is taken, choose another prefix."
            ) from None

    def converge(self, edits: Edits) -> None:
        tags = _Setting("tags", "bucket_tagging", "NoSuchTagSet", f"with {TAG_KEY}", _tags)
        settings = [
            _Setting(
                "public access",
                "public_access_block",
                "NoSuchPublicAccessBlockConfiguration",
                "blocked",
                _privacy,
            ),
            _Setting("versioning", "bucket_versioning", "", "enabled", _versioning),
            _Setting(
                "lifecycle",
                "bucket_lifecycle_configuration",
                "NoSuchLifecycleConfiguration",
                f"with {_RULE}",
                _lifecycle,
            ),
            _Setting(
                "policy",
                "bucket_policy",
                "NoSuchBucketPolicy",
                f"with {_STATEMENT}",
                partial(_policy, self.arn),
            ),
        ]
        if not self.exists():
            edits.do(self._url, None, "created", lambda: self._settled(self._create))
            if not edits.test:
                for setting in (tags, *settings):
                    self._settled(partial(self._repair, setting))
        # Early agents set no tag, so the lack of it alone is no fault.
        elif wrong := [setting for setting in settings if self._is_wrong(setting, edits)]:
            if self._is_wrong(tags, edits):
                self._report(tags, edits)
            for setting in wrong:
                self._report(setting, edits)

    def encrypt(self, key: str, edits: Edits) -> None:
        unset = "ServerSideEncryptionConfigurationNotFoundError"
        setting = _Setting("encryption", "bucket_encryption", unset, key, partial(_encryption, key))
        if self._is_wrong(setting, edits):
            self._report(setting, edits)

    def _create(self) -> None:
        region = self._api.region
        place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        taken = ("BucketAlreadyOwnedByYou", "BucketAlreadyExists")  # by whom, the next call tells
        self._api.find(taken, "s3", "create_bucket", self._url, Bucket=self._name, **place)
        if not self.exists():
            raise _Unsettled(f"{self._url} has not appeared within {_PATIENCE} s. Run again.")

    def _needed(self, setting: _Setting) -> Request | None:
        unset = (setting.unset, "NoSuchBucket")
        return setting.repair(
            self._api.find(unset, "s3", f"get_{setting.operation}", self._url, **self._ours)
        )

    def _is_wrong(self, setting: _Setting, edits: Edits) -> bool:
        """The agent's CI/CD user may use the bucket, but not read its settings."""
        try:
            return self._needed(setting) is not None
        except Refused as err:
            if err.code != "AccessDenied":
                raise
            edits.warnings.append(f"These credentials may not check the {setting.label} of {self._url}.")
            return False

    def _repair(self, setting: _Setting) -> None:
        if request := self._needed(setting):
            self._api.call("s3", f"put_{setting.operation}", self._url, **request, **self._ours)

    def _report(self, setting: _Setting, edits: Edits) -> None:
        action = partial(self._settled, partial(self._repair, setting))
        edits.do(f"{self._url} {setting.label}", None, setting.wanted, action)

    def _settled(self, action: Callable[[], None]) -> None:
        def attempt() -> None:
            try:
                action()
            except Refused as err:
                if err.code in ("OperationAborted", "NoSuchBucket"):
                    raise _Unsettled(str(err)) from None
                raise

        retry(attempt, _Unsettled, Deadline(_PATIENCE))
