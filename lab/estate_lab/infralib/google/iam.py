"""Service accounts with their keys and IAM policies, and the project's IAM policy."""

from __future__ import annotations

import base64
import copy
import json
import re
import secrets
from dataclasses import dataclass, field

from .common import Resource, current_timestamp, failed_precondition, short_name
from .discovery import ApiError, Call, ViolationError

_MAX_KEYS = 10


def _new_etag() -> str:
    return base64.b64encode(secrets.token_bytes(9)).decode()


@dataclass
class Policy:
    """An IAM policy. It refuses the reads and writes by which a careless client would lose bindings."""

    bindings: list[Resource] = field(default_factory=list)
    etag: str = field(default_factory=_new_etag)

    def grants(self) -> set[tuple[str, str]]:
        """Return each pair of a role and a member."""
        return {(binding["role"], member) for binding in self.bindings for member in binding["members"]}

    def add(self, binding: Resource) -> None:
        """Add a binding, as another administrator would."""
        self.bindings = [*self.bindings, binding]
        self.etag = _new_etag()

    def _has_conditions(self) -> bool:
        return any("condition" in binding for binding in self.bindings)

    def read(self, version: int) -> Resource:
        """Return the policy as getIamPolicy does."""
        if self._has_conditions() and version != 3:
            raise ViolationError("Only version 3 of a policy shows its conditions.")
        policy = {"version": 3 if self._has_conditions() else 1, "etag": self.etag}
        return policy | ({"bindings": copy.deepcopy(self.bindings)} if self.bindings else {})

    def replace(self, policy: Resource) -> Resource:
        """Replace the bindings as setIamPolicy does, if the etag is still current."""
        if "etag" not in policy or (self._has_conditions() and policy.get("version") != 3):
            raise ViolationError("Without its etag and version 3, a policy overwrites what others have set.")
        if policy["etag"] != self.etag:
            raise ApiError(409, "ABORTED", "There were concurrent policy changes.")
        if not all(binding.get("members") for binding in policy.get("bindings", ())):
            raise ViolationError("A binding needs a member.")
        self.bindings = policy.get("bindings", [])
        self.etag = _new_etag()
        return self.read(3)


@dataclass
class ServiceAccount:
    """A service account's own IAM policy and its keys."""

    policy: Policy = field(default_factory=Policy)
    keys: dict[str, Resource] = field(default_factory=dict)  # by id


class Iam:
    """The IAM API. It also holds the project's policy, which ``ResourceManager`` serves."""

    def __init__(self, project: str, owner_email: str) -> None:
        self._project = project
        self._owner = f"serviceAccount:{owner_email}"
        self.accounts: dict[str, ServiceAccount] = {}  # by e-mail address
        self.policy = Policy([{"role": "roles/owner", "members": [self._owner]}])

    def check_members(self, policy: Resource) -> None:
        """Raise if a policy names a service account that does not exist."""
        for binding in policy.get("bindings", ()):
            for member in binding.get("members", ()):
                kind, _, email = member.partition(":")
                if kind == "serviceAccount" and member != self._owner and email not in self.accounts:
                    raise ApiError(400, "INVALID_ARGUMENT", f"Service account {email} does not exist.")

    def is_editor(self, email: str) -> bool:
        """Return whether an account exists and is an editor of the project. No other right is evaluated."""
        return email in self.accounts and ("roles/editor", f"serviceAccount:{email}") in self.policy.grants()

    def _require_account(self, name: str) -> ServiceAccount:
        account = self.accounts.get(name.split("/")[3])
        if not account:
            raise ApiError(404, "NOT_FOUND", "Unknown service account")
        return account

    def projects_serviceaccounts_create(self, call: Call) -> Resource:
        """Create an account whose id is valid and still free."""
        account_id = call.body.get("accountId", "")
        if not re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", account_id):
            raise ViolationError(f"{account_id} cannot name a service account.")
        email = f"{account_id}@{self._project}.iam.gserviceaccount.com"
        if email in self.accounts:
            raise ApiError(409, "ALREADY_EXISTS", f"Service account {account_id} already exists.")
        self.accounts[email] = ServiceAccount()
        return {"name": f"{call.parameters['name']}/serviceAccounts/{email}", "email": email}

    def projects_serviceaccounts_get(self, call: Call) -> Resource:
        """Return an account's name and address."""
        name = call.parameters["name"]
        self._require_account(name)
        return {"name": name, "email": short_name(name)}

    def projects_serviceaccounts_delete(self, call: Call) -> Resource:
        """Delete an account. Its bindings stay in the project's policy, marked as ``deleted:``."""
        self._require_account(call.parameters["name"])
        email = short_name(call.parameters["name"])
        del self.accounts[email]
        for binding in self.policy.bindings:
            binding["members"] = [
                f"deleted:{member}?uid=1" if member == f"serviceAccount:{email}" else member
                for member in binding["members"]
            ]
        return {}

    def projects_serviceaccounts_getiampolicy(self, call: Call) -> Resource:
        """Return an account's own policy."""
        version = int(call.parameters.get("options.requestedPolicyVersion", 1))
        return self._require_account(call.parameters["resource"]).policy.read(version)

    def projects_serviceaccounts_setiampolicy(self, call: Call) -> Resource:
        """Replace an account's own policy."""
        policy = self._require_account(call.parameters["resource"]).policy
        self.check_members(call.body["policy"])
        return policy.replace(call.body["policy"])

    def projects_serviceaccounts_keys_create(self, call: Call) -> Resource:
        """Create a key. Only this response holds its private part."""
        name = call.parameters["name"]
        keys = self._require_account(name).keys
        if len(keys) >= _MAX_KEYS:
            raise failed_precondition("The account has too many keys.")
        key_id = secrets.token_hex(20)
        keys[key_id] = {
            "name": f"{name}/keys/{key_id}",
            "keyType": "USER_MANAGED",
            "validAfterTime": current_timestamp(),
        }
        key_file = {"type": "service_account", "private_key_id": key_id, "private_key": secrets.token_hex(32)}
        return keys[key_id] | {"privateKeyData": base64.b64encode(json.dumps(key_file).encode()).decode()}

    def projects_serviceaccounts_keys_list(self, call: Call) -> Resource:
        """Return an account's keys, with one that Google manages unless ``keyTypes`` excludes it."""
        name = call.parameters["name"]
        keys = list(self._require_account(name).keys.values())
        if call.parameters.get("keyTypes") != "USER_MANAGED":
            created_at = current_timestamp()
            keys.append(
                {"name": f"{name}/keys/own", "keyType": "SYSTEM_MANAGED", "validAfterTime": created_at}
            )
        return {"keys": keys} if keys else {}

    def projects_serviceaccounts_keys_delete(self, call: Call) -> Resource:
        """Delete one of an account's keys."""
        name = call.parameters["name"]
        if not self._require_account(name).keys.pop(short_name(name), None):
            raise ApiError(404, "NOT_FOUND", "Unknown key")
        return {}


class ResourceManager:
    """The Resource Manager API, through which the project's policy is read and written."""

    def __init__(self, iam: Iam) -> None:
        self._iam = iam

    def projects_getiampolicy(self, call: Call) -> Resource:
        """Return the project's policy."""
        return self._iam.policy.read(call.body.get("options", {}).get("requestedPolicyVersion", 1))

    def projects_setiampolicy(self, call: Call) -> Resource:
        """Replace the project's policy."""
        self._iam.check_members(call.body["policy"])
        return self._iam.policy.replace(call.body["policy"])
