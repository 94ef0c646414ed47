"""Git logins in Secret Manager. The agent names them by the URL alone, so prefixes may share one."""

from __future__ import annotations

import threading
from functools import partial

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.google.client.api import Disabled
from saltext_estate.infralib.clouds.google.project import Project
from saltext_estate.infralib.clouds.google.storage import secret_manager
from saltext_estate.infralib.clouds.pipelines import GitLogin

STEM = "entigo-infralib-source-"
MAKER = "infralib-prefix"  # a label, by which one is found after the last job has stopped using it
_storing = threading.Lock()


def _parts(login: GitLogin) -> dict[str, str]:
    return {"source": login.url, "username": login.username, "password": login.password}


def references(login: GitLogin) -> dict[str, str]:
    """The secret of each variable."""
    return {
        f"GIT_AUTH_{part.upper()}_{login.url_hash}": f"{STEM}{login.url_hash}-{part}"
        for part in _parts(login)
    }


def store(project: Project, login: GitLogin, edits: Edits) -> None:
    labels = {MAKER: project.prefix}
    with _storing:
        for name, value in zip(references(login).values(), _parts(login).values(), strict=True):
            try:
                old = secret_manager.read(project.api, project.id, name)
            except Disabled:
                old = None
            if old != value:
                write = partial(secret_manager.write, project.api, project.id, name, value, labels)
                edits.do(f"secret {name}", old and MASK, MASK, partial(project.settled, write))
