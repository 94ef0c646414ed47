"""A saved plan, and whether what it was made from is still the same."""

from __future__ import annotations

import hmac
import json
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

VERSION = 1
LARGEST = 64 * 2**20  # bytes

_KEY = "the master's plan key"
_AGAIN = "Nothing was changed. Save a new plan with estate.plan save=FILE."

Basis = dict[str, str]  # a digest, by what it is of


class Saved(NamedTuple):
    path: Path
    stages: list[str]  # empty for all
    basis: Basis


def _key(cachedir: str) -> bytes:
    """Plans get passed around, and a plain digest would let their readers guess at passwords."""
    file = Path(cachedir, "estate", "plan-key.json")
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(file.with_suffix(".lock"), timeout=60):
        if not (key := file_io.read_cache(file, VERSION).get("key")):
            file_io.write_document(file, VERSION, {"key": (key := secrets.token_hex(32))})
    return bytes.fromhex(key)


def _sources(value: Any, key: object = None) -> Iterator[str]:
    """The paths on the file server that pillar names."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _sources(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _sources(inner)
    elif isinstance(value, str) and value.startswith(SALT_PREFIX):
        path = value.removeprefix(SALT_PREFIX).partition("?")[0].strip("/")
        yield path
        if key == "config":  # Infralib's, whose inputs and certificates lie beside it
            yield from (str(Path(path).with_name(folder)) for folder in ("config", "ca-certificates"))


def _served(opts: Mapping[str, Any], paths: set[str]) -> dict[str, str]:
    """The digests of those files, and of all below those folders, in every environment."""
    if not paths:
        return {}
    client, found = salt.fileclient.FSClient({**opts, "file_client": "local"}), {}
    folders = tuple(f"{path}/" for path in paths)
    for env in client.envs():
        for name in (one for one in client.file_list(env) if one in paths or one.startswith(folders)):
            label = SALT_PREFIX + name + (f" in {env}" if env != "base" else "")
            hashed = client.hash_file(SALT_PREFIX + name, env) or {}  # gitfs gives a cached one as bytes
            found[label] = str(salt.utils.data.decode(hashed).get("hsum"))
    return found


def basis(census: PillarSnapshot) -> Basis:
    """Each top-level key of the pillar of the master and of every managed host, and the files they name."""
    key, master = _key(census.opts["cachedir"]), census.opts["id"]

    def digest(value: Any) -> str:
        return hmac.new(key, json.dumps(value, default=str).encode(), "sha256").hexdigest()[:32]

    managed = {host for hosts in census.hosts_by_system.values() for host in hosts}
    named = {stage.pillar_id for stage in census.settings.stages.values() if stage.pillar_id}
    every = [(host, census.pillars[host]) for host in sorted(managed)]
    every += [(one, census.of_runner(one)) for one in sorted({master, *named})]
    found = {_KEY: digest(None)}
    for one, pillar in every:
        for name, value in pillar.items():
            label = f"pillar {name} of {one}"
            found[label] = digest([found.get(label), value])
    return found | _served(census.opts, {path for _, pillar in every for path in _sources(pillar)})


def write(path: Path, made_from: Basis, stages: list[str], report: Report, user: str) -> None:
    content = {
        "made": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
        "by": user,
        "stages": stages,
        "summary": report.summary,
        "results": json.loads(json.dumps(report.results, default=str)),
        "basis": made_from,
    }
    file_io.write_document(path, VERSION, content)


def read(path: Path) -> Saved:
    try:
        content = json.loads(file_io.read_text(path, str(path), LARGEST))
        if content["version"] > VERSION:
            raise InputError(f"{path} was saved by a later saltext-estate. {_AGAIN}")
        return Saved(path, list(content["stages"]), dict(content["basis"]))
    except OSError as err:
        raise InputError(f"plan: {path} cannot be read: {err.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"plan: {path} is not what estate.plan writes with save=.") from None


def _is_plan(path: Path) -> bool:
    try:
        read(path)
    except InputError:
        return False
    return True


KIND = output_files.FileKind("a plan that estate.plan saved", _is_plan)


def check(plan: Saved, census: PillarSnapshot) -> None:
    now = basis(census)
    if plan.basis.get(_KEY) != now[_KEY]:
        raise InputError(f"{plan.path} is from another master, or this one's cache was cleared. {_AGAIN}")
    if changed := [what for what in {**now, **plan.basis} if now.get(what) != plan.basis.get(what)]:
        raise InputError(
            f"Since {plan.path} was made, there was a change to {format_names(changed)}. {_AGAIN}"
        )
