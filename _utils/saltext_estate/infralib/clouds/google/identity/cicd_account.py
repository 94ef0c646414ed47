"""The service account for CI/CD systems. Its key is stored in Secret Manager, and goes nowhere else."""

from __future__ import annotations

import base64
import json
import logging
import re
import time
from functools import partial

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.google.project import Project, Resource, parse_timestamp, short_name
from saltext_estate.infralib.clouds.google.storage import secret_manager
from saltext_estate.infralib.clouds.google.storage.secret_manager import SECRETS
from saltext_estate.infralib.clouds.pipelines import IdentityOptions
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from . import iam

log = logging.getLogger(__name__)

MAX_ID_LENGTH = 30  # Google's limit for the id of a service account
_PRINCIPAL = re.compile(r"(user|group|serviceAccount):\S+@\S+|principal(Set)?://\S+")
_KEYS = f"{iam.ACCOUNTS}.keys"
# While a key is being created, this annotation on the secret holds the time and the ids of the earlier keys.
# So after a crash, a key that was never stored can be told apart from one that somebody uses.
_CREATION_ANNOTATION = "making-key"
_CREATION_WINDOW = 900  # seconds around that time, within which a lost key was created


def account_id(project: Project) -> str:
    """Return the part of the account's address before the @."""
    return f"{project.prefix}-sa-{project.location}"


def secret_id(project: Project) -> str:
    """Return the id of the secret that holds the account's key."""
    return f"entigo-infralib-{account_id(project)}-key"


def _parse_key_id(encoded_key_file: str | None) -> str | None:
    try:
        return str(json.loads(base64.b64decode(encoded_key_file or ""))["private_key_id"])
    except (ValueError, LookupError, TypeError):
        return None


class _StoredKey:
    """
    Keeps a valid key of the account in its secret.

    The methods' ``annotations`` are those of the secret, without the one that marks a key's creation.
    """

    def __init__(self, project: Project, recorder: Recorder) -> None:
        self._project = project
        self._api = project.api
        self._recorder = recorder
        self._email = project.account_email(account_id(project))
        self._account_path = iam.account_path(project, self._email)
        self._secret_id = secret_id(project)
        self._secret_path = f"{project.path}/secrets/{self._secret_id}"

    def _list_keys(self) -> dict[str, Resource]:
        """Return the account's keys by id. In a dry run, the account may not exist yet."""
        if self._recorder.dry_run and not self._project.find(iam.ACCOUNTS, self._account_path):
            return {}
        request = self._api.collection(_KEYS).list(name=self._account_path, keyTypes="USER_MANAGED")
        response = self._project.retry_while_propagating(lambda: self._api.call(request, self._email))
        return {short_name(key["name"]): key for key in response.get("keys", ())}

    def _set_creation_note(self, annotations: Resource, note: str | None) -> None:
        body = {"annotations": annotations | ({_CREATION_ANNOTATION: note} if note else {})}
        request = self._api.collection(SECRETS).patch(
            name=self._secret_path, updateMask="annotations", body=body
        )
        self._api.call(request, self._secret_id)

    def _delete_key(self, key_id: str, key: Resource, old: str) -> None:
        delete = partial(
            self._api.call_ignoring, self._api.collection(_KEYS).delete(name=key["name"]), key_id
        )
        CloudResource(self._recorder, "key", f"{key_id} of {self._email}").delete(delete, old)

    def _delete_lost_keys(self, annotations: Resource, note: str, stored_id: str | None) -> None:
        """Delete the keys that the creation in ``note`` made but did not store, and then the note."""
        started_at, *earlier_ids = note.split()
        for key_id, key in self._list_keys().items():
            if key_id in (*earlier_ids, stored_id):
                continue
            if abs(parse_timestamp(key["validAfterTime"]) - int(started_at)) < _CREATION_WINDOW:
                self._delete_key(key_id, key, "never stored")
        if not self._recorder.dry_run:
            self._set_creation_note(annotations, None)

    def _create_key(self, annotations: Resource, earlier_ids: list[str]) -> None:
        project = self._project
        project.retry_while_propagating(lambda: secret_manager.create(self._api, project.id, self._secret_id))
        note = " ".join([str(int(time.time())), *earlier_ids])
        self._set_creation_note(annotations, note)
        request = self._api.collection(_KEYS).create(name=self._account_path, body={})
        key = project.retry_while_propagating(lambda: self._api.call(request, self._email))
        secret_manager.write(self._api, project.id, self._secret_id, key["privateKeyData"])
        self._delete_lost_keys(annotations, note, short_name(key["name"]))  # a retry may have created two

    def _delete_keys(self, keys: dict[str, Resource]) -> None:
        for key_id, key in keys.items():
            self._delete_key(key_id, key, "present")

    def remove(self, is_asked_for: bool) -> None:
        """Delete every key and the secret, or else warn of any key."""
        keys = self._list_keys()
        if not is_asked_for:
            if keys:
                self._recorder.warnings.append(
                    f"{self._email} keeps its keys. To delete them, pass remove_user=True."
                )
            return
        self._delete_keys(keys)
        if self._project.find(SECRETS, self._secret_path):
            delete = partial(secret_manager.delete, self._api, self._project.id, self._secret_id)
            CloudResource(self._recorder, "secret", self._secret_id).delete(delete)

    def ensure(self, rotate: bool) -> None:
        """Create a key unless the stored one exists. ``rotate`` stores a new one, and deletes the others."""
        secret = self._project.find(SECRETS, self._secret_path)
        stored_id = None
        if secret:
            stored_id = _parse_key_id(secret_manager.read(self._api, self._project.id, self._secret_id))
        annotations = dict((secret or {}).get("annotations", {}))
        note = annotations.pop(_CREATION_ANNOTATION, None)
        if note:
            log.debug("An earlier run was interrupted while it created a key for %s", self._email)
            self._delete_lost_keys(annotations, note, stored_id)
        keys = self._list_keys()
        if rotate or stored_id not in keys:
            create = partial(self._create_key, annotations, list(keys))
            CloudResource(self._recorder, "secret", self._secret_id).store_secret(
                create, bool(stored_id), KNOWN_AFTER_APPLY
            )
        if rotate:
            self._delete_keys(keys)


def check_arguments(project: Project, options: IdentityOptions) -> None:
    """Raise InputError if the prefix makes the account's id too long, or ``trust_role`` is no principal."""
    if options.trust_role and not _PRINCIPAL.fullmatch(options.trust_role):
        raise InputError("trust_role: need a principal such as serviceAccount:EMAIL or user:EMAIL.")
    if len(account_id(project)) > MAX_ID_LENGTH:
        raise InputError(
            f"The service account {account_id(project)} would have over {MAX_ID_LENGTH} characters. "
            "Use a shorter prefix."
        )


def ensure(project: Project, options: IdentityOptions, recorder: Recorder) -> str:
    """Ensure the account and its roles, and either a stored key or the principal that may impersonate it."""
    email = project.account_email(account_id(project))
    roles = ["editor", "iam.securityAdmin"]
    iam.ensure_account(project, email, "Infralib CI/CD", roles, ["secretmanager.admin"], recorder)
    if options.trust_role:
        iam.allow_impersonation(project, email, options.trust_role, options.rotate_credentials, recorder)
        _StoredKey(project, recorder).remove(options.remove_user)
        return f"{options.trust_role} may impersonate {email}"
    _StoredKey(project, recorder).ensure(options.rotate_credentials)
    return f"its key is in {project.path}/secrets/{secret_id(project)}"
