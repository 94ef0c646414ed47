"""Gives the minion's scheduler each account's updates: by pillar ``update_schedule``, or by the config."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import FileSources
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror
from saltext_estate.infralib.config import cron, loading
from saltext_estate.infralib.config.settings import AccountPillar
from saltext_estate.infralib.pillar import list_accounts, load_account
from saltext_estate.infralib.templating import goyaml


def _read_update_cron(account: Account, account_pillar: AccountPillar) -> str | None:
    """Return the config's ``update_cron``, without loading the files beside it."""
    path = account_pillar.settings.config
    if path:
        text = FileSources(account.functions, account.saltenv).read_text(path)
        return loading.get_update_cron(goyaml.parse(text, path))
    if account_pillar.inline_config:
        return loading.get_update_cron(account_pillar.inline_config)
    return mirror.read_update_cron(account.cloud)


def _build_job(account: Account, account_pillar: AccountPillar) -> dict[str, Any]:
    """Return the arguments of ``schedule.present``, or none if the account is not to be updated from here."""
    settings = account_pillar.settings
    if settings.update_schedule:
        job = {"function": "infralib.update", "job_kwargs": {"account": account.name}}
        return job | settings.update_schedule.model_dump(exclude_defaults=True)
    # The agent's own jobs make a schedule for themselves.
    expression = None if settings.agent_jobs else _read_update_cron(account, account_pillar)
    if not expression:
        return {}
    validation.parse_argument("update_cron", cron.check, expression)
    utc_offset = datetime.now().astimezone().utcoffset() or timedelta()
    return {
        "function": "infralib.update_if_due",
        "job_kwargs": {"account": account.name, "cron": expression},
        "cron": cron.to_hourly(expression, utc_offset),
    }


def is_unscheduled(account: Account) -> bool:
    """Return whether the account certainly declares no scheduled update, and this minion has none for it."""
    try:
        if _build_job(account, account.account_pillar):
            return False
    except EstateError as error:  # the formula reports it
        account.log_masked_failure(error)
        return False
    job_name = layout.schedule_name(account.name)
    return job_name not in account.functions["schedule.list"](show_all=True, return_yaml=False)


def get_formula_settings(pillar: Pillar, open_account: Callable[[str | None], Account]) -> dict[str, Any]:
    """
    Return each account's ``name`` and update ``schedule``, for the SLS files.

    Nothing may break rendering. With bad pillar an account has no ``schedule``, and its first state says why.
    If its config cannot be read, it has an ``error`` instead.
    """
    try:
        accounts: list[dict[str, Any]] = [{"name": name} for name in list_accounts(pillar)]
    except InputError as error:
        log_failure(error)
        return {"accounts": [{"name": None}]}
    for entry in accounts:
        account = open_account(entry["name"])
        try:
            account_pillar = load_account(pillar, account.name, Diagnostics(), None)
            if account_pillar:
                entry["schedule"] = _build_job(account, account_pillar)
        except EstateError as error:
            account.log_masked_failure(error)
            entry["error"] = account.redactor.mask_known_secrets(f"update_cron cannot be read. {error}")
    return {"accounts": accounts}


def is_due(expression: Any) -> bool:
    """Return whether a cron expression, in UTC, names the present time."""
    return cron.is_due(
        validation.parse_argument("cron", cron.check, str(expression)), datetime.now(timezone.utc)
    )
