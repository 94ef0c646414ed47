"""
Reads and undoes each kind of thing, other than a file, that pillar can add to a host.

Each is found again from its entry in the record, since pillar no longer names it by then.
"""

from __future__ import annotations

import grp
import pwd
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.recorder import Write
from saltext_estate.deployd.agent import bootstrap_grant, identity
from saltext_estate.deployd.changes import PACKAGE
from saltext_estate.deployd.config import AgentSettings
from saltext_estate.deployd.package import dpkg

ACL = "acl"
GRANT = "grant"
GROUP = "group"
SERVICE = "service"
USER = "user"

Details = Mapping[str, Any]


class Resource(NamedTuple):
    """A thing that exists on the host."""

    delete: Write
    identity: Any = None  # what tells it from a later one of the same name
    values: Mapping[str, Any] = {}  # the fields that pillar overwrites if the thing was there already
    restore: Callable[..., object] = lambda: None  # takes such fields by name


def acl_name(path: Path, user: str) -> str:
    """Return the name of a user's entry in the ACL of ``path``, which is the same however that is spelled."""
    return f"{path.resolve()}:{user}"


def _find_acl(agent: AgentSettings, name: str, details: Details) -> Resource | None:
    path = Path(details["path"])
    uid = details["uid"]
    rights = identity.read_entry(path, uid)
    if rights is None:
        return None
    set_entry = partial(identity.set_entry, path, uid)
    return Resource(partial(set_entry, None), uid, {"rights": rights}, set_entry)


def _find_grant(agent: AgentSettings, name: str, details: Details) -> Resource | None:
    path = Path(name)
    grant = path.read_text(errors="replace") if path.is_file() else None
    if grant is None or not bootstrap_grant.was_delivered(agent, grant):
        return None
    return Resource(path.unlink, grant)


def _find_group(agent: AgentSettings, name: str, details: Details) -> Resource | None:
    try:
        gid = grp.getgrnam(name).gr_gid
    except KeyError:
        return None
    if details.get("id", gid) != gid:
        return None
    return Resource(partial(commands.run, ["groupdel", "--", name]), gid)


def _find_user(agent: AgentSettings, name: str, details: Details) -> Resource | None:
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        return None
    if details.get("id", user.pw_uid) != user.pw_uid:
        return None

    def delete() -> None:
        # Otherwise userdel would also delete a group of the same name, which may have to stay.
        commands.run(["usermod", "--gid", "nogroup", "--", name])
        commands.run(["userdel", "--", name])

    def restore(shell: str) -> None:
        commands.run(["usermod", "--shell", shell, "--", name])

    return Resource(delete, user.pw_uid, {"shell": user.pw_shell}, restore)


def _find_package(agent: AgentSettings, name: str, details: Details) -> Resource | None:
    version = dpkg.query_installed(name).version
    if version is None:
        return None
    return Resource(partial(dpkg.remove, agent.model_copy(update={"package": name})), version)


def _find_service(agent: AgentSettings, name: str, details: Details) -> Resource | None:
    unit = systemd.unit_properties(name)[0]
    is_enabled = unit["UnitFileState"] == "enabled"
    if not is_enabled and unit["ActiveState"] in ("inactive", "failed"):
        return None
    verb = ["disable", "--now"] if is_enabled else ["stop"]
    return Resource(partial(systemd.systemctl, *verb, "--", name))


_FINDERS = {
    ACL: _find_acl,
    GRANT: _find_grant,
    GROUP: _find_group,
    PACKAGE: _find_package,
    SERVICE: _find_service,
    USER: _find_user,
}


def find(agent: AgentSettings, kind: str, name: str, details: Details) -> Resource | None:
    """Return a thing, or None if it is gone or ``details`` are another's. A service that is off is gone."""
    return _FINDERS[kind](agent, name, details)
