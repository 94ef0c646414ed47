"""Git logins in Secret Manager. The agent names them by the URL alone, so prefixes may share one."""

from __future__ import annotations

import threading
from functools import partial

from ....core.edits import Edits
from ....core.secrets import MASK
from ..pipelines import Login
from . import secrets
from .api import Disabled
from .project import Project

STEM = "entigo-infralib-source-"
MAKER = "infralib-prefix"  # a label, by which one is found after the last job has stopped using it
_storing = threading.Lock()


def _parts(login: Login) -> dict[str, str]:
    return {"source": login.url, "username": login.username, "password": login.password}


def references(login: Login) -> dict[str, str]:
    """The secret of each variable."""
    return {f"GIT_AUTH_{part.upper()}_{login.key}": f"{STEM}{login.key}-{part}" for part in _parts(login)}


def store(project: Project, login: Login, edits: Edits) -> None:
    labels = {MAKER: project.prefix}
    with _storing:
        for name, value in zip(references(login).values(), _parts(login).values(), strict=True):
            try:
                old = secrets.read(project.api, project.id, name)
            except Disabled:
                old = None
            if old != value:
                write = partial(secrets.write, project.api, project.id, name, value, labels)
                edits.do(f"secret {name}", old and MASK, MASK, partial(project.settled, write))
