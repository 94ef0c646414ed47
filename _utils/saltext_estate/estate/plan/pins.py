"""
Keyed digests of the pillar and files that a saved plan's own scopes depend on.

An apply refuses the plan if one of them has changed. An edit to anything else does not void it.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import salt.fileclient
import salt.utils.data
import salt.utils.url

import saltext_estate
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.fingerprints import keyed_digest, load_or_create_key
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.estate.pillar_snapshot import PillarSnapshot

from .plan_file import PLAN_AGAIN
from .saved_plan import PlannedScope, SavedPlan

log = logging.getLogger(__name__)

Pins = dict[str, str]  # by a label such as "pillar proxy of con-1" or "salt://motd"

_DIGEST_LENGTH = 32


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_strings(item)
    elif isinstance(value, str):
        yield value


def _stage_settings(snapshot: PillarSnapshot, planned: PlannedScope) -> Iterator[tuple[str, Any]]:
    """Yield the label and value of a stage's declaration, and of its runner's settings."""
    declared = snapshot.estate_config.stages.get(planned.stage)
    yield f"the stage {planned.stage}", declared and declared.model_dump(exclude={"hosts"})
    settings_key = find_provider(planned.system).settings_key
    if settings_key:
        pillar_id = (declared and declared.pillar_id) or snapshot.opts["id"]
        settings = None
        with suppress(ValueError):
            settings = validation.lookup_path(snapshot.runner_pillar(pillar_id), settings_key)
        yield f"pillar {settings_key} of {pillar_id}", settings


def _digest_files(opts: Mapping[str, Any], urls: Collection[str], key: bytes) -> Pins:
    """Return a digest of the files at or below each ``salt://`` address, in its own environment."""
    if not urls:
        return {}
    client = salt.fileclient.FSClient({**opts, "file_client": "local", "fileserver_list_cache_time": 0})
    list_files = cache(client.file_list)
    pins = {}
    for url in sorted(urls):
        path, url_saltenv = salt.utils.url.parse(url)
        path = path.strip("/")
        saltenv = url_saltenv or opts.get("saltenv") or "base"
        hashes = {
            name: salt.utils.data.decode(client.hash_file(SALT_PREFIX + name, saltenv) or {}).get("hsum")
            for name in list_files(saltenv)
            if name in (path, f"{path}.sls") or name.startswith(f"{path}/")
        }
        label = SALT_PREFIX + path + ("" if saltenv == "base" else f" in {saltenv}")
        pins[label] = keyed_digest(key, hashes)[:_DIGEST_LENGTH]
    return pins


def compute(snapshot: PillarSnapshot, scopes: Iterable[PlannedScope], new_minions: Collection[str]) -> Pins:
    """Return the pins of these scopes. The pillar of a new minion is rendered without its grains."""
    scopes_by_row: dict[tuple[str, str], list[PlannedScope]] = {}
    for planned in scopes:
        scopes_by_row.setdefault((planned.system, planned.host), []).append(planned)
    values: dict[str, Any] = {}
    urls = set()
    for (system, host), row_scopes in scopes_by_row.items():
        provider = find_provider(system)
        pillar = snapshot.devices.get_pillar(host) if host in new_minions else snapshot.pillars.get(host, {})
        pinned_pillar = provider.pillar_of(pillar, [planned.scope for planned in row_scopes])
        for text in list(_iter_strings(pinned_pillar)):
            if text.startswith(SALT_PREFIX):
                urls.add(text)
            elif secrets.is_sdb_address(text):  # its profile decides where the secret comes from
                profile = text.removeprefix(secrets.SDB_PREFIX).partition("/")[0]
                pinned_pillar.setdefault(profile, pillar.get(profile))
        urls.update(provider.unnamed_files(pinned_pillar))
        if provider.applied_sls():
            urls.add(SALT_PREFIX + provider.applied_sls().replace(".", "/"))
        values |= {f"pillar {name} of {host}": value for name, value in pinned_pillar.items()}
        if f"the stage {row_scopes[0].stage}" not in values:
            values.update(_stage_settings(snapshot, row_scopes[0]))
    key = load_or_create_key(snapshot.opts["cachedir"])
    # As text, since the order of a mapping's keys can matter.
    pins = {
        label: keyed_digest(key, [label, repr(validation.to_plain_data(value))])[:_DIGEST_LENGTH]
        for label, value in values.items()
    }
    return pins | _digest_files(snapshot.opts, urls, key)


def require_current(plan: SavedPlan, snapshot: PillarSnapshot, stage_names: Collection[str]) -> None:
    """Raise InputError if anything has changed that the plan's scopes in these stages depend on."""
    if plan.pack_version != saltext_estate.__version__:
        raise InputError(f"{plan.path} was saved by another release of saltext-estate. {PLAN_AGAIN}")
    scopes = [planned for planned in plan.scopes if planned.stage in stage_names]
    current = compute(snapshot, scopes, plan.new_minions)
    changed = [label for label, digest in current.items() if plan.pins.get(label) != digest]
    log.debug("Compared %d pins with %s; changed: %s", len(current), plan.path, changed)
    if changed and plan.pillarenv:
        raise InputError(
            f"{plan.path} is a plan of the branch {plan.pillarenv}, which differs from what is live in "
            f"{format_names(changed)}. Nothing was changed. Merge the branch first. If it is merged, "
            "something else has changed too: save a new plan with estate.plan save=FILE."
        )
    if changed:
        raise InputError(
            f"Since {plan.path} was made, there was a change to {format_names(changed)}. {PLAN_AGAIN}"
        )
