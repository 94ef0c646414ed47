"""Delivers a one-time grant exactly once, and keeps grants and tokens out of the agent's output."""

from __future__ import annotations

import logging
import re
import time
from contextlib import suppress
from pathlib import Path

from saltext_estate.core import hashing, redaction
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.redaction import MASK
from saltext_estate.deployd import changes
from saltext_estate.deployd.agent_files.config_secrets import ConfigDocument
from saltext_estate.deployd.config import AgentSettings
from saltext_estate.deployd.record import HostRecord

from . import identity

log = logging.getLogger(__name__)

_JWT_OR_VAULT_TOKEN = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]*|\b(?:hv[sb]|s)\.[\w-]{24,}")
_NO_CREDENTIALS_WARNING = (
    "The host has neither a token nor a grant, so its ticks will fail. "
    "Put a new grant in deployd:bootstrap_grant, or run salt-run deployd.rollout."
)


def _staging_path(agent: AgentSettings, digest: str) -> Path:
    """Return where the grant with this digest is written before it is renamed to ``grant_file``."""
    return Path(agent.grant_file).with_name(f".grant-{digest[:16]}")


def age_in_seconds(agent: AgentSettings) -> float | None:
    """Return how long ago the grant in ``grant_file`` was delivered, or None if there is none."""
    with suppress(FileNotFoundError):
        return time.time() - Path(agent.grant_file).stat().st_mtime
    return None


def is_new(agent: AgentSettings, grant: str) -> bool:
    """Return whether ``grant`` has yet to be delivered to this host."""
    recorded_digests = HostRecord(agent).get("grants")
    if recorded_digests is None:
        # A token from before the formula's first run came from the grant that is still in pillar.
        return not agent.has_token
    digest = hashing.sha256_hex(grant)
    return digest not in recorded_digests or _staging_path(agent, digest).exists()


def was_delivered(agent: AgentSettings, grant: str) -> bool:
    """Return whether ``grant`` is one that the formula has given to this host."""
    return hashing.sha256_hex(grant) in HostRecord(agent).get("grants", ())


def needs_minting(agent: AgentSettings, pillar_grant: str) -> bool:
    """Return whether the host has no token, no fresh grant on disk and no new grant in pillar."""
    age = age_in_seconds(agent)
    has_fresh_grant = age is not None and age < agent.grant_lifetime / 2
    return not (agent.has_token or has_fresh_grant or (pillar_grant and is_new(agent, pillar_grant)))


def deliver(agent: AgentSettings, recorder: Recorder, grant: str, is_minted: bool = False) -> str:
    """Put ``grant`` where the agent looks for it, unless it is empty or has been delivered before."""
    should_deliver = bool(grant) and is_new(agent, grant)
    log.debug("Grant for %s: present=%s, new=%s", agent.grant_file, bool(grant), should_deliver)
    if should_deliver:
        old_value = None if age_in_seconds(agent) is None else MASK
        attributes = {agent.grant_file: describe_change(old_value, MASK)}
        change = changes.describe_grant(recorder, agent, changes.MINTED if is_minted else grant, attributes)
        recorder.apply(change, lambda: _write_grant(agent, grant))
        return "Would deliver the grant." if recorder.dry_run else "Delivered the grant."
    recorder.apply_all([], lambda: _record_grant(agent, grant))
    if not agent.has_token and age_in_seconds(agent) is None:
        recorder.warnings.append(_NO_CREDENTIALS_WARNING)
    if grant:
        return "This grant counts as spent. To enrol the host again, give it a new one."
    return "The host keeps its token." if agent.has_token else "There is no grant to deliver."


def _write_grant(agent: AgentSettings, grant: str) -> None:
    """Stage the grant, record it, then rename it. In this order, a kill neither loses nor repeats it."""
    user = identity.require_user(agent)
    staging_path = _staging_path(agent, hashing.sha256_hex(grant))
    file_io.write_atomic(staging_path, grant.encode(), owner=(user.pw_uid, user.pw_gid))
    _record_grant(agent, grant)
    staging_path.replace(agent.grant_file)


def _record_grant(agent: AgentSettings, grant: str) -> None:
    """Add the grant's digest to the record. Without a grant, only make sure that the list exists."""
    record = HostRecord(agent)
    digests = record.get("grants") or []
    if grant:
        digests = list(dict.fromkeys([*digests, hashing.sha256_hex(grant)]))
    record.put(grants=digests)


def mask_agent_output(agent: AgentSettings, text: str) -> str:
    """
    Return the agent's output with its token, its grants and the secrets of its configuration masked.

    Only the digest of a spent grant is left, so each word of the output is hashed and looked up.
    """
    secret_values = []
    for path in (agent.token_file, agent.grant_file):
        with suppress(OSError):
            secret_values.append(Path(path).read_text(errors="replace").strip())
    grant_digests = set(HostRecord(agent).get("grants") or ())
    words = {word for pattern in (r"\S+", r"[^\s\"'=:,;()<>]+") for word in re.findall(pattern, text)}
    secret_values += [word for word in words if hashing.sha256_hex(word) in grant_digests]
    masked_text = _config_redactor(agent).mask_text(redaction.scrub(text, secret_values))
    return _JWT_OR_VAULT_TOKEN.sub(MASK, masked_text)


def _config_redactor(agent: AgentSettings) -> redaction.Redactor:
    """Return a redactor that knows the secrets in the agent's configuration."""
    try:
        text = Path(agent.config_file).read_text(errors="replace")
    except OSError:
        return redaction.Redactor()
    return redaction.Redactor(ConfigDocument(text).secret_values(HostRecord(agent).sdb_keys()))
