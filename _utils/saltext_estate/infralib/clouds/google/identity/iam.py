"""Creates and deletes service accounts, and binds their roles on the project and on themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.google.client.api import CONFLICT, NOT_FOUND, ApiDisabledError
from saltext_estate.infralib.clouds.google.project import Project, Resource, retry_on_conflict
from saltext_estate.infralib.clouds.resource_changes import CloudResource

ACCOUNTS = "iam.v1.projects.serviceAccounts"
_PROJECTS = "cloudresourcemanager.v1.projects"
_TOKEN_CREATOR = "roles/iam.serviceAccountTokenCreator"
_POLICY_VERSION = 3  # the only version that shows and keeps conditions


def account_path(project: Project, email: str) -> str:
    """Return a service account's full resource name."""
    return f"{project.path}/serviceAccounts/{email}"


class _IamPolicy:
    """The IAM policy of the project, or of the service account ``email``."""

    def __init__(self, project: Project, email: str | None = None) -> None:
        self.label = email or project.id
        self._api = project.api
        self._is_account = bool(email)
        self._resource = account_path(project, email) if email else project.id
        self._collection = project.api.collection(ACCOUNTS if email else _PROJECTS)

    def _read(self) -> Resource:
        options = (
            {"options_requestedPolicyVersion": _POLICY_VERSION}
            if self._is_account
            else {"body": {"options": {"requestedPolicyVersion": _POLICY_VERSION}}}
        )
        request = self._collection.getIamPolicy(resource=self._resource, **options)
        return dict(self._api.call(request, self.label))

    def get_bindings(self) -> list[Resource]:
        """Return the policy's bindings. There are none if the account is missing or the API is disabled."""
        try:
            return list(self._read().get("bindings", []))
        except ApiError as error:
            if error.code != NOT_FOUND and not isinstance(error, ApiDisabledError):
                raise
            return []

    def update(self, change_bindings: Callable[[list[Resource]], list[Resource]]) -> None:
        """Replace the bindings with what ``change_bindings`` makes of the current ones."""

        def read_and_write() -> None:
            policy = self._read()
            old_bindings = policy.get("bindings", [])
            new_bindings = change_bindings(old_bindings)
            if new_bindings != old_bindings:
                body = {"policy": policy | {"bindings": new_bindings, "version": _POLICY_VERSION}}
                self._api.call(self._collection.setIamPolicy(resource=self._resource, body=body), self.label)

        retry_on_conflict(read_and_write)


def _unconditional(bindings: list[Resource]) -> list[Resource]:
    return [binding for binding in bindings if not binding.get("condition")]


def _missing_roles(bindings: list[Resource], member: str, roles: Sequence[str]) -> list[str]:
    granted_roles = {
        binding["role"] for binding in _unconditional(bindings) if member in binding.get("members", ())
    }
    return [role for role in roles if role not in granted_roles]


def _roles_resource(policy: _IamPolicy, email: str, recorder: Recorder) -> CloudResource:
    name = f"{email.partition('@')[0]} on {policy.label}"
    return CloudResource(recorder, "roles", name, f"roles of {name}")


def _grant(
    project: Project, policy: _IamPolicy, email: str, role_ids: Sequence[str], recorder: Recorder
) -> None:
    member = f"serviceAccount:{email}"
    roles = [f"roles/{role_id}" for role_id in role_ids]

    def add_member(old_bindings: list[Resource]) -> list[Resource]:
        bindings = [dict(binding) for binding in old_bindings]
        for role in _missing_roles(old_bindings, member, roles):
            for binding in _unconditional(bindings):
                if binding["role"] == role:
                    binding["members"] = [*binding.get("members", ()), member]
                    break
            else:
                bindings.append({"role": role, "members": [member]})
        return bindings

    def write_policy() -> None:
        project.retry_while_propagating(lambda: policy.update(add_member))
        project.expect_propagation()

    missing_roles = _missing_roles(project.retry_while_propagating(policy.get_bindings), member, roles)
    if missing_roles:
        _roles_resource(policy, email, recorder).update(
            write_policy, None, missing_roles, desired=dict.fromkeys(missing_roles, True)
        )


def ensure_account(
    project: Project,
    email: str,
    display_name: str,
    roles: Sequence[str],
    project_only_roles: Sequence[str],
    recorder: Recorder,
) -> None:
    """Ensure a service account with ``roles`` on itself, and with both kinds of role on the project."""

    def create() -> None:
        body = {"accountId": email.partition("@")[0], "serviceAccount": {"displayName": display_name}}
        request = project.api.collection(ACCOUNTS).create(name=project.path, body=body)
        project.retry_while_propagating(lambda: project.api.call_ignoring(request, email, CONFLICT))
        project.expect_propagation()

    if not project.find(ACCOUNTS, account_path(project, email)):
        CloudResource(recorder, "service account", email).create(create)
    _grant(project, _IamPolicy(project, email), email, roles, recorder)
    _grant(project, _IamPolicy(project), email, [*roles, *project_only_roles], recorder)


def allow_impersonation(
    project: Project, email: str, principal: str, may_replace: bool, recorder: Recorder
) -> None:
    """Let a principal get tokens of a service account. Only ``may_replace`` takes that from another."""

    def is_replaced(binding: Resource) -> bool:
        return binding["role"] == _TOKEN_CREATOR and not binding.get("condition")

    def replace_members(bindings: list[Resource]) -> list[Resource]:
        other_bindings = [binding for binding in bindings if not is_replaced(binding)]
        return [*other_bindings, {"role": _TOKEN_CREATOR, "members": [principal]}]

    policy = _IamPolicy(project, email)
    members = [
        member for binding in filter(is_replaced, policy.get_bindings()) for member in binding["members"]
    ]
    if principal in members:
        return
    if members and not may_replace:
        raise InputError(
            f"trust_role: {email} trusts {', '.join(members)}. To replace that, pass rotate_credentials=True."
        )
    write = partial(project.retry_while_propagating, partial(policy.update, replace_members))
    CloudResource(recorder, "service account", email).update(
        write, ", ".join(members) or None, principal, "trust"
    )


def revoke_roles(project: Project, email: str, recorder: Recorder) -> None:
    """Remove an account from the project's policy, and also any deleted account of the same name."""

    def is_this_account(member: str) -> bool:
        return member.removeprefix("deleted:").partition("?uid=")[0] == f"serviceAccount:{email}"

    def remove_member(old_bindings: list[Resource]) -> list[Resource]:
        bindings = []
        for binding in old_bindings:
            members = [member for member in binding.get("members", ()) if not is_this_account(member)]
            if members:
                bindings.append(binding | {"members": members})
        return bindings

    policy = _IamPolicy(project)
    granted_roles = {
        binding["role"]
        for binding in policy.get_bindings()
        if any(map(is_this_account, binding.get("members", ())))
    }
    if granted_roles:
        _roles_resource(policy, email, recorder).delete(
            lambda: policy.update(remove_member), sorted(granted_roles)
        )


def delete_account(project: Project, email: str, recorder: Recorder) -> None:
    """Delete a service account, if it exists."""
    path = account_path(project, email)
    if project.find(ACCOUNTS, path):
        request = project.api.collection(ACCOUNTS).delete(name=path)
        CloudResource(recorder, "service account", email).delete(
            lambda: project.api.call_ignoring(request, email)
        )
