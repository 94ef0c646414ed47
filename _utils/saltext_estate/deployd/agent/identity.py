"""
The host's OpenZiti identity, and the ACL that lets the agent read it.

Salt's ``acl.present`` recomputes the mask, which gives other entries back rights that were masked off.
Here the mask gains only what the agent needs. The file's mode is never set, since that is the mask.
"""

from __future__ import annotations

import json
import pwd
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.output.results import Outcome, build_outcome, describe_change
from saltext_estate.deployd.config import Agent
from saltext_estate.deployd.package import dpkg


def account(agent: Agent) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(agent.user)
    except KeyError:
        return None


def need_account(agent: Agent) -> pwd.struct_passwd:
    if found := account(agent):
        return found
    if not dpkg.installed(agent.package).whole:
        raise EstateError(f"There is no user {agent.user}, because {agent.package} is not installed.")
    raise EstateError(f"There is no user {agent.user}. If the package makes none, set deployd:create_user.")


def why_not_enrolled(agent: Agent) -> str:
    """The file holds a private key, so nothing of it is quoted."""
    file = agent.identity
    if file.is_symlink():
        return f"{file} is a link, which could lead anywhere. Name its target in deployd:identity_file."
    try:
        if json.loads(file.read_bytes()):
            return ""
    except FileNotFoundError:
        if file.with_suffix(".jwt").exists():
            return f"{file.with_suffix('.jwt')} is not enrolled yet. Start ziti-edge-tunnel, which does that."
        return (
            f"{file} does not exist. Enrol the host with the OpenZiti tunneler, or set deployd:identity_file."
        )
    except OSError as err:
        return f"{file} cannot be read: {err.strerror}."
    except ValueError:
        pass
    return f"{file} is not an enrolled identity. Enrol the host again."


def is_readable(agent: Agent) -> bool:
    """Asks the kernel as that user, which also covers every parent folder."""
    user = account(agent)
    if user is None:
        return False
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
    return commands.run([*become, "test", "-r", agent.identity], check=False).status == 0


def _needs(agent: Agent) -> dict[Path, str]:
    return {agent.identity.parent.resolve(): "r-x", agent.identity: "r--"}


def _entry_and_mask(path: Path, uid: int) -> tuple[str | None, str]:
    lines = commands.run(["getfacl", "-pcnE", "--access", "--", path]).stdout.split()
    entries = dict(line.rsplit(":", 1) for line in lines)
    return entries.get(f"user:{uid}"), entries.get("mask:", entries["group:"])


def _within(entry: str, mask: str) -> str:
    return "".join(right if right == allowed else "-" for right, allowed in zip(entry, mask, strict=True))


def allow(agent: Agent, test: bool) -> Outcome:
    if test and not (
        account(agent) and commands.find_program("getfacl")
    ):  # an earlier state would see to these
        changes = {str(path): describe_change(None, rights) for path, rights in _needs(agent).items()}
        return build_outcome(f"Would let {agent.user} read the identity.", changes)
    uid, changes = need_account(agent).pw_uid, {}
    for path, rights in _needs(agent).items():
        entry, mask = _entry_and_mask(path, uid)
        if (effective := entry and _within(entry, mask)) != rights:
            changes[str(path)] = describe_change(effective, rights)
            wider = "".join(map(max, mask, rights))  # "-" sorts before any letter
            if not test:
                commands.run(["setfacl", "-P", "-n", "-m", f"u:{uid}:{rights},m::{wider}", "--", path])
    if not (test and changes) and not is_readable(agent):
        raise EstateError(
            f"{agent.user} cannot read {agent.identity} despite its ACL. Let it enter every parent folder.",
            changes=changes,
        )
    verb = "Would let" if test else "Let"
    return build_outcome(
        f"{verb} {agent.user} read the identity." if changes else "The agent can read it.", changes
    )


def revoke(agent: Agent, test: bool) -> Outcome:
    user, changes = account(agent), {}
    for path in _needs(agent):
        if (
            user
            and path.exists()
            and commands.find_program("getfacl")
            and (entry := _entry_and_mask(path, user.pw_uid)[0])
        ):
            changes[str(path)] = describe_change(entry, None)
            if not test:
                commands.run(["setfacl", "-P", "-n", "-x", f"u:{user.pw_uid}", "--", path])
    return build_outcome(
        f"{agent.user} {'would have' if test and changes else 'has'} no entry in the ACL.", changes
    )
