"""Makes, repairs and deletes roles, users and their policies. What others have added to them is kept."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import settled
from saltext_estate.infralib.clouds.aws.names import TAGS, Names
from saltext_estate.infralib.clouds.common import Refused

from . import policies
from .policies import Statement, listed

_MISSING, _TAKEN = "NoSuchEntity", "EntityAlreadyExists"
_MOST_VERSIONS = 5
_LINKED = "AWSServiceRoleForAutoScaling"


def _document(statements: list[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


class Iam:
    """A ``kind`` is ``role`` or ``user``. Each has a policy of its own name."""

    def __init__(self, api: Api, names: Names) -> None:
        self._api, self._names = api, names

    def find(self, kind: str, name: str) -> dict[str, Any]:
        found = self._api.find((_MISSING,), "iam", f"get_{kind}", name, **self._address(kind, name))
        return dict(found.get(kind.title(), {}))

    def call(self, operation: str, kind: str, name: str, **more: Any) -> dict[str, Any]:
        """For one that exists, though perhaps not everywhere yet."""
        request = self._address(kind, name) | more
        return settled(partial(self._api.call, "iam", operation, name, **request), _MISSING)

    def items(self, operation: str, key: str, kind: str, name: str) -> list[Any]:
        pages = settled(
            partial(self._api.pages, "iam", operation, name, **self._address(kind, name)), _MISSING
        )
        return [item for page in pages for item in page[key]]

    def _address(self, kind: str, name: str) -> dict[str, str]:
        return {"PolicyArn": self._policy_arn(name)} if kind == "policy" else {f"{kind.title()}Name": name}

    def _policy_arn(self, name: str) -> str:
        return self._names.arn("iam", f"policy/{name}")

    def _attached(self, kind: str, name: str) -> list[str]:
        found = self.items(f"list_attached_{kind}_policies", "AttachedPolicies", kind, name)
        return [policy["PolicyArn"] for policy in found]

    def _create(self, kind: str, name: str, edits: Edits, **more: Any) -> None:
        request = {f"{kind.title()}Name": name, "Tags": TAGS, **more}
        action = partial(self._api.find, (_TAKEN,), "iam", f"create_{kind}", name, **request)
        edits.do(f"{kind} {name}", None, "created", action)

    def _attach(self, kind: str, name: str, arn: str, edits: Edits) -> None:
        action = partial(self.call, f"attach_{kind}_policy", kind, name, PolicyArn=arn)
        edits.do(f"{kind} {name} policy {arn.rpartition('/')[2]}", None, "attached", action)

    def ensure_role(
        self, name: str, service: str, wanted: list[Statement], edits: Edits, is_admin: bool = False
    ) -> None:
        trust = {"Effect": "Allow", "Action": ["sts:AssumeRole"], "Principal": {"Service": service}}
        if not (role := self.find("role", name)):
            self._create("role", name, edits, AssumeRolePolicyDocument=_document([trust]))
        elif service not in json.dumps(trusted := listed(role["AssumeRolePolicyDocument"]["Statement"])):
            document = _document([*trusted, trust])
            action = partial(self.call, "update_assume_role_policy", "role", name, PolicyDocument=document)
            edits.do(f"role {name} trust", None, service, action)
        try:
            attached = self._attached("role", name) if role else []
        except Refused as err:
            if err.code != "AccessDenied":
                raise
            # The agent's CI/CD user may see that a role exists, and no more.
            edits.warnings.append(f"These credentials may not check the policies of the role {name}.")
            return
        own = self._policy_arn(name)
        admin = f"arn:{self._names.partition}:iam::aws:policy/AdministratorAccess"
        # Ours is attached last. A role that has it and another was complete, and its owner has narrowed it.
        if is_admin and admin not in attached and not (own in attached and len(attached) > 1):
            self._attach("role", name, admin, edits)
        self._ensure_policy(name, wanted, edits)
        if own not in attached:
            self._attach("role", name, own, edits)

    def ensure_user(self, name: str, wanted: list[Statement], edits: Edits) -> dict[str, Any]:
        """Returns the user as it was found."""
        if not (user := self.find("user", name)):
            self._create("user", name, edits)
        self._ensure_policy(name, wanted, edits)
        if not user or self._policy_arn(name) not in self._attached("user", name):
            self._attach("user", name, self._policy_arn(name), edits)
        return user

    def _ensure_policy(self, name: str, wanted: list[Statement], edits: Edits) -> None:
        if not (policy := self.find("policy", name)):
            self._create("policy", name, edits, PolicyDocument=_document(wanted))
            return
        version = self.call("get_policy_version", "policy", name, VersionId=policy["DefaultVersionId"])
        found = listed(version["PolicyVersion"]["Document"]["Statement"])
        if lacking := policies.lacking(found, wanted):
            added = ", ".join(action for statement in lacking for action in statement["Action"])
            edits.do(f"policy {name}", "incomplete", added, partial(self._revise, name, found + lacking))

    def _old_versions(self, name: str) -> list[str]:
        versions = self.items("list_policy_versions", "Versions", "policy", name)
        old = [version["VersionId"] for version in versions if not version["IsDefaultVersion"]]
        return sorted(old, key=lambda version: int(version[1:]))

    def _revise(self, name: str, statements: list[Statement]) -> None:
        if len(old := self._old_versions(name)) + 1 >= _MOST_VERSIONS:
            self._drop("delete_policy_version", "policy", name, VersionId=old[0])
        self.call(
            "create_policy_version", "policy", name, PolicyDocument=_document(statements), SetAsDefault=True
        )

    def ensure_linked_role(self, edits: Edits) -> None:
        """The ``kms`` module names it in a key's policy, which fails until it exists."""

        def create() -> None:
            taken, service = ("InvalidInput", _TAKEN), "autoscaling.amazonaws.com"
            self._api.find(taken, "iam", "create_service_linked_role", service, AWSServiceName=service)

        try:
            if self.find("role", _LINKED):
                return
        except Refused as err:
            if err.code != "AccessDenied":  # as for the CI/CD user, who comes after a bootstrap
                raise
            return
        edits.do(f"role {_LINKED}", None, "created", create)

    def _drop(self, operation: str, kind: str, name: str, **more: Any) -> None:
        self._api.find((_MISSING,), "iam", operation, name, **self._address(kind, name), **more)

    def keys(self, user: str) -> dict[str, str]:
        """The status of each by its id."""
        found = self.items("list_access_keys", "AccessKeyMetadata", "user", user)
        return {key["AccessKeyId"]: key["Status"] for key in found}

    def delete_key(self, user: str, key: str) -> None:
        self._drop("delete_access_key", "user", user, AccessKeyId=key)

    def remove(self, kind: str, name: str, edits: Edits) -> None:
        """``kind`` may also be ``policy``."""
        if self.find(kind, name):
            edits.do(f"{kind} {name}", "present", None, partial(self._delete, kind, name))

    def _delete(self, kind: str, name: str) -> None:
        if kind == "policy":
            for version in self._old_versions(name):
                self._drop("delete_policy_version", kind, name, VersionId=version)
        else:
            for arn in self._attached(kind, name):
                self._drop(f"detach_{kind}_policy", kind, name, PolicyArn=arn)
            for inline in self.items(f"list_{kind}_policies", "PolicyNames", kind, name):
                self._drop(f"delete_{kind}_policy", kind, name, PolicyName=inline)
        if kind == "user":
            for key in self.keys(name):
                self.delete_key(name, key)
            for group in self.items("list_groups_for_user", "Groups", kind, name):
                self._drop("remove_user_from_group", kind, name, GroupName=group["GroupName"])
        self._drop(f"delete_{kind}", kind, name)
