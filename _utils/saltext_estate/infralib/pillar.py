"""Reads pillar ``infralib``: one account, or several under ``accounts`` that share the keys beside it."""

from __future__ import annotations

from typing import Any, NamedTuple

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered
from saltext_estate.infralib.config.schema import Config
from saltext_estate.infralib.config.settings import Settings

from .config import checks, loading

KEY = "infralib"

_RENAMED = {"github_token": "git_token"}


class Entry(NamedTuple):
    """One account's pillar."""

    key: str  # its place
    settings: Settings
    inline: dict[str, Any]  # the keys of the agent's config, but for the prefix
    sdb_variables: set[str]  # the names in ``env`` whose values come from sdb


def applies(pillar: Pillar) -> bool:
    return KEY in pillar


def list_accounts(pillar: Pillar) -> list[str | None]:
    """Of the accounts. The only one has none."""
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}.")
    given = validation.to_plain_data(pillar[KEY])
    if not isinstance(given, dict):
        raise InputError(f"pillar {KEY}: need a mapping of keys to values. Check the indentation.")
    if "accounts" not in given:
        return [None]
    if not isinstance(given["accounts"], dict) or not given["accounts"]:
        raise InputError(f"pillar {KEY}:accounts: need a mapping from names to settings.")
    return list(map(str, given["accounts"]))


def read(pillar: Pillar, name: str | None, findings: Diagnostics, resolve: secrets.Resolver) -> Entry | None:
    known = list_accounts(pillar)
    name = known[0] if name is None and len(known) == 1 else name
    if name not in known:
        listed = ", ".join(filter(None, known))
        raise InputError(
            f"account: need one of {listed}." if listed else f"account: pillar has no {KEY}:accounts."
        )
    given, key = validation.to_plain_data(pillar[KEY]), KEY if name is None else f"{KEY}:accounts:{name}"
    own = {str(one): value for one, value in given.pop("accounts", {}).items()}.get(name or "") or {}
    if not isinstance(own, dict):
        findings.error(f"pillar {key}", "need a mapping of keys to values. Check the indentation.")
        return None
    options, inline = {}, {}
    for word, value in {**given, **own}.items():
        if (word := _RENAMED.get(word, word)) in Settings.model_fields:
            options[word] = value
        elif word in Config.model_fields:
            inline[word] = value
        else:  # a mistyped role_arn would mean another account
            hint = did_you_mean(str(word), [*Settings.model_fields, *Config.model_fields])
            findings.error(f"pillar {key}:{word}", f"unknown key.{hint}")
    if not (settings := validation.load(Settings, options, key, findings, resolve)):
        return None
    if settings.config and inline:
        findings.error(
            f"pillar {key}:{next(iter(inline))}", "config names a file, so this key belongs there."
        )
    if not (settings.config or settings.prefix):
        findings.error(f"pillar {key}", "need a prefix, or a config that has one.")
    sdb_variables = {name for name, value in options.get("env", {}).items() if secrets.is_sdb_address(value)}
    return Entry(key, settings, inline, sdb_variables)


def check(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> None:
    """A config in a file is for ``infralib.validate``, which can fetch it."""
    try:
        for name in list_accounts(pillar):
            entry = read(pillar, name, findings, resolve)
            if entry and entry.inline:
                where = f"pillar {entry.key}:"
                if found := loading.read(entry.inline, entry.settings.prefix, where, findings, resolve):
                    checks.check(found, {}, where, findings)
    except InputError as err:
        findings.errors.append(str(err))


def get_formula_settings(pillar: Pillar) -> dict[str, Any]:
    """An account with a bad pillar has no ``schedule``, and its first state will say what is wrong."""
    found: list[dict[str, Any]] = []
    try:
        for name in list_accounts(pillar):
            found.append({"name": name})
            if entry := read(pillar, name, Diagnostics(), None):
                schedule = entry.settings.update_schedule
                found[-1]["schedule"] = schedule.model_dump(exclude_defaults=True) if schedule else {}
    except InputError:
        found = [{"name": None}]
    return {"accounts": found}
