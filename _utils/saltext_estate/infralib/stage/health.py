"""Checks a minion's accounts for ``estate.status``."""

from __future__ import annotations

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.minion import Minion


def check_accounts(minion: Minion, health: Health) -> None:
    """Add each account's waiting plans. The modules' versions are left out, since they would need git."""
    for account in minion.call("infralib.accounts")["accounts"]:
        try:
            pending_plans = minion.call("infralib.pending", account=account)["pending"]
        except EstateError as error:
            log_failure(error)
            health.problems.append(f"{account}: {error}" if account else str(error))
            continue
        for plan_id, plan in pending_plans.items():
            reason = f"step {plan['step']}: {plan['summary']}"
            health.plans.append({"id": plan_id, "account": account, "reason": reason})
