"""Git logins in Secret Manager. The agent names them by the URL alone, so prefixes may share one."""

from __future__ import annotations

import threading
from functools import partial

from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.google.client.api import ApiDisabledError
from saltext_estate.infralib.clouds.google.project import Project
from saltext_estate.infralib.clouds.google.storage import secret_manager
from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.clouds.resource_changes import CloudResource

SECRET_STEM = "entigo-infralib-source-"
PREFIX_LABEL = "infralib-prefix"  # names the creator, so that a login is found after no job refers to it
_store_lock = threading.Lock()  # steps that run at once share logins


def _values_by_part(login: GitLogin) -> dict[str, str]:
    return {"source": login.url, "username": login.username, "password": login.password}


def _secret_id(login: GitLogin, part: str) -> str:
    return f"{SECRET_STEM}{login.url_hash}-{part}"


def secret_variables(login: GitLogin) -> dict[str, str]:
    """Return the id of the secret behind each of a login's three environment variables."""
    return {
        f"GIT_AUTH_{part.upper()}_{login.url_hash}": _secret_id(login, part)
        for part in _values_by_part(login)
    }


def ensure_stored(project: Project, login: GitLogin, recorder: Recorder) -> None:
    """Write those of a login's secrets that are missing or differ."""
    labels = {PREFIX_LABEL: project.prefix}
    with _store_lock:
        for part, value in _values_by_part(login).items():
            secret_id = _secret_id(login, part)
            try:
                old_value = secret_manager.read(project.api, project.id, secret_id)
            except ApiDisabledError:
                old_value = None
            if old_value != value:
                write = partial(secret_manager.write, project.api, project.id, secret_id, value, labels)
                write_with_retries = partial(project.retry_while_propagating, write)
                CloudResource(recorder, "secret", secret_id).store_secret(
                    write_with_retries, bool(old_value), value
                )
