"""Writes and reads a saved plan, and checks that the pillar and files behind it have not changed."""

from __future__ import annotations

import hmac
import json
import logging
import secrets
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import salt.fileclient
import salt.utils.data

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.estate.pillar_snapshot import PillarSnapshot

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1  # of the plan, and of plan-key.json
_MAX_PLAN_BYTES = 64 * 2**20

# The digest under this label depends only on the key, so it shows whether a plan was made with the same key.
_KEY_LABEL = "the master's plan key"
_PLAN_AGAIN = "Nothing was changed. Save a new plan with estate.plan save=FILE."

InputDigests = dict[str, str]  # by a label such as "pillar proxy of con-1" or "salt://motd"


class SavedPlan(NamedTuple):
    """What ``estate.apply`` needs from a saved plan."""

    path: Path
    stages: list[str]  # empty for all
    input_digests: InputDigests


def load_or_create_key(cachedir: str) -> bytes:
    """
    Return the master's key for the digests of pillar.

    Plans are passed around, and an unkeyed digest would let their readers test guesses at passwords.
    """
    path = Path(cachedir, "estate", "plan-key.json")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock"), timeout=60):
        key = file_io.read_cache(path, _FORMAT_VERSION).get("key")
        if not key:
            log.debug("Creating a new plan key in %s", path)
            key = secrets.token_hex(32)
            file_io.write_document(path, _FORMAT_VERSION, {"key": key})
    return bytes.fromhex(key)


def _find_salt_paths(value: Any, pillar_key: object = None) -> Iterator[str]:
    """Yield the path of each ``salt://`` address in a pillar value."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _find_salt_paths(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _find_salt_paths(item)
    elif isinstance(value, str) and value.startswith(SALT_PREFIX):
        path = value.removeprefix(SALT_PREFIX).partition("?")[0].strip("/")
        yield path
        if pillar_key == "config":  # Infralib's config file has its inputs and certificates beside it
            yield from (str(Path(path).with_name(folder)) for folder in ("config", "ca-certificates"))


def _digest_served_files(opts: Mapping[str, Any], paths: set[str]) -> InputDigests:
    """Return the digest of each file on the file server at or below ``paths``, in every environment."""
    if not paths:
        return {}
    client = salt.fileclient.FSClient({**opts, "file_client": "local"})
    folders = tuple(f"{path}/" for path in paths)
    digests = {}
    for saltenv in client.envs():
        for name in client.file_list(saltenv):
            if name not in paths and not name.startswith(folders):
                continue
            label = SALT_PREFIX + name + (f" in {saltenv}" if saltenv != "base" else "")
            file_hash = client.hash_file(SALT_PREFIX + name, saltenv) or {}
            digests[label] = str(salt.utils.data.decode(file_hash).get("hsum"))  # gitfs may return bytes
    return digests


def digest_inputs(snapshot: PillarSnapshot) -> InputDigests:
    """
    Return a digest of everything that a plan is made from.

    That is each top-level pillar key of every managed host, of the master and of each stage's ``pillar_id``,
    and the ``salt://`` files that they name.
    """
    key = load_or_create_key(snapshot.opts["cachedir"])

    def keyed_digest(value: Any) -> str:
        return hmac.new(key, json.dumps(value, default=str).encode(), "sha256").hexdigest()[:32]

    managed_hosts = {host for hosts in snapshot.hosts_by_system.values() for host in hosts}
    settings_ids = {stage.pillar_id for stage in snapshot.estate_config.stages.values() if stage.pillar_id}
    settings_ids.add(snapshot.opts["id"])
    pillars = [(host, snapshot.pillars[host]) for host in sorted(managed_hosts)]
    pillars += [(pillar_id, snapshot.runner_pillar(pillar_id)) for pillar_id in sorted(settings_ids)]
    digests = {_KEY_LABEL: keyed_digest(None)}
    for pillar_id, pillar in pillars:
        for name, value in pillar.items():
            label = f"pillar {name} of {pillar_id}"
            # An id can come twice, as a host and as a pillar_id. Its second digest then covers the first.
            digests[label] = keyed_digest([digests.get(label), value])
    salt_paths = {path for _, pillar in pillars for path in _find_salt_paths(pillar)}
    return digests | _digest_served_files(snapshot.opts, salt_paths)


def write(path: Path, input_digests: InputDigests, stages: list[str], report: Report, user: str) -> None:
    """Save a plan's report, with the digests of what it was made from."""
    document = {
        "made": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
        "by": user,
        "stages": stages,
        "summary": report.summary,
        "results": json.loads(json.dumps(report.results, default=str)),
        "basis": input_digests,
    }
    file_io.write_document(path, _FORMAT_VERSION, document)


def read(path: Path) -> SavedPlan:
    """Return the saved plan at ``path``. Raise InputError if the file is not one."""
    try:
        document = json.loads(file_io.read_text(path, str(path), _MAX_PLAN_BYTES))
        if document["version"] > _FORMAT_VERSION:
            raise InputError(f"{path} was saved by a later saltext-estate. {_PLAN_AGAIN}")
        return SavedPlan(path, list(document["stages"]), dict(document["basis"]))
    except OSError as error:
        raise InputError(f"plan: {path} cannot be read: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"plan: {path} is not what estate.plan writes with save=.") from error


def _is_saved_plan(path: Path) -> bool:
    try:
        read(path)
    except InputError:
        return False
    return True


FILE_KIND = output_files.FileKind("a plan that estate.plan saved", _is_saved_plan)


def require_current(plan: SavedPlan, snapshot: PillarSnapshot) -> None:
    """Raise InputError if the plan is from another master, or if its pillar or files have changed."""
    saved = plan.input_digests
    current = digest_inputs(snapshot)
    if saved.get(_KEY_LABEL) != current[_KEY_LABEL]:
        raise InputError(
            f"{plan.path} is from another master, or this one's cache was cleared. {_PLAN_AGAIN}"
        )
    changed = [label for label in {**current, **saved} if current.get(label) != saved.get(label)]
    log.debug("Compared %d digests with %s; changed: %s", len(current), plan.path, changed)
    if changed:
        raise InputError(
            f"Since {plan.path} was made, there was a change to {format_names(changed)}. {_PLAN_AGAIN}"
        )
