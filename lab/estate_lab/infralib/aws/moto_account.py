"""Direct access to moto's backends, for what our CodeBuild and CodePipeline need from the other services."""

from __future__ import annotations

import json
import re
import time
from datetime import timezone
from typing import Any

from moto.dynamodb.models import dynamodb_backends
from moto.iam.models import AWSManagedPolicy, iam_backends
from moto.logs.models import logs_backends
from moto.s3.models import s3_backends
from moto.scheduler.models import scheduler_backends
from moto.secretsmanager.models import secretsmanager_backends
from moto.ssm.models import ssm_backends

from . import ACCOUNT


def create_managed_policies(iam: Any) -> list[Any]:
    """Return only AdministratorAccess. moto would parse all of AWS's managed policies after each reset."""
    allow_all = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
    dates = dict.fromkeys(("CreateDate", "UpdateDate"), "2015-02-06T18:39:46+00:00")
    policy = {"DefaultVersionId": "v1", "Path": "/", "Document": allow_all, **dates}
    return [AWSManagedPolicy.from_data("AdministratorAccess", iam.account_id, iam.region_name, policy)]


def _iam() -> Any:
    return iam_backends[ACCOUNT]["aws"]


def _s3() -> Any:
    return s3_backends[ACCOUNT]["aws"]


def can_assume(service: str, role_arn: str, min_age: float = 0) -> bool:
    """Return whether a role exists, trusts ``service``, and is at least ``min_age`` seconds old."""
    return any(
        role.arn == role_arn
        and f"{service}.amazonaws.com" in json.dumps(role.assume_role_policy_document)
        and time.time() - role.create_date.replace(tzinfo=timezone.utc).timestamp() >= min_age
        for role in _iam().roles.values()
    )


def names_missing_role(policy: str) -> bool:
    """Return whether a policy has the ARN of a role that does not exist, which KMS refuses in a key's."""
    arns = set(re.findall(rf"arn:aws:iam::{ACCOUNT}:role/[\w+=,.@/-]+", policy))
    return not arns <= {role.arn for role in _iam().roles.values()}


def has_policy(role_arn: str) -> bool:
    """Return whether a role has any policy. What the policy allows is not evaluated."""
    roles = _iam().roles.values()
    return any(role.arn == role_arn and (role.managed_policies or role.policies) for role in roles)


def list_keys(bucket: str, prefix: str) -> list[str]:
    """Return the keys under ``prefix`` whose objects have not been deleted."""
    keys = list(_s3().buckets[bucket].keys) if bucket in _s3().buckets else []
    return [key for key in keys if key.startswith(prefix) and read_object(bucket, key) is not None]


def read_object(bucket: str, key: str) -> bytes | None:
    """Return an object's content, or None if it or the bucket does not exist."""
    s3_object = _s3().get_object(bucket, key) if bucket in _s3().buckets else None
    return bytes(s3_object.value) if s3_object else None


def write_object(bucket: str, key: str, data: bytes) -> None:
    """Store an object, unless the bucket has been deleted."""
    if bucket in _s3().buckets:
        _s3().put_object(bucket, key, data)


def read_secret(region: str, name: str) -> str | None:
    """Return a secret from Secrets Manager, or None if it is missing or marked for deletion."""
    backend: Any = secretsmanager_backends[ACCOUNT][region]
    if name not in backend.secrets or backend.secrets[name].is_deleted():
        return None
    return str(backend.get_secret_value(name, None, None)["SecretString"])


def append_log_line(region: str, group: str, stream: str, line: str) -> None:
    """Add a line to a log stream, and create the group and the stream if they are missing."""
    backend: Any = logs_backends[ACCOUNT][region]
    backend.ensure_log_group(group)
    backend.ensure_log_stream(group, stream)
    backend.put_log_events(group, stream, [{"timestamp": int(time.time() * 1000), "message": f"{line}\n"}])


def set_log_key(region: str, group: str, key: str) -> bool:
    """Give a log group a KMS key, and return whether the group exists."""
    groups = logs_backends[ACCOUNT][region].groups
    if group in groups:
        groups[group].kms_key_id = key
    return group in groups


def get_log_events(region: str, group: str, stream: str) -> list[Any]:
    """Return all events of a log stream. One that does not exist has none."""
    groups = logs_backends[ACCOUNT][region].groups
    if group not in groups or stream not in groups[group].streams:
        return []
    return list(groups[group].streams[stream].events)


def list_resources(regions: set[str]) -> list[str]:
    """Return each resource that moto keeps as ``KIND NAME``, except those that AWS itself provides."""
    iam = _iam()
    roles = [role.name for role in iam.roles.values() if not role.path.startswith("/aws-service-role/")]
    policies = [
        policy.name for policy in iam.managed_policies.values() if policy not in iam.aws_managed_policies
    ]
    names_by_kind: list[tuple[str, Any]] = [
        ("bucket", _s3().buckets),
        ("role", roles),
        ("user", iam.users),
        ("policy", policies),
    ]
    for region in regions:
        parameters = [
            name
            for name, versions in ssm_backends[ACCOUNT][region]._parameters.items()
            if versions and not name.startswith("/aws/")
        ]
        names_by_kind += [
            ("table", dynamodb_backends[ACCOUNT][region].tables),
            ("log group", logs_backends[ACCOUNT][region].groups),
            ("parameter", parameters),
            ("secret", secretsmanager_backends[ACCOUNT][region].secrets),
            ("schedule", scheduler_backends[ACCOUNT][region].schedule_groups["default"].schedules),
        ]
    return [f"{kind} {name}" for kind, names in names_by_kind for name in names]
