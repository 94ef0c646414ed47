"""The commands that need neither sources nor Terraform: ``reject``, ``unlock``, ``pull`` and the backend."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.backend.agent_state import State

from .account import Account
from .backend import mirror, pending_plans
from .engine import reports


def backend(account: Account, dry: bool) -> dict[str, Any]:
    """A config that is wrong, or a mistyped prefix that has none, makes no bucket."""
    edits, prefix = Edits(dry, warnings=account.warnings), account.definition.prefix
    account.cloud.ensure_storage(edits)
    if account.is_in_cloud:
        account.cloud.pipelines.ensure_shared_resources(edits)
    return reports.build_report({}, edits.changes, dry, f"The bucket of {prefix} is {account.cloud.bucket}.")


def reject(account: Account, name: str, who: Mapping[str, str | None], dry: bool) -> dict[str, Any]:
    cloud, edits = account.cloud, Edits(dry)
    if pending_plans.find(cloud, name).phase(cloud) in ("applying", "applied"):
        raise InputError(f"{name} has been approved in the cloud's console. Use infralib.run to record that.")
    if not dry:
        with account.locked("reject"):
            pending_plans.record(cloud, pending_plans.find(cloud, name), "rejected", who)
            pending_plans.drop(cloud, lambda one: one.id == name)
    edits.do(f"plan {name}", "pending", "rejected")
    return reports.build_report({}, edits.changes, dry, f"{name} {'would be' if dry else 'is'} rejected")


def unlock(account: Account, step: str, dry: bool) -> dict[str, Any]:
    """Under our own lock, so that no run of ours can be the holder."""
    edits = Edits(dry)
    if step not in State(account.cloud, dry=True).names:
        account.definition.chosen([step])
    with nullcontext() if dry else account.locked("unlock"):
        account.cloud.unlock_state(f"{account.prefix}-{step}", edits)
    was = "locked" if edits.changes else "not locked"
    return reports.build_report({}, edits.changes, dry, f"the state of {step} was {was}")


def pull(account: Account, folder: str, force: Any, dry: bool) -> dict[str, Any]:
    if not str(folder).startswith("/"):
        raise InputError("folder: need an absolute path on the minion.")
    edits = Edits(dry)
    mirror.pull(
        account.cloud, Path(folder), validation.parse_argument("force", validation.parse_flag, force), edits
    )
    return reports.build_report(
        {}, edits.changes, dry, f"{format_count(len(edits.changes), 'file')} for {folder}"
    )
