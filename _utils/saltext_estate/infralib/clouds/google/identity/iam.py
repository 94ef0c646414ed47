"""Service accounts, and their roles on the project and on themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.google.client.api import MISSING, TAKEN, Disabled
from saltext_estate.infralib.clouds.google.project import Project, Resource, uncontested

ACCOUNTS = "iam.v1.projects.serviceAccounts"
_PROJECTS = "cloudresourcemanager.v1.projects"
_VERSION = 3  # the only one that shows and keeps conditions


def account_name(project: Project, email: str) -> str:
    return f"{project.name}/serviceAccounts/{email}"


class _Policy:
    """The project's, or that of the account ``email``."""

    def __init__(self, project: Project, email: str | None = None) -> None:
        self._api, self._is_account, self.subject = project.api, bool(email), email or project.id
        self._name = account_name(project, email) if email else project.id
        self._methods = project.api.resource(ACCOUNTS if email else _PROJECTS)

    def _read(self) -> Resource:
        options = (
            {"options_requestedPolicyVersion": _VERSION}
            if self._is_account
            else {"body": {"options": {"requestedPolicyVersion": _VERSION}}}
        )
        return dict(self._api.call(self._methods.getIamPolicy(resource=self._name, **options), self.subject))

    def bindings(self) -> list[Resource]:
        try:
            return list(self._read().get("bindings", []))
        except Refused as err:
            if err.code != MISSING and not isinstance(err, Disabled):
                raise
            return []

    def edit(self, change: Callable[[list[Resource]], list[Resource]]) -> None:
        def attempt() -> None:
            policy = self._read()
            if (new := change(old := policy.get("bindings", []))) != old:
                body = {"policy": policy | {"bindings": new, "version": _VERSION}}
                self._api.call(self._methods.setIamPolicy(resource=self._name, body=body), self.subject)

        uncontested(attempt)


def _lacking(bindings: list[Resource], member: str, roles: Sequence[str]) -> list[str]:
    held = {one["role"] for one in bindings if member in one.get("members", ()) and not one.get("condition")}
    return [role for role in roles if role not in held]


def _grant(project: Project, policy: _Policy, email: str, roles: Sequence[str], edits: Edits) -> None:
    member, roles = f"serviceAccount:{email}", [f"roles/{role}" for role in roles]

    def extended(old: list[Resource]) -> list[Resource]:
        new = [dict(one) for one in old]
        for role in _lacking(old, member, roles):
            if plain := next((one for one in new if one["role"] == role and not one.get("condition")), None):
                plain["members"] = [*plain.get("members", ()), member]
            else:
                new.append({"role": role, "members": [member]})
        return new

    def write() -> None:
        project.settled(lambda: policy.edit(extended))
        project.unsettle()

    if lacking := _lacking(project.settled(policy.bindings), member, roles):
        edits.do(f"roles of {email.partition('@')[0]} on {policy.subject}", None, lacking, write)


def ensure_account(
    project: Project, email: str, title: str, own: Sequence[str], further: Sequence[str], edits: Edits
) -> None:
    """It gets the roles ``own`` on itself and on the project, and ``further`` on the project."""

    def create() -> None:
        body = {"accountId": email.partition("@")[0], "serviceAccount": {"displayName": title}}
        request = project.api.resource(ACCOUNTS).create(name=project.name, body=body)
        project.settled(lambda: project.api.find(request, email, TAKEN))
        project.unsettle()

    if not project.get(ACCOUNTS, account_name(project, email)):
        edits.do(f"service account {email}", None, "created", create)
    _grant(project, _Policy(project, email), email, own, edits)
    _grant(project, _Policy(project), email, [*own, *further], edits)


def revoke(project: Project, email: str, edits: Edits) -> None:
    """Also what an earlier account of this name has left in the project's policy."""

    def is_it(member: str) -> bool:
        return member.removeprefix("deleted:").partition("?uid=")[0] == f"serviceAccount:{email}"

    def reduced(old: list[Resource]) -> list[Resource]:
        new = [one | {"members": [m for m in one.get("members", ()) if not is_it(m)]} for one in old]
        return [one for one in new if one["members"]]

    policy = _Policy(project)
    if held := sorted({one["role"] for one in policy.bindings() if any(map(is_it, one.get("members", ())))}):
        edits.do(
            f"roles of {email.partition('@')[0]} on {project.id}", held, None, lambda: policy.edit(reduced)
        )


def delete_account(project: Project, email: str, edits: Edits) -> None:
    if project.get(ACCOUNTS, name := account_name(project, email)):
        request = project.api.resource(ACCOUNTS).delete(name=name)
        edits.do(f"service account {email}", "present", None, lambda: project.api.find(request, email))
