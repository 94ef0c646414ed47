"""``nodegrid.restore``: show what restoring a backup would change, and then make exactly those changes."""

from __future__ import annotations

import logging
import secrets
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError, log_failure
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.plan import context
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.context import Allowed, PlanContext
from saltext_estate.core.plan.result import Result
from saltext_estate.nodegrid.backup import backup_file, snapshot
from saltext_estate.nodegrid.backup.restore_plan import RestorePlan, RestoreTarget
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.settings.text import syntax
from saltext_estate.nodegrid.transport import queries, ssh
from saltext_estate.nodegrid.transport.connection import Connection

from . import backups

log = logging.getLogger(__name__)


def _read_target(connection: Connection, same_firmware: bool) -> RestoreTarget:
    """Read the device's current settings, and work out how the runner reaches it."""
    proxy_config = connection.config
    current_settings = open_transactions.read_confirmed(
        connection, lambda session: queries.read_settings(session, ["/settings"])
    )
    return RestoreTarget(
        settings=current_settings,
        sections=connection.read_with_reconnect(snapshot.list_sections),
        same_firmware=same_firmware,
        username=proxy_config.username,
        addresses=ssh.resolve_addresses(proxy_config, connection.get_session().endpoint),
        desired_addresses=ssh.resolve_addresses(proxy_config, proxy_config.desired_endpoint),
        desired_port=ssh.effective_settings(proxy_config, proxy_config.desired_endpoint)["port"],
    )


def _confirmation_token(*parts: Any) -> str:
    """Return a short digest. It starts with a letter, so that Salt's command line never reads a number."""
    return "r" + hashing.sha256_of_json(parts)[:10]


def _repeat_for_real(convergence: Convergence, preview: Result, key: bytes) -> Result:
    """Make no more than the changes of ``preview``, whose fingerprints were made with ``key``."""
    fingerprints = frozenset(value for change in preview.changes for value in change.fingerprints.values())
    try:
        with context.activate(PlanContext(key, Allowed(fingerprints))):
            return convergence.run(test=False)
    except PlanExceededError as error:
        paths = format_names(
            [
                f"{change.address.name} {name}".strip()
                for change in error.unplanned
                for name in change.attributes
            ]
        )
        message = f"{paths} changed since the dry run. Start with a new one."
        raise EstateError(message, changes=error.changes) from error


@task("restoring.put_back")
def restore_device(device: FleetDevice, text: str, confirm: str | None, test: bool) -> dict[str, Any]:
    """Compare the device with the backup ``text``, and restore it if ``confirm`` is that dry run's token."""
    backup = backup_file.parse_backup(text, "the backup")
    declaration = device.load_declaration(Diagnostics())
    key = secrets.token_bytes(32)  # the fingerprints never leave this call
    with device.lock_for_change() as connection:
        about_page = connection.read_with_reconnect(queries.read_about)
        facts = queries.store_facts(connection, about_page)
        same_firmware = all(facts.get(name) == backup.facts.get(name) for name in ("version", "model"))

        def compare_with_backup() -> tuple[RestorePlan, Result]:
            plan = RestorePlan(backup.pages, _read_target(connection, same_firmware), declaration.desired)
            dry_run = Convergence(
                connection, plan.desired, declaration.safety, Diagnostics(), bind_old_values=True
            )
            with context.activate(PlanContext(key)):
                return plan, dry_run.run(test=True)

        plan, result = compare_with_backup()
        shown_changes = to_salt_changes(result.changes)
        token = _confirmation_token(device.id, about_page.get("serial_number"), text, shown_changes)
        if result.changes and confirm is not None and confirm != token:
            raise InputError(
                "confirm does not match the changes that a restore would make now: the device, the backup or "
                "pillar differs from the dry run. Nothing was changed. Run it again without confirm."
            )
        should_apply = bool(result.changes) and confirm is not None and not test
        log.debug(
            "%s: %d paths differ from the backup, %d items skipped; same firmware: %s, applying: %s",
            device.id,
            len(result.changes),
            len(plan.not_restored),
            same_firmware,
            should_apply,
        )
        if should_apply:
            device.report_progress("restoring")
            real_run = Convergence(
                connection, plan.desired, declaration.safety, Diagnostics(), bind_old_values=True
            )
            result = _repeat_for_real(real_run, result, key)
            # Compare again, because the device shows a new item's default values only once the item exists.
            try:
                _, final_result = compare_with_backup()
                plan.not_restored += [
                    f"{path}: still differs. Restore once more"
                    for path in to_salt_changes(final_result.changes)
                ]
            except EstateError as error:
                log_failure(error)
                plan.not_restored.append(f"the last comparison with the backup failed: {error}")
    return {
        "changes": to_salt_changes(result.changes),
        "comment": result.comment if result.changes else "Nothing to change.",
        "confirm": token if result.changes and not should_apply else None,
        "missing_secrets": sorted(plan.secrets.missing),
        "kept_secrets": sorted(plan.secrets.kept_from_device),
        "left": plan.not_restored + result.warnings,
    }


