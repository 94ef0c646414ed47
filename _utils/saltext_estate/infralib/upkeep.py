"""The commands that need neither sources nor Terraform: ``reject``, ``unlock``, ``pull`` and the backend."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..core import config
from ..core.edits import Edits
from ..core.errors import InputError
from ..core.findings import count
from . import mirror, pending, report
from .account import Account
from .state import State


def backend(account: Account, dry: bool) -> dict[str, Any]:
    """A config that is wrong, or a mistyped prefix that has none, makes no bucket."""
    edits, prefix = Edits(dry, warnings=account.warnings), account.definition.prefix
    account.cloud.converge(edits)
    if account.is_in_cloud:
        account.cloud.pipelines.converge(edits)
    return report.summed({}, edits.changes, dry, f"The bucket of {prefix} is {account.cloud.bucket}.")


def reject(account: Account, name: str, who: Mapping[str, str | None], dry: bool) -> dict[str, Any]:
    cloud, edits = account.cloud, Edits(dry)
    if pending.find(cloud, name).phase(cloud) in ("applying", "applied"):
        raise InputError(f"{name} has been approved in the cloud's console. Use infralib.run to record that.")
    if not dry:
        with account.locked("reject"):
            pending.record(cloud, pending.find(cloud, name), "rejected", who)
            pending.drop(cloud, lambda one: one.id == name)
    edits.do(f"plan {name}", "pending", "rejected")
    return report.summed({}, edits.changes, dry, f"{name} {'would be' if dry else 'is'} rejected")


def unlock(account: Account, step: str, dry: bool) -> dict[str, Any]:
    """Under our own lock, so that no run of ours can be the holder."""
    edits = Edits(dry)
    if step not in State(account.cloud, dry=True).names:
        account.definition.chosen([step])
    with nullcontext() if dry else account.locked("unlock"):
        account.cloud.unlock_state(f"{account.prefix}-{step}", edits)
    was = "locked" if edits.changes else "not locked"
    return report.summed({}, edits.changes, dry, f"the state of {step} was {was}")


def pull(account: Account, folder: str, force: Any, dry: bool) -> dict[str, Any]:
    if not str(folder).startswith("/"):
        raise InputError("folder: need an absolute path on the minion.")
    edits = Edits(dry)
    mirror.pull(account.cloud, Path(folder), config.argument("force", config.flag, force), edits)
    return report.summed({}, edits.changes, dry, f"{count(len(edits.changes), 'file')} for {folder}")
