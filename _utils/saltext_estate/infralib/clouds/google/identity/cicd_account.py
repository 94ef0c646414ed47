"""The CI/CD account. Its key goes straight to Secret Manager."""

from __future__ import annotations

import base64
import json
import time
from functools import partial

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.google.project import Project, Resource, last, moment
from saltext_estate.infralib.clouds.google.storage import secret_manager
from saltext_estate.infralib.clouds.google.storage.secret_manager import SECRETS

from . import iam

LONGEST = 30  # characters in the name of an account
_KEYS = f"{iam.ACCOUNTS}.keys"
# While a key is being made, this annotation of the secret holds the time and the keys that were there.
# It tells a key that a crash has lost from one that somebody uses.
_MAKING = "making-key"
_WINDOW = 900  # seconds around that time, in which a lost key was made


def account(project: Project) -> str:
    return f"{project.prefix}-sa-{project.location}"


def secret(project: Project) -> str:
    return f"entigo-infralib-{account(project)}-key"


def _key_id(stored: str | None) -> str | None:
    try:
        return str(json.loads(base64.b64decode(stored or ""))["private_key_id"])
    except (ValueError, LookupError, TypeError):
        return None


class _Keys:
    def __init__(self, project: Project, edits: Edits) -> None:
        self._project, self._api, self._edits = project, project.api, edits
        self._email, self._secret = project.email(account(project)), secret(project)
        self._account = iam.account_name(project, self._email)
        self._secret_name = f"{project.name}/secrets/{self._secret}"

    def _listed(self) -> dict[str, Resource]:
        if self._edits.test and not self._project.get(iam.ACCOUNTS, self._account):
            return {}
        request = self._api.resource(_KEYS).list(name=self._account, keyTypes="USER_MANAGED")
        found = self._project.settled(lambda: self._api.call(request, self._email))
        return {last(key["name"]): key for key in found.get("keys", ())}

    def _annotate(self, others: Resource, note: str | None) -> None:
        body = {"annotations": others | ({_MAKING: note} if note else {})}
        request = self._api.resource(SECRETS).patch(
            name=self._secret_name, updateMask="annotations", body=body
        )
        self._api.call(request, self._secret)

    def _sweep(self, others: Resource, note: str, stored: str | None) -> None:
        since, *before = note.split()
        for key_id, key in self._listed().items():
            if key_id not in (*before, stored) and abs(moment(key["validAfterTime"]) - int(since)) < _WINDOW:
                delete = partial(self._api.find, self._api.resource(_KEYS).delete(name=key["name"]), key_id)
                self._edits.do(f"key {key_id} of {self._email}", "never stored", None, delete)
        if not self._edits.test:
            self._annotate(others, None)

    def _make(self, others: Resource, before: list[str]) -> None:
        project = self._project
        project.settled(lambda: secret_manager.create(self._api, project.id, self._secret))
        self._annotate(others, note := " ".join([str(int(time.time())), *before]))
        request = self._api.resource(_KEYS).create(name=self._account, body={})
        key = project.settled(lambda: self._api.call(request, self._email))
        secret_manager.write(self._api, project.id, self._secret, key["privateKeyData"])
        self._sweep(others, note, last(key["name"]))  # a retried request may have made two

    def ensure(self) -> None:
        found = self._project.get(SECRETS, self._secret_name)
        stored = _key_id(secret_manager.read(self._api, self._project.id, self._secret)) if found else None
        others = dict((found or {}).get("annotations", {}))
        if note := others.pop(_MAKING, None):
            self._sweep(others, note, stored)
        if stored not in (keys := self._listed()):
            make = partial(self._make, others, list(keys))
            self._edits.do(f"secret {self._secret}", stored and MASK, MASK, make)


def check(project: Project) -> None:
    if len(name := account(project)) > LONGEST:
        raise InputError(
            f"The service account {name} would have over {LONGEST} characters. Use a shorter prefix."
        )


def ensure(project: Project, edits: Edits) -> str:
    email, title = project.email(account(project)), "Infralib CI/CD"
    iam.ensure_account(project, email, title, ["editor", "iam.securityAdmin"], ["secretmanager.admin"], edits)
    _Keys(project, edits).ensure()
    return f"{project.name}/secrets/{secret(project)}"
