"""Reads pillar ``infralib``: one account, or several under ``accounts`` that share the keys beside it."""

from __future__ import annotations

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered
from saltext_estate.infralib.config import checks, loading
from saltext_estate.infralib.config.schema import Config
from saltext_estate.infralib.config.settings import AccountPillar, Settings

KEY = "infralib"

_KEY_ALIASES = {"github_token": "git_token"}  # the agent's name for that option


def list_accounts(pillar: Pillar) -> list[str | None]:
    """Return the names under ``accounts``, or ``[None]`` for a pillar that describes a single account."""
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}.")
    data = validation.to_plain_data(pillar[KEY])
    if not isinstance(data, dict):
        raise InputError(f"pillar {KEY}: need a mapping of keys to values. Check the indentation.")
    if "accounts" not in data:
        return [None]
    if not isinstance(data["accounts"], dict) or not data["accounts"]:
        raise InputError(f"pillar {KEY}:accounts: need a mapping from names to settings.")
    return list(map(str, data["accounts"]))


def select_account(pillar: Pillar, name: str | None) -> str | None:
    """Return the account that ``name`` selects. It may be None if there is only one."""
    account_names = list_accounts(pillar)
    if name is None and len(account_names) == 1:
        return account_names[0]
    if name not in account_names:
        choices = ", ".join(filter(None, account_names))
        raise InputError(
            f"account: need one of {choices}." if choices else f"account: pillar has no {KEY}:accounts."
        )
    return name


def load_account(
    pillar: Pillar, name: str | None, diagnostics: Diagnostics, resolve_sdb: secrets.Resolver
) -> AccountPillar | None:
    """Split an account's pillar into settings and an inline config. Return None if the settings are bad."""
    name = select_account(pillar, name)
    path = KEY if name is None else f"{KEY}:accounts:{name}"
    shared_data = validation.to_plain_data(pillar[KEY])
    accounts = {str(key): value for key, value in shared_data.pop("accounts", {}).items()}
    account_data = accounts.get(name or "") or {}
    if not isinstance(account_data, dict):
        diagnostics.error(f"pillar {path}", "need a mapping of keys to values. Check the indentation.")
        return None
    options = {}
    inline_config = {}
    for written_key, value in {**shared_data, **account_data}.items():
        key = _KEY_ALIASES.get(written_key, written_key)
        if key in Settings.model_fields:
            options[key] = value
        elif key in Config.model_fields:
            inline_config[key] = value
        else:  # not just a warning: with a mistyped role_arn, the run would go to another account
            hint = did_you_mean(str(key), [*Settings.model_fields, *Config.model_fields])
            diagnostics.error(f"pillar {path}:{key}", f"unknown key.{hint}")
    settings = validation.load(Settings, options, path, diagnostics, resolve_sdb)
    if not settings:
        return None
    if settings.config and inline_config:
        diagnostics.error(
            f"pillar {path}:{next(iter(inline_config))}", "config names a file, so this key belongs there."
        )
    if not (settings.config or settings.prefix):
        diagnostics.error(f"pillar {path}", "need a prefix, or a config that has one.")
    sdb_variables = {
        variable for variable, value in options.get("env", {}).items() if secrets.is_sdb_address(value)
    }
    return AccountPillar(path, settings, inline_config, sdb_variables)


def check(pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: secrets.Resolver) -> None:
    """Check every account's pillar. A config file is left to ``infralib.validate``, which can fetch it."""
    try:
        for name in list_accounts(pillar):
            account = load_account(pillar, name, diagnostics, resolve_sdb)
            if account and account.inline_config:
                where = f"pillar {account.path}:"
                config = loading.load_config(
                    account.inline_config, account.settings.prefix, where, diagnostics, resolve_sdb
                )
                if config:
                    checks.check_config(config, {}, where, diagnostics)
    except InputError as error:
        log_failure(error)
        diagnostics.errors.append(str(error))
