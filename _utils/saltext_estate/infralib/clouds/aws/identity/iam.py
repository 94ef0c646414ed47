"""Creates, repairs and deletes IAM roles, users and policies, and keeps what others have added to them."""

from __future__ import annotations

import json
import logging
from functools import partial
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import retry_while_propagating
from saltext_estate.infralib.clouds.aws.names import TAGS, ResourceNames
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from .policies import Statement, as_list, list_trusted, missing_statements

log = logging.getLogger(__name__)

_NOT_FOUND = "NoSuchEntity"
_ALREADY_EXISTS = "EntityAlreadyExists"
_MAX_POLICY_VERSIONS = 5
_AUTOSCALING_ROLE = "AWSServiceRoleForAutoScaling"


def _policy_document(statements: list[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


class Iam:
    """
    Manages IAM entities by their ``kind`` (``role``, ``user`` or ``policy``) and name.

    Each of our roles and users has a managed policy with the same name.
    """

    def __init__(self, api: Api, names: ResourceNames) -> None:
        self._api = api
        self._names = names

    def find(self, kind: str, name: str) -> dict[str, Any]:
        """Return IAM's description of an entity, or ``{}`` if it does not exist."""
        response = self._call_if_exists(f"get_{kind}", kind, name)
        return dict(response.get(kind.title(), {}))

    def call(self, operation: str, kind: str, name: str, **arguments: Any) -> dict[str, Any]:
        """Call an operation on an entity that exists, and retry while IAM does not know of it yet."""
        request = self._entity_arguments(kind, name) | arguments
        return retry_while_propagating(partial(self._api.call, "iam", operation, name, **request), _NOT_FOUND)

    def _call_if_exists(self, operation: str, kind: str, name: str, **arguments: Any) -> dict[str, Any]:
        request = self._entity_arguments(kind, name) | arguments
        return self._api.call_ignoring((_NOT_FOUND,), "iam", operation, name, **request)

    def _list(self, operation: str, field: str, kind: str, name: str) -> list[Any]:
        """Return the items under ``field`` from every page of a list operation on an entity."""
        get_pages = partial(self._api.get_pages, "iam", operation, name, **self._entity_arguments(kind, name))
        return [item for page in retry_while_propagating(get_pages, _NOT_FOUND) for item in page[field]]

    def _entity_arguments(self, kind: str, name: str) -> dict[str, str]:
        return {"PolicyArn": self._policy_arn(name)} if kind == "policy" else {f"{kind.title()}Name": name}

    def _policy_arn(self, name: str) -> str:
        return self._names.arn("iam", f"policy/{name}")

    def _attached_policy_arns(self, kind: str, name: str) -> list[str]:
        policies = self._list(f"list_attached_{kind}_policies", "AttachedPolicies", kind, name)
        return [policy["PolicyArn"] for policy in policies]

    def _create(self, kind: str, name: str, recorder: Recorder, **arguments: Any) -> None:
        request = {f"{kind.title()}Name": name, "Tags": TAGS, **arguments}
        create = partial(
            self._api.call_ignoring, (_ALREADY_EXISTS,), "iam", f"create_{kind}", name, **request
        )
        CloudResource(recorder, kind, name).create(create)

    def _attach_policy(self, kind: str, name: str, policy_arn: str, recorder: Recorder) -> None:
        attach = partial(self.call, f"attach_{kind}_policy", kind, name, PolicyArn=policy_arn)
        setting = f"policy {policy_arn.rpartition('/')[2]}"
        CloudResource(recorder, kind, name).update(attach, None, "attached", setting)

    def ensure_role(
        self, name: str, service: str, statements: list[Statement], recorder: Recorder, is_admin: bool = False
    ) -> None:
        """Ensure a role that ``service`` may assume, and whose policy allows at least ``statements``."""
        trust = {"Effect": "Allow", "Action": ["sts:AssumeRole"], "Principal": {"Service": service}}
        role = self.find("role", name)
        if role:
            trust_statements = as_list(role["AssumeRolePolicyDocument"]["Statement"])
            if service not in json.dumps(trust_statements):
                document = _policy_document([*trust_statements, trust])
                update = partial(
                    self.call, "update_assume_role_policy", "role", name, PolicyDocument=document
                )
                CloudResource(recorder, "role", name).update(update, None, service, "trust")
        else:
            self._create("role", name, recorder, AssumeRolePolicyDocument=_policy_document([trust]))
        try:
            attached_arns = self._attached_policy_arns("role", name) if role else []
        except ApiError as error:
            if error.code != "AccessDenied":
                raise
            # The agent's CI/CD user may see that a role exists, and no more.
            recorder.warnings.append(f"These credentials may not check the policies of the role {name}.")
            return
        policy_arn = self._policy_arn(name)
        admin_arn = f"arn:{self._names.partition}:iam::aws:policy/AdministratorAccess"
        if is_admin and admin_arn not in attached_arns:
            # Our policy is attached last. So a role that has it and another one was once complete.
            if policy_arn in attached_arns and len(attached_arns) > 1:
                log.debug("The role %s stays without AdministratorAccess: its owner has narrowed it", name)
            else:
                self._attach_policy("role", name, admin_arn, recorder)
        self._ensure_policy(name, statements, recorder)
        if policy_arn not in attached_arns:
            self._attach_policy("role", name, policy_arn, recorder)

    def ensure_assumable_role(
        self, name: str, principal: str, statements: list[Statement], may_replace: bool, recorder: Recorder
    ) -> None:
        """Ensure a role that an AWS principal may assume. Only ``may_replace`` takes it from another."""
        trust = {"Effect": "Allow", "Action": ["sts:AssumeRole"], "Principal": {"AWS": principal}}
        document = _policy_document([trust])
        role = self.find("role", name)
        if not role:
            self._create("role", name, recorder, AssumeRolePolicyDocument=document)
        elif principal not in list_trusted(role["AssumeRolePolicyDocument"]):
            former_principals = ", ".join(list_trusted(role["AssumeRolePolicyDocument"])) or None
            if not may_replace:
                raise InputError(
                    f"trust_role: the role {name} trusts {former_principals or 'no account'}. "
                    "To replace that, pass rotate_credentials=True."
                )
            update = partial(self.call, "update_assume_role_policy", "role", name, PolicyDocument=document)
            CloudResource(recorder, "role", name).update(update, former_principals, principal, "trust")
        self._ensure_own_policy("role", name, bool(role), statements, recorder)

    def _ensure_own_policy(
        self, kind: str, name: str, existed: bool, statements: list[Statement], recorder: Recorder
    ) -> None:
        self._ensure_policy(name, statements, recorder)
        if not existed or self._policy_arn(name) not in self._attached_policy_arns(kind, name):
            self._attach_policy(kind, name, self._policy_arn(name), recorder)

    def ensure_user(self, name: str, statements: list[Statement], recorder: Recorder) -> dict[str, Any]:
        """Ensure a user whose policy allows ``statements``. Return the user as it was before, or ``{}``."""
        user = self.find("user", name)
        if not user:
            self._create("user", name, recorder)
        self._ensure_own_policy("user", name, bool(user), statements, recorder)
        return user

    def _ensure_policy(self, name: str, statements: list[Statement], recorder: Recorder) -> None:
        policy = self.find("policy", name)
        if not policy:
            self._create("policy", name, recorder, PolicyDocument=_policy_document(statements))
            return
        version = self.call("get_policy_version", "policy", name, VersionId=policy["DefaultVersionId"])
        current = as_list(version["PolicyVersion"]["Document"]["Statement"])
        missing = missing_statements(current, statements)
        if missing:
            added_actions = ", ".join(action for statement in missing for action in statement["Action"])
            update = partial(self._add_policy_version, name, current + missing)
            CloudResource(recorder, "policy", name).update(update, "incomplete", added_actions)

    def _old_policy_versions(self, name: str) -> list[str]:
        """Return the ids of all versions but the default one, oldest first."""
        versions = self._list("list_policy_versions", "Versions", "policy", name)
        version_ids = [version["VersionId"] for version in versions if not version["IsDefaultVersion"]]
        return sorted(version_ids, key=lambda version_id: int(version_id[1:]))

    def _add_policy_version(self, name: str, statements: list[Statement]) -> None:
        old_versions = self._old_policy_versions(name)
        if len(old_versions) + 1 >= _MAX_POLICY_VERSIONS:
            self._call_if_exists("delete_policy_version", "policy", name, VersionId=old_versions[0])
        document = _policy_document(statements)
        self.call("create_policy_version", "policy", name, PolicyDocument=document, SetAsDefault=True)

    def ensure_autoscaling_role(self, recorder: Recorder) -> None:
        """Create Auto Scaling's service-linked role, without which the ``kms`` module's key policy fails."""

        def create() -> None:
            service = "autoscaling.amazonaws.com"
            already_exists = ("InvalidInput", _ALREADY_EXISTS)
            self._api.call_ignoring(
                already_exists, "iam", "create_service_linked_role", service, AWSServiceName=service
            )

        try:
            if self.find("role", _AUTOSCALING_ROLE):
                return
        except ApiError as error:
            if error.code != "AccessDenied":
                raise
            # The CI/CD user may not read it, but runs only after a bootstrap has created it.
            log.debug("Assuming that the role %s exists, since it may not be read", _AUTOSCALING_ROLE)
            return
        CloudResource(recorder, "role", _AUTOSCALING_ROLE).create(create)

    def list_access_keys(self, user: str) -> dict[str, str]:
        """Return the status of each of a user's access keys, by key id."""
        keys = self._list("list_access_keys", "AccessKeyMetadata", "user", user)
        return {key["AccessKeyId"]: key["Status"] for key in keys}

    def delete_access_key(self, user: str, key_id: str) -> None:
        """Delete one of a user's access keys, if it still exists."""
        self._call_if_exists("delete_access_key", "user", user, AccessKeyId=key_id)

    def remove(self, kind: str, name: str, recorder: Recorder) -> None:
        """Delete a role, user or policy, after detaching or deleting whatever would prevent that."""
        if self.find(kind, name):
            CloudResource(recorder, kind, name).delete(partial(self._delete, kind, name))

    def _delete(self, kind: str, name: str) -> None:
        if kind == "policy":
            for version_id in self._old_policy_versions(name):
                self._call_if_exists("delete_policy_version", kind, name, VersionId=version_id)
        else:
            for policy_arn in self._attached_policy_arns(kind, name):
                self._call_if_exists(f"detach_{kind}_policy", kind, name, PolicyArn=policy_arn)
            for inline_policy in self._list(f"list_{kind}_policies", "PolicyNames", kind, name):
                self._call_if_exists(f"delete_{kind}_policy", kind, name, PolicyName=inline_policy)
        if kind == "user":
            for key_id in self.list_access_keys(name):
                self.delete_access_key(name, key_id)
            for group in self._list("list_groups_for_user", "Groups", kind, name):
                self._call_if_exists("remove_user_from_group", kind, name, GroupName=group["GroupName"])
        self._call_if_exists(f"delete_{kind}", kind, name)
