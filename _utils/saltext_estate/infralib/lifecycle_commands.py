"""The cloud's own resources for a prefix: ``bootstrap``, ``service_account`` and ``delete``."""

from __future__ import annotations

import json
import re
from contextlib import nullcontext, suppress
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import Edits

from .account import Account
from .backend import mirror, pending_plans
from .clouds import Cloud
from .engine import reports


def bootstrap(account: Account, dry: bool) -> dict[str, Any]:
    definition, cloud, settings = account.definition, account.cloud, account.settings
    edits = Edits(dry, warnings=account.warnings)
    cloud.ensure_storage(edits)
    with nullcontext() if dry else account.locked("bootstrap"):
        if settings.agent_jobs or account.is_in_cloud:
            cloud.pipelines.ensure_shared_resources(edits)
        mirror.upload(cloud, definition, edits)
    if settings.agent_jobs:
        cloud.pipelines.ensure_agent_jobs(definition.config.agent_version or "latest", edits)
    elif schedule := cloud.pipelines.find_agent_schedule():
        edits.warnings.append(f"The schedule {schedule} starts the agent, which takes no lock. Turn it off.")
    place = "in the cloud" if account.is_in_cloud else "on this minion"
    return reports.build_report({}, edits.changes, dry, f"the steps of {account.prefix} will run {place}")


def service_account(account: Account, dry: bool) -> dict[str, Any]:
    edits = Edits(dry, warnings=account.warnings)
    place = account.cloud.pipelines.ensure_service_account(edits)
    return reports.build_report({}, edits.changes, dry, f"its key is in {place}")


def _holding(cloud: Cloud, prefix: str) -> list[str]:
    """The steps, configured or not, whose state has resources. One that cannot be read counts."""
    found = []
    for key in cloud.list_objects(f"{prefix}-"):
        if re.search(r"\.tfstate$", key) and (stored := cloud.get(key)):
            is_empty = False
            with suppress(ValueError, LookupError, TypeError):
                is_empty = all(one["mode"] == "data" for one in json.loads(stored.data)["resources"])
            if not is_empty:
                found.append(key.partition("/")[0].removeprefix(f"{prefix}-"))
    return found


def delete(
    account: Account, confirm: str | None, bucket: bool, identity: bool, force: bool, dry: bool
) -> dict[str, Any]:
    account.confirm(confirm, dry, "delete the pipelines and roles")
    cloud, edits = account.cloud, Edits(dry, warnings=account.warnings)
    has_bucket = bool(cloud.list_objects(""))
    with account.locked("delete") if has_bucket and not dry else nullcontext():
        busy = [
            one.step
            for one in pending_plans.listed(cloud).values()
            if one.phase(cloud) in ("approved", "applying")
        ]
        if busy and not force:
            raise InputError(
                f"{format_names(busy)} is being applied. Use infralib.run to see that to its end."
            )
        if (holding := _holding(cloud, account.prefix)) and not force:
            raise InputError(
                f"The state of {format_names(holding)} still holds resources. Use infralib.destroy first, "
                "or pass force=True to leave them unmanaged."
            )
        errors = cloud.pipelines.remove_resources(identity, edits)
    if bucket and errors:
        errors.append(f"The bucket {cloud.bucket} was kept, because of the errors above.")
    elif bucket:
        errors = cloud.pipelines.remove_bucket(edits)
    note = f"{format_count(len(edits.changes), 'resource')} {'would be deleted' if dry else 'deleted'}"
    answer = reports.build_report({}, edits.changes, dry, "\n".join([note, *errors]))
    return answer | {"result": False, "status": "failed"} if errors else answer
