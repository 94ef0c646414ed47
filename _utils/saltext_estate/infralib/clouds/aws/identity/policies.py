"""The IAM permissions of the build role, the pipeline role and the CI/CD user."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from saltext_estate.infralib.clouds.aws.names import ResourceNames

Statement = dict[str, Any]
_OBJECT_ACTIONS = "GetObject GetObjectVersion PutObject ListBucket"


def as_list(value: Any) -> list[Any]:
    """Return a policy's field as a list. IAM accepts a single item in place of one."""
    return value if isinstance(value, list) else [value]


def list_trusted(trust_policy: dict[str, Any]) -> list[str]:
    """Return the AWS principals that a role's trust policy allows."""
    return [
        principal
        for statement in as_list(trust_policy["Statement"])
        if statement.get("Effect") == "Allow" and isinstance(statement.get("Principal"), dict)
        for principal in as_list(statement["Principal"].get("AWS", []))
    ]


def _allow(service: str, actions: str, *resources: str) -> Statement:
    qualified_actions = [f"{service}:{action}" for action in actions.split()]
    return {"Effect": "Allow", "Action": qualified_actions, "Resource": list(resources)}


def _allow_bucket(names: ResourceNames, extra_actions: str) -> Statement:
    return _allow("s3", f"{_OBJECT_ACTIONS} {extra_actions}", names.bucket_arn, f"{names.bucket_arn}/*")


def _allows(statement: Statement, action: str, resource: str) -> bool:
    action_patterns = as_list(statement.get("Action", []))
    resource_patterns = as_list(statement.get("Resource", []))
    return (
        statement.get("Effect") == "Allow"
        and any(fnmatchcase(action.lower(), pattern.lower()) for pattern in action_patterns)
        and any(fnmatchcase(resource, pattern) for pattern in resource_patterns)
    )


def missing_statements(current: list[Statement], required: list[Statement]) -> list[Statement]:
    """Return the required statements that the current ones do not allow in full, however they are worded."""
    return [
        statement
        for statement in required
        if not all(
            any(_allows(current_statement, action, resource) for current_statement in current)
            for action in statement["Action"]
            for resource in statement["Resource"]
        )
    ]


def build_role_statements(names: ResourceNames) -> list[Statement]:
    """Return what CodeBuild needs for its logs, the bucket and the lock table."""
    log_streams = names.arn("logs", f"log-group:{names.log_group}:*")
    return [
        _allow("logs", "CreateLogGroup CreateLogStream PutLogEvents", log_streams),
        _allow_bucket(names, "GetBucketAcl GetBucketLocation"),
        _allow("dynamodb", "GetItem PutItem DeleteItem", names.arn("dynamodb", f"table/{names.lock_table}")),
    ]


def pipeline_role_statements(names: ResourceNames) -> list[Statement]:
    """Return what CodePipeline needs to keep its artifacts and to run builds."""
    return [
        _allow_bucket(names, "GetBucketVersioning"),
        _allow("codebuild", "StartBuild BatchGetBuilds StopBuild", "*"),
    ]


def cicd_user_statements(names: ResourceNames) -> list[Statement]:
    """Return what is needed to run, update and destroy in an account that is already bootstrapped."""
    arn = names.arn
    prefix = names.prefix
    role_arns = [names.role_arn(purpose) for purpose in ("build", "pipeline")]
    policy_arns = [role_arn.replace(":role/", ":policy/") for role_arn in role_arns]
    return [
        _allow_bucket(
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
        _allow("dynamodb", "DescribeTable GetItem DeleteItem", arn("dynamodb", f"table/{names.lock_table}")),
        _allow("logs", "DescribeLogGroups", arn("logs", "log-group:*")),
        _allow("logs", "GetLogEvents AssociateKmsKey", arn("logs", f"log-group:{names.log_group}:*")),
        _allow("iam", "GetRole PassRole ListAttachedRolePolicies", *role_arns),
        _allow("iam", "GetPolicy GetPolicyVersion", *policy_arns),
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
        _allow("kms", "GenerateDataKey Encrypt Decrypt", arn("kms", "key/*")),
        _allow("scheduler", "GetSchedule", arn("scheduler", f"schedule/default/{names.agent_job('update')}")),
    ]
