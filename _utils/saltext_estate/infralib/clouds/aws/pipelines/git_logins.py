"""Git logins in Secrets Manager. Their names hold no prefix, so several prefixes may share one."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import settled
from saltext_estate.infralib.clouds.aws.names import TAGS
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.pipelines import GitLogin

STEM = "entigo-infralib-source-"
MADE_FOR = "infralib-prefix"  # a tag, by which one is found when no job refers to it any more
_NAME = re.compile(rf"{STEM}[0-9a-f]+-(?:source|username|password)")
_DELETED = "InvalidRequestException"


def references(logins: Iterable[GitLogin]) -> list[dict[str, str]]:
    """As CodeBuild's variables."""
    return [
        {
            "name": f"GIT_AUTH_{part.upper()}_{login.url_hash}",
            "value": f"{STEM}{login.url_hash}-{part}",
            "type": "SECRETS_MANAGER",
        }
        for login in logins
        for part in ("username", "password", "source")
    ]


def referred_to(jobs: object) -> set[str]:
    return set(_NAME.findall(str(jobs)))


class Logins:
    def __init__(self, api: Api, prefix: str) -> None:
        self._api, self._tags = api, [*TAGS, {"Key": MADE_FOR, "Value": prefix}]
        self._guard = threading.Lock()  # steps that run at once share them

    def ensure(self, login: GitLogin, edits: Edits) -> None:
        values = {"source": login.url, "username": login.username, "password": login.password}
        with self._guard:
            for part, value in values.items():
                self._ensure(f"{STEM}{login.url_hash}-{part}", value, edits)

    def _ensure(self, name: str, value: str, edits: Edits) -> None:
        try:
            if (old := self._read(name)) == value:
                return
        except Refused as err:
            if err.code != _DELETED:
                raise
            old = None
        write = partial(settled, partial(self._write, name, value), _DELETED, "ResourceNotFoundException")
        edits.do(f"secret {name}", old and MASK, MASK, write)

    def _read(self, name: str) -> Any:
        missing = ("ResourceNotFoundException",)
        found = self._api.find(missing, "secretsmanager", "get_secret_value", name, SecretId=name)
        return found.get("SecretString")

    def _write(self, name: str, value: str) -> None:
        with self._api.using("secretsmanager", f"writing of {name}", value) as store:
            try:
                store.create_secret(Name=name, SecretString=value, Tags=self._tags)
            except (store.exceptions.ResourceExistsException, store.exceptions.InvalidRequestException):
                store.restore_secret(SecretId=name)  # the agent deletes with a recovery window
                store.put_secret_value(SecretId=name, SecretString=value)
