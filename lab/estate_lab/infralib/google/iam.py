"""Service accounts with their keys and policies, and the project's policy."""

from __future__ import annotations

import base64
import copy
import json
import re
import secrets
from dataclasses import dataclass, field

from .common import Resource, invalid, last, now
from .discovery import Call, Failure, Violation


def _etag() -> str:
    return base64.b64encode(secrets.token_bytes(9)).decode()


@dataclass
class Policy:
    bindings: list[Resource] = field(default_factory=list)
    etag: str = field(default_factory=_etag)

    def grants(self) -> set[tuple[str, str]]:
        return {(one["role"], member) for one in self.bindings for member in one["members"]}

    def add(self, binding: Resource) -> None:
        self.bindings, self.etag = [*self.bindings, binding], _etag()

    def _has_conditions(self) -> bool:
        return any("condition" in one for one in self.bindings)

    def get(self, version: int) -> Resource:
        if self._has_conditions() and version != 3:
            raise Violation("Only version 3 of a policy shows its conditions.")
        found = {"version": 3 if self._has_conditions() else 1, "etag": self.etag}
        return found | ({"bindings": copy.deepcopy(self.bindings)} if self.bindings else {})

    def set(self, policy: Resource) -> Resource:
        if "etag" not in policy or (self._has_conditions() and policy.get("version") != 3):
            raise Violation("Without its etag and version 3, a policy overwrites what others have set.")
        if policy["etag"] != self.etag:
            raise Failure(409, "ABORTED", "There were concurrent policy changes.")
        if not all(one.get("members") for one in policy.get("bindings", ())):
            raise Violation("A binding needs a member.")
        self.bindings, self.etag = policy.get("bindings", []), _etag()
        return self.get(3)


@dataclass
class Account:
    policy: Policy = field(default_factory=Policy)
    keys: dict[str, Resource] = field(default_factory=dict)  # by id


class Iam:
    def __init__(self, project: str, owner: str) -> None:
        self._project, self._owner = project, f"serviceAccount:{owner}"
        self.accounts: dict[str, Account] = {}  # by address
        self.policy = Policy([{"role": "roles/owner", "members": [self._owner]}])  # the project's

    def check_members(self, policy: Resource) -> None:
        for member in (member for one in policy.get("bindings", ()) for member in one.get("members", ())):
            kind, _, email = member.partition(":")
            if kind == "serviceAccount" and member != self._owner and email not in self.accounts:
                raise Failure(400, "INVALID_ARGUMENT", f"Service account {email} does not exist.")

    def may_work(self, email: str) -> bool:
        return email in self.accounts and ("roles/editor", f"serviceAccount:{email}") in self.policy.grants()

    def _account(self, name: str) -> Account:
        if not (found := self.accounts.get(name.split("/")[3])):
            raise Failure(404, "NOT_FOUND", "Unknown service account")
        return found

    def projects_serviceaccounts_create(self, call: Call) -> Resource:
        if not re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", name := call.body.get("accountId", "")):
            raise Violation(f"{name} cannot name a service account.")
        if (email := f"{name}@{self._project}.iam.gserviceaccount.com") in self.accounts:
            raise Failure(409, "ALREADY_EXISTS", f"Service account {name} already exists.")
        self.accounts[email] = Account()
        return {"name": f"{call.parameters['name']}/serviceAccounts/{email}", "email": email}

    def projects_serviceaccounts_get(self, call: Call) -> Resource:
        self._account(name := call.parameters["name"])
        return {"name": name, "email": last(name)}

    def projects_serviceaccounts_delete(self, call: Call) -> Resource:
        """Its bindings stay, under another name."""
        self._account(call.parameters["name"])
        del self.accounts[email := last(call.parameters["name"])]
        for one in self.policy.bindings:
            one["members"] = [
                f"deleted:{member}?uid=1" if member == f"serviceAccount:{email}" else member
                for member in one["members"]
            ]
        return {}

    def projects_serviceaccounts_getiampolicy(self, call: Call) -> Resource:
        version = int(call.parameters.get("options.requestedPolicyVersion", 1))
        return self._account(call.parameters["resource"]).policy.get(version)

    def projects_serviceaccounts_setiampolicy(self, call: Call) -> Resource:
        policy = self._account(call.parameters["resource"]).policy
        self.check_members(call.body["policy"])
        return policy.set(call.body["policy"])

    def projects_serviceaccounts_keys_create(self, call: Call) -> Resource:
        if len(keys := self._account(name := call.parameters["name"]).keys) >= 10:
            raise invalid("The account has too many keys.")
        key = secrets.token_hex(20)
        keys[key] = {"name": f"{name}/keys/{key}", "keyType": "USER_MANAGED", "validAfterTime": now()}
        file = {"type": "service_account", "private_key_id": key, "private_key": secrets.token_hex(32)}
        return keys[key] | {"privateKeyData": base64.b64encode(json.dumps(file).encode()).decode()}

    def projects_serviceaccounts_keys_list(self, call: Call) -> Resource:
        keys = list(self._account(name := call.parameters["name"]).keys.values())
        if call.parameters.get("keyTypes") != "USER_MANAGED":
            keys.append({"name": f"{name}/keys/own", "keyType": "SYSTEM_MANAGED", "validAfterTime": now()})
        return {"keys": keys} if keys else {}

    def projects_serviceaccounts_keys_delete(self, call: Call) -> Resource:
        if not self._account(name := call.parameters["name"]).keys.pop(last(name), None):
            raise Failure(404, "NOT_FOUND", "Unknown key")
        return {}


class ResourceManager:
    def __init__(self, iam: Iam) -> None:
        self._iam = iam

    def projects_getiampolicy(self, call: Call) -> Resource:
        return self._iam.policy.get(call.body.get("options", {}).get("requestedPolicyVersion", 1))

    def projects_setiampolicy(self, call: Call) -> Resource:
        self._iam.check_members(call.body["policy"])
        return self._iam.policy.set(call.body["policy"])
