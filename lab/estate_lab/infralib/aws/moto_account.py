"""What CodeBuild and CodePipeline see of the rest of the account, which moto keeps."""

from __future__ import annotations

import json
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


def managed_policies(iam: Any) -> list[Any]:
    """Only the one that is needed. moto would parse them all after each reset."""
    everything = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
    dates = dict.fromkeys(("CreateDate", "UpdateDate"), "2015-02-06T18:39:46+00:00")
    data = {"DefaultVersionId": "v1", "Path": "/", "Document": everything, **dates}
    return [AWSManagedPolicy.from_data("AdministratorAccess", iam.account_id, iam.region_name, data)]


def _iam() -> Any:
    return iam_backends[ACCOUNT]["aws"]


def _s3() -> Any:
    return s3_backends[ACCOUNT]["aws"]


def can_assume(service: str, arn: str, least_age: float = 0) -> bool:
    return any(
        role.arn == arn
        and f"{service}.amazonaws.com" in json.dumps(role.assume_role_policy_document)
        and time.time() - role.create_date.replace(tzinfo=timezone.utc).timestamp() >= least_age
        for role in _iam().roles.values()
    )


def has_policy(arn: str) -> bool:
    return any(role.arn == arn and (role.managed_policies or role.policies) for role in _iam().roles.values())


def keys(bucket: str, prefix: str) -> list[str]:
    present = _s3().buckets[bucket].keys if bucket in _s3().buckets else []
    return [key for key in list(present) if key.startswith(prefix) and read(bucket, key) is not None]


def read(bucket: str, key: str) -> bytes | None:
    found = _s3().get_object(bucket, key) if bucket in _s3().buckets else None
    return bytes(found.value) if found else None


def write(bucket: str, key: str, data: bytes) -> None:
    if bucket in _s3().buckets:
        _s3().put_object(bucket, key, data)


def secret(region: str, name: str) -> str | None:
    store: Any = secretsmanager_backends[ACCOUNT][region]
    if name not in store.secrets or store.secrets[name].is_deleted():
        return None
    return str(store.get_secret_value(name, None, None)["SecretString"])


def log(region: str, group: str, stream: str, line: str) -> None:
    logs: Any = logs_backends[ACCOUNT][region]
    logs.ensure_log_group(group)
    logs.ensure_log_stream(group, stream)
    logs.put_log_events(group, stream, [{"timestamp": int(time.time() * 1000), "message": f"{line}\n"}])


def events(region: str, group: str, stream: str) -> list[Any]:
    groups = logs_backends[ACCOUNT][region].groups
    return (
        list(groups[group].streams[stream].events)
        if group in groups and stream in groups[group].streams
        else []
    )


def resources(regions: set[str]) -> list[str]:
    iam = _iam()
    found: list[tuple[str, Any]] = [
        ("bucket", _s3().buckets),
        (
            "role",
            [role.name for role in iam.roles.values() if not role.path.startswith("/aws-service-role/")],
        ),
        ("user", iam.users),
        (
            "policy",
            [one.name for one in iam.managed_policies.values() if one not in iam.aws_managed_policies],
        ),
    ]
    for region in regions:
        parameters = ssm_backends[ACCOUNT][region]._parameters
        found += [
            ("table", dynamodb_backends[ACCOUNT][region].tables),
            ("log group", logs_backends[ACCOUNT][region].groups),
            (
                "parameter",
                [name for name, kept in parameters.items() if kept and not name.startswith("/aws/")],
            ),
            ("secret", secretsmanager_backends[ACCOUNT][region].secrets),
            ("schedule", scheduler_backends[ACCOUNT][region].schedule_groups["default"].schedules),
        ]
    return [f"{kind} {name}" for kind, names in found for name in names]
