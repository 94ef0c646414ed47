"""Delivers a one-time grant exactly once."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path

from saltext_estate.core import hashing, redaction
from saltext_estate.core.config import secrets
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Outcome, build_outcome, describe_change
from saltext_estate.deployd.agent_files.config_secrets import Document
from saltext_estate.deployd.config import Agent
from saltext_estate.deployd.record import Record

from . import identity

_JWT_OR_VAULT_TOKEN = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]*|\b(?:hv[sb]|s)\.[\w-]{24,}")
_CANNOT_CHECK_IN = (
    "The host has neither a token nor a grant, so its ticks will fail. "
    "Put a new grant in deployd:bootstrap_grant, or run salt-run deployd.rollout."
)


def _draft(agent: Agent, digest: str) -> Path:
    return Path(agent.grant_file).with_name(f".grant-{digest[:16]}")


def age(agent: Agent) -> float | None:
    """Seconds since the grant that lies there was delivered."""
    with suppress(FileNotFoundError):
        return time.time() - Path(agent.grant_file).stat().st_mtime
    return None


def is_new(agent: Agent, grant: str) -> bool:
    seen = Record(agent).get("grants")
    if seen is None:  # a token from before this pack was bought with the grant that pillar still has
        return not agent.has_token
    return hashing.sha256_hex(grant) not in seen or _draft(agent, hashing.sha256_hex(grant)).exists()


def is_needed(agent: Agent, from_pillar: str) -> bool:
    waiting = age(agent)
    usable = waiting is not None and waiting < agent.grant_lifetime / 2
    return not (agent.has_token or usable or (from_pillar and is_new(agent, from_pillar)))


def deliver(agent: Agent, grant: str, test: bool) -> Outcome:
    """A draft is written, then recorded, then renamed, so a kill neither loses a grant nor repeats it."""
    record, new = Record(agent), bool(grant) and is_new(agent, grant)
    changes = (
        {agent.grant_file: describe_change(None if age(agent) is None else secrets.MASK, secrets.MASK)}
        if new
        else {}
    )
    if not test:
        seen = record.get("grants") or []
        if new:
            user = identity.need_account(agent)
            file_io.write_atomic(
                _draft(agent, hashing.sha256_hex(grant)), grant.encode(), owner=(user.pw_uid, user.pw_gid)
            )
        record.put(grants=list(dict.fromkeys([*seen, hashing.sha256_hex(grant)])) if grant else seen)
        if new:
            _draft(agent, hashing.sha256_hex(grant)).replace(agent.grant_file)
    if new:
        return build_outcome("Would deliver the grant." if test else "Delivered the grant.", changes)
    warnings = [] if agent.has_token or age(agent) is not None else [_CANNOT_CHECK_IN]
    if grant:
        comment = "This grant counts as spent. To enrol the host again, give it a new one."
    else:
        comment = "The host keeps its token." if agent.has_token else "There is no grant to deliver."
    return build_outcome(comment, None, *warnings)


def scrub(agent: Agent, text: str) -> str:
    """The agent's own output may quote its token, or a grant of which only the digest is left."""
    held = []
    for name in (agent.token_file, agent.grant_file):
        with suppress(OSError):
            held.append(Path(name).read_text(errors="replace").strip())
    seen = set(Record(agent).get("grants") or ())
    words = {word for pattern in (r"\S+", r"[^\s\"'=:,;()<>]+") for word in re.findall(pattern, text)}
    held += [word for word in words if hashing.sha256_hex(word) in seen]
    return _JWT_OR_VAULT_TOKEN.sub(
        secrets.MASK, _config_redactor(agent).mask_text(redaction.scrub(text, held))
    )


def _config_redactor(agent: Agent) -> redaction.Redactor:
    """Return a redactor that knows the secrets in the agent's configuration."""
    try:
        text = Path(agent.config_file).read_text(errors="replace")
    except OSError:
        return redaction.Redactor()
    return redaction.Redactor(Document(text).secrets(Record(agent).sdb_keys()))
