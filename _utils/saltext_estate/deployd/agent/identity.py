"""
Checks the host's OpenZiti identity, and manages the ACL that lets the agent read it.

Salt's ``acl.present`` is not used because it recomputes the mask, which gives other entries back the rights
that were masked off. Here the mask gains only what the agent needs. The file's mode is never set, since its
group bits are the mask.
"""

from __future__ import annotations

import json
import logging
import pwd
from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.deployd.config import AgentSettings
from saltext_estate.deployd.package import dpkg

log = logging.getLogger(__name__)


def find_user(agent: AgentSettings) -> pwd.struct_passwd | None:
    """Return the account that the agent runs as, or None if it does not exist."""
    try:
        return pwd.getpwnam(agent.user)
    except KeyError:
        return None


def require_user(agent: AgentSettings) -> pwd.struct_passwd:
    """Return the account that the agent runs as, or raise EstateError with why it does not exist."""
    user = find_user(agent)
    if user:
        return user
    if not dpkg.query_installed(agent.package).is_complete:
        raise EstateError(f"There is no user {agent.user}, because {agent.package} is not installed.")
    raise EstateError(f"There is no user {agent.user}. If the package makes none, set deployd:create_user.")


def enrolment_problem(agent: AgentSettings) -> str:
    """Return why the identity is not enrolled, or "". The file holds a private key, so it is never quoted."""
    path = agent.identity
    if path.is_symlink():
        return f"{path} is a link, which could lead anywhere. Name its target in deployd:identity_file."
    try:
        if json.loads(path.read_bytes()):
            return ""
    except FileNotFoundError:
        enrolment_token = path.with_suffix(".jwt")
        if enrolment_token.exists():
            return f"{enrolment_token} is not enrolled yet. Start ziti-edge-tunnel, which does that."
        return (
            f"{path} does not exist. Enrol the host with the OpenZiti tunneler, or set deployd:identity_file."
        )
    except OSError as error:
        log_failure(error)
        return f"{path} cannot be read: {error.strerror}."
    except ValueError as error:
        log_failure(error)
    return f"{path} is not an enrolled identity. Enrol the host again."


def is_readable(agent: AgentSettings) -> bool:
    """Return whether the agent can read the identity. Testing as its user also covers the parent folders."""
    user = find_user(agent)
    if user is None:
        return False
    as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
    return commands.run([*as_user, "test", "-r", agent.identity], check=False).status == 0


def required_rights(agent: AgentSettings) -> dict[Path, str]:
    """Return the rights that the agent needs on its identity and on that file's folder."""
    return {agent.identity.parent.resolve(): "r-x", agent.identity: "r--"}


def _read_acl(path: Path, uid: int) -> tuple[str | None, str]:
    """Return the rights in the user's entry, or None without one, and the rights in the mask."""
    lines = commands.run(["getfacl", "-pcnE", "--access", "--", path]).stdout.split()
    entries = dict(line.rsplit(":", 1) for line in lines)
    return entries.get(f"user:{uid}"), entries.get("mask:", entries["group:"])


def _apply_mask(rights: str, mask: str) -> str:
    return "".join(right if right == allowed else "-" for right, allowed in zip(rights, mask, strict=True))


def _set_acl(path: Path, *options: str) -> None:
    commands.run(["setfacl", "-P", "-n", *options, "--", path])


def read_entry(path: Path, uid: int) -> str | None:
    """Return the rights in a user's ACL entry, or None if there is no entry or no way to read it."""
    if not (path.exists() and commands.find_program("getfacl")):
        return None
    return _read_acl(path, uid)[0]


def set_entry(path: Path, uid: int, rights: str | None) -> None:
    """Give a user's ACL entry these rights, or remove it if they are None. The mask stays."""
    if rights is None:
        _set_acl(path, "-x", f"u:{uid}")
    else:
        _set_acl(path, "-m", f"u:{uid}:{rights}")


def _describe_entry(
    agent: AgentSettings, recorder: Recorder, path: Path, old: str | None, new: str
) -> Change:
    action = Action.UPDATE if old else Action.CREATE
    attributes = {str(path): describe_change(old, new)}
    return recorder.describe(action, "acl", str(path), attributes, desired={"entry": [agent.user, new]})


def allow_reading(agent: AgentSettings, recorder: Recorder) -> str:
    """Give the agent's user ACL entries on the identity and its folder, and check that they work."""
    if recorder.dry_run and not (find_user(agent) and commands.find_program("getfacl")):
        # In a real run, earlier states would have created the user and installed getfacl.
        for path, rights in required_rights(agent).items():
            recorder.apply(_describe_entry(agent, recorder, path, None, rights))
        return f"Would let {agent.user} read the identity."
    uid = require_user(agent).pw_uid
    for path, rights in required_rights(agent).items():
        entry, mask = _read_acl(path, uid)
        effective_rights = entry and _apply_mask(entry, mask)
        log.debug("ACL of %s for uid %d: has %s, needs %s", path, uid, effective_rights, rights)
        if effective_rights != rights:
            wider_mask = "".join(map(max, mask, rights))  # "-" sorts before any letter
            change = _describe_entry(agent, recorder, path, effective_rights, rights)
            recorder.apply(change, partial(_set_acl, path, "-m", f"u:{uid}:{rights},m::{wider_mask}"))
    if not (recorder.dry_run and recorder.changes) and not is_readable(agent):
        raise EstateError(
            f"{agent.user} cannot read {agent.identity} despite its ACL. Let it enter every parent folder."
        )
    if not recorder.changes:
        return "The agent can read it."
    return f"{'Would let' if recorder.dry_run else 'Let'} {agent.user} read the identity."


def revoke_reading(agent: AgentSettings, recorder: Recorder) -> str:
    """Remove the ACL entries of the agent's user from the identity and its folder."""
    user = find_user(agent)
    for path in required_rights(agent):
        entry = read_entry(path, user.pw_uid) if user else None
        if user and entry:
            remove = partial(set_entry, path, user.pw_uid, None)
            attributes = {str(path): describe_change(entry, None)}
            recorder.delete("acl", str(path), attributes, remove, identity=[user.pw_uid, entry])
    verb = "would have" if recorder.dry_run and recorder.changes else "has"
    return f"{agent.user} {verb} no entry in the ACL."
