"""The user ``www``. Its id is fixed, since both controllers mount the folders that it owns."""

from __future__ import annotations

import grp
import pwd
from functools import partial

from saltext_estate.core.host import commands
from saltext_estate.core.plan.edits import Edits

from . import facts

NAME, ID = "www", 1877

_SHELL = "/sbin/nologin"


def _user() -> str | None:
    try:
        found = pwd.getpwnam(NAME)
    except KeyError:
        return None
    return _described(
        found.pw_uid, found.pw_gid, found.pw_shell, NAME in grp.getgrnam(facts.ADMIN_GROUP).gr_mem
    )


def _described(user: int, group: int, shell: str, member: bool) -> str:
    own = f"{user}:{group} {shell}"
    return f"{own} in {facts.ADMIN_GROUP}" if member else own


def _group() -> int | None:
    try:
        return grp.getgrnam(NAME).gr_gid
    except KeyError:
        return None


def converge(edits: Edits) -> None:
    if (group := _group()) != ID:
        argv = ["groupadd" if group is None else "groupmod", "--gid", str(ID), NAME]
        edits.do(f"group {NAME}", group, ID, partial(commands.run, argv))
    if (user := _user()) != (goal := _described(ID, ID, _SHELL, True)):
        argv = ["usermod", "--append"] if user else ["useradd", "--no-create-home"]
        argv += ["--uid", str(ID), "--gid", NAME, "--groups", facts.ADMIN_GROUP, "--shell", _SHELL, NAME]
        edits.do(f"user {NAME}", user, goal, partial(commands.run, argv))
