"""What the roles and the CI/CD user may do."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from saltext_estate.infralib.clouds.aws.names import Names

Statement = dict[str, Any]
_OBJECTS = "GetObject GetObjectVersion PutObject ListBucket"


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _allow(service: str, actions: str, *resources: str) -> Statement:
    named = [f"{service}:{action}" for action in actions.split()]
    return {"Effect": "Allow", "Action": named, "Resource": list(resources)}


def _bucket(names: Names, more: str) -> Statement:
    return _allow("s3", f"{_OBJECTS} {more}", names.bucket_arn, f"{names.bucket_arn}/*")


def lacking(found: list[Statement], wanted: list[Statement]) -> list[Statement]:
    """Those of ``wanted`` that ``found`` does not allow in full, however it words them."""

    def allows(statement: Statement, action: str, resource: str) -> bool:
        return (
            statement.get("Effect") == "Allow"
            and any(fnmatchcase(action.lower(), one.lower()) for one in listed(statement.get("Action", [])))
            and any(fnmatchcase(resource, one) for one in listed(statement.get("Resource", [])))
        )

    return [
        statement
        for statement in wanted
        if not all(
            any(allows(one, action, resource) for one in found)
            for action in statement["Action"]
            for resource in statement["Resource"]
        )
    ]


def build(names: Names) -> list[Statement]:
    log = names.arn("logs", f"log-group:{names.log}:*")
    return [
        _allow("logs", "CreateLogGroup CreateLogStream PutLogEvents", log),
        _bucket(names, "GetBucketAcl GetBucketLocation"),
        _allow("dynamodb", "GetItem PutItem DeleteItem", names.arn("dynamodb", f"table/{names.table}")),
    ]


def pipeline(names: Names) -> list[Statement]:
    return [
        _bucket(names, "GetBucketVersioning"),
        _allow("codebuild", "StartBuild BatchGetBuilds StopBuild", "*"),
    ]


def service_account(names: Names) -> list[Statement]:
    """Enough to run, update and destroy in an account that is bootstrapped."""
    arn, prefix = names.arn, names.prefix
    roles = [names.role_arn(purpose) for purpose in ("build", "pipeline")]
    policies = [role.replace(":role/", ":policy/") for role in roles]
    return [
        _bucket(
            names,
            "DeleteObject GetBucketVersioning GetBucketPolicy GetBucketTagging GetBucketPublicAccessBlock "
            "GetLifecycleConfiguration GetEncryptionConfiguration PutEncryptionConfiguration",
        ),
        _allow(
            "codebuild",
            "CreateProject BatchGetProjects UpdateProject",
            arn("codebuild", f"project/{prefix}-*"),
        ),
        _allow(
            "codepipeline",
            "CreatePipeline GetPipeline UpdatePipeline TagResource GetPipelineState StartPipelineExecution "
            "StopPipelineExecution GetPipelineExecution ListPipelineExecutions ListActionExecutions "
            "PutApprovalResult DisableStageTransition EnableStageTransition",
            arn("codepipeline", f"{prefix}-*"),
        ),
        _allow("codepipeline", "ListPipelines", "*"),
        _allow("dynamodb", "DescribeTable GetItem DeleteItem", arn("dynamodb", f"table/{names.table}")),
        _allow("logs", "DescribeLogGroups", arn("logs", "log-group:*")),
        _allow("logs", "GetLogEvents", arn("logs", f"log-group:{names.log}:*")),
        _allow("iam", "GetRole PassRole ListAttachedRolePolicies", *roles),
        _allow("iam", "GetPolicy GetPolicyVersion", *policies),
        _allow("ssm", "GetParameter", arn("ssm", "parameter/*")),
        _allow(
            "ssm",
            "PutParameter AddTagsToResource",
            arn("ssm", f"parameter/entigo-infralib/{prefix}/config-*"),
        ),
        _allow(
            "secretsmanager",
            "GetSecretValue CreateSecret PutSecretValue RestoreSecret TagResource",
            arn("secretsmanager", "secret:entigo-infralib-*"),
        ),
        _allow("kms", "GenerateDataKey Decrypt", arn("kms", "key/*")),
        _allow("scheduler", "GetSchedule", arn("scheduler", f"schedule/default/{names.agent('update')}")),
    ]
