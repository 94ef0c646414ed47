"""Manage the user and group ``www``. Their id is fixed, since both controllers mount folders they own."""

from __future__ import annotations

import grp
import pwd
from functools import partial

from saltext_estate.core.host import commands
from saltext_estate.core.plan.changes import Action, Diff, describe_change
from saltext_estate.core.plan.recorder import Recorder

from . import facts, folders

NAME = "www"
ID = 1877  # of both the user and the group

_SHELL = "/sbin/nologin"


def _describe_current_user() -> str | None:
    try:
        user = pwd.getpwnam(NAME)
    except KeyError:
        return None
    is_admin = NAME in grp.getgrnam(facts.ADMIN_GROUP).gr_mem
    return _describe_user(user.pw_uid, user.pw_gid, user.pw_shell, is_admin)


def _describe_user(uid: int, gid: int, shell: str, is_admin: bool) -> str:
    description = f"{uid}:{gid} {shell}"
    return f"{description} in {facts.ADMIN_GROUP}" if is_admin else description


def _current_gid() -> int | None:
    try:
        return grp.getgrnam(NAME).gr_gid
    except KeyError:
        return None


def _run(recorder: Recorder, kind: str, diff: Diff, argv: list[str]) -> None:
    action = Action.CREATE if diff["old"] is None else Action.UPDATE
    change = recorder.describe(action, kind, NAME, {f"{kind} {NAME}": diff})
    recorder.apply(change, partial(commands.run, argv))


def converge(recorder: Recorder) -> None:
    """Create or correct the group and the user, which must be in the administrators' group."""
    gid = _current_gid()
    if gid != ID:
        argv = ["groupadd" if gid is None else "groupmod", "--gid", str(ID), NAME]
        _run(recorder, "group", describe_change(gid, ID), argv)
    old = _describe_current_user()
    new = _describe_user(ID, ID, _SHELL, True)
    if old != new:
        argv = ["usermod", "--append"] if old else ["useradd", "--no-create-home"]
        argv += ["--uid", str(ID), "--gid", NAME, "--groups", facts.ADMIN_GROUP, "--shell", _SHELL, NAME]
        _run(recorder, "user", describe_change(old, new), argv)
        if old:
            recorder.defer(f"A new id for {NAME} leaves its folders with the former one.", folders.KIND)