def _load_backup(fleet: Fleet, revision: str, source_id: str) -> tuple[str, str]:
    """Return the commit that ``revision`` names, and the text of this id's backup there."""
    repository = backups.open_repository(fleet)
    file_name = backup_file.file_name(source_id)
    commit = repository.resolve_commit(revision)
    if not commit:
        advice = "See git log there." if repository.resolve_commit() else "It holds no backup yet."
        raise InputError(f"revision: {repository.folder} has no revision {revision}. {advice}")
    (text,) = repository.read_files(commit, [file_name])
    if text is None:
        raise InputError(
            f"{repository.folder} has no backup of {source_id} at {revision}. "
            "Choose another revision, or name the id that it was saved under with source."
        )
    backup_file.parse_backup(text, f"{file_name} at {revision}")  # refuse a damaged file before any login
    return commit, text


def restore(fleet: Fleet, revision: Any, source: Any, confirm: Any, test: Any) -> Report:
    """Restore one device. Without ``confirm`` this is a dry run, whose summary gives the token."""
    if len(fleet.device_ids) != 1:
        raise InputError(f"A restore is for one device at a time, and this names {len(fleet.device_ids)}.")
    (device_id,) = fleet.device_ids
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    source_id = device_id
    if source is not None:
        source_id = validation.parse_argument("source", syntax.parse_text_argument, source)
    token = None if confirm is None else validation.parse_argument("confirm", validation.parse_text, confirm)
    revision = validation.parse_argument("revision", syntax.parse_text_argument, revision)
    commit, text = _load_backup(fleet, revision, source_id)
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    replies = fleet.run_task(restore_device, text=text, confirm=token, test=dry_run)
    row, error = replies[device_id]
    backup_label = f"the backup of {source_id} at {commit[:12]}"
    if error:
        return fleet.build_report(replies, f"could not restore {backup_label}")
    status: Status = "ok"
    if row["confirm"]:
        status = "changes" if dry_run else "pending"
    return fleet.build_report(replies, _summarize(row, backup_label), status)


def _summarize(row: dict[str, Any], backup_label: str) -> str:
    if row["confirm"]:
        parts = [f"dry run of {backup_label}"]
    elif row["changes"]:
        parts = [f"restored {backup_label}"]
    else:
        parts = [f"nothing to change for {backup_label}"]
    if row["missing_secrets"]:
        parts.append(
            f"{format_count(len(row['missing_secrets']), 'secret')} missing, to be declared in pillar"
        )
    if row["left"]:
        parts.append(f"{format_count(len(row['left']), 'item')} not restored")
    if row["confirm"]:
        parts.append(f"to apply it, run this again with confirm={row['confirm']}")
    return "; ".join(parts)
