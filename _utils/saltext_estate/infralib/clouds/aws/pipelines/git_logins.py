"""Git logins in Secrets Manager. Their names hold no prefix, so several prefixes may share one."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import retry_while_propagating
from saltext_estate.infralib.clouds.aws.names import TAGS
from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.clouds.resource_changes import CloudResource

log = logging.getLogger(__name__)

PREFIX_TAG = "infralib-prefix"  # names the creator, so that a login is found after no job refers to it
_SECRET_STEM = "entigo-infralib-source-"
_SECRET_NAME = re.compile(rf"{_SECRET_STEM}[0-9a-f]+-(?:source|username|password)")
_MARKED_FOR_DELETION = "InvalidRequestException"
_NOT_FOUND = "ResourceNotFoundException"


def reference_variables(logins: Iterable[GitLogin]) -> list[dict[str, str]]:
    """Return the CodeBuild variables that refer to the logins' secrets."""
    return [
        {
            "name": f"GIT_AUTH_{part.upper()}_{login.url_hash}",
            "value": f"{_SECRET_STEM}{login.url_hash}-{part}",
            "type": "SECRETS_MANAGER",
        }
        for login in logins
        for part in ("username", "password", "source")
    ]


def referenced_secrets(jobs: object) -> set[str]:
    """Return the name of each login secret that appears anywhere in these pipelines or projects."""
    return set(_SECRET_NAME.findall(str(jobs)))


class GitLoginStore:
    """Stores each login as three secrets: its URL, its user name and its password."""

    def __init__(self, api: Api, prefix: str) -> None:
        self._api = api
        self._tags = [*TAGS, {"Key": PREFIX_TAG, "Value": prefix}]
        self._lock = threading.Lock()  # steps that run at once share logins

    def ensure(self, login: GitLogin, recorder: Recorder) -> None:
        """Write those of the login's secrets that are missing or differ."""
        values = {"source": login.url, "username": login.username, "password": login.password}
        with self._lock:
            for part, value in values.items():
                self._ensure_secret(f"{_SECRET_STEM}{login.url_hash}-{part}", value, recorder)

    def _ensure_secret(self, name: str, value: str, recorder: Recorder) -> None:
        old_value = self._read(name)
        if old_value != value:
            write = partial(self._write, name, value)
            write_with_retries = partial(retry_while_propagating, write, _MARKED_FOR_DELETION, _NOT_FOUND)
            CloudResource(recorder, "secret", name).store_secret(write_with_retries, bool(old_value), value)

    def _read(self, name: str) -> Any:
        absent = (_NOT_FOUND, _MARKED_FOR_DELETION)
        response = self._api.call_ignoring(absent, "secretsmanager", "get_secret_value", name, SecretId=name)
        return response.get("SecretString")

    def _write(self, name: str, value: str) -> None:
        encryption = {"KmsKeyId": self._api.secrets_key} if self._api.secrets_key else {}
        with self._api.using("secretsmanager", f"writing of {name}", value) as client:
            try:
                client.create_secret(Name=name, SecretString=value, Tags=self._tags, **encryption)
            except (client.exceptions.ResourceExistsException, client.exceptions.InvalidRequestException):
                log.debug("AWS secretsmanager create_secret of %s: it exists; restoring, then updating", name)
                client.restore_secret(SecretId=name)  # the agent deletes with a recovery window
                client.put_secret_value(SecretId=name, SecretString=value)
