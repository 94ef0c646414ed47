"""Puts a backup on a device: a dry run first, then exactly the changes that it showed."""

from __future__ import annotations

from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Outcome, Report, Status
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


def _target(connection: Connection, same_firmware: bool) -> RestoreTarget:
    proxy = connection.config
    held = open_transactions.read_confirmed(
        connection, lambda session: queries.read_settings(session, ["/settings"])
    )
    return RestoreTarget(
        held,
        connection.read_with_reconnect(snapshot.list_sections),
        same_firmware,
        proxy.username,
        ssh.resolve_addresses(proxy, connection.get_session().endpoint),
        ssh.resolve_addresses(proxy, proxy.desired_endpoint),
        ssh.effective_settings(proxy, proxy.desired_endpoint)["port"],
    )


def _token(*parts: Any) -> str:
    """It starts with a letter that keeps the command line from reading it as a number."""
    return "r" + hashing.sha256_of_json(parts)[:10]


@task("restoring.put_back")
def restore_device(unit: FleetDevice, text: str, confirm: str | None, test: bool) -> dict[str, Any]:
    saved, declared = backup_file.parse_backup(text, "the backup"), unit.load_declaration(Diagnostics())
    with unit.lock_for_change() as connection:
        about = connection.read_with_reconnect(queries.read_about)
        facts = queries.store_facts(connection, about)
        alike = all(facts.get(name) == saved.facts.get(name) for name in ("version", "model"))

        def look() -> tuple[RestorePlan, Convergence, Outcome]:
            work = RestorePlan(saved.pages, _target(connection, alike), declared.desired)
            dry = Convergence(connection, work.desired, declared.safety, Diagnostics())
            return work, dry, dry.run(test=True)

        work, dry, outcome = look()
        token = _token(unit.id, about.get("serial_number"), text, outcome["changes"])
        if outcome["changes"] and confirm is not None and confirm != token:
            raise InputError(
                "confirm is not for the changes that a restore would make now: the device, the backup or "
                "pillar differs from the dry run. Nothing was changed. Run it again without confirm."
            )
        if applies := bool(outcome["changes"]) and confirm is not None and not test:
            unit.report_progress("restoring")
            real = Convergence(connection, work.desired, declared.safety, Diagnostics())
            real.limit_to(dry)
            outcome = real.run(test=False)
            # Only now does the device show what a new item starts with.
            try:
                work.left += [f"{path}: still differs. Restore once more" for path in look()[2]["changes"]]
            except EstateError as err:
                work.left.append(f"the last comparison with the backup failed: {err}")
    return {
        "changes": outcome["changes"],
        "comment": outcome["comment"] if outcome["changes"] else "Nothing to change.",
        "confirm": token if outcome["changes"] and not applies else None,
        "missing_secrets": sorted(work.secrets.missing),
        "kept_secrets": sorted(work.secrets.kept),
        "left": work.left + outcome["warnings"],
    }


def _load(fleet: Fleet, revision: str, source: str) -> tuple[str, str]:
    store, name = backups.open_repository(fleet), backup_file.file_name(source)
    if not (commit := store.resolve_commit(revision)):
        advice = "See git log there." if store.resolve_commit() else "It holds no backup yet."
        raise InputError(f"revision: {store.folder} has no revision {revision}. {advice}")
    (text,) = store.read_files(commit, [name])
    if text is None:
        raise InputError(
            f"{store.folder} has no backup of {source} at {revision}. "
            "Choose another revision, or name the id that it was saved under with source."
        )
    backup_file.parse_backup(text, f"{name} at {revision}")
    return commit, text


def restore(fleet: Fleet, revision: Any, source: Any, confirm: Any, test: Any) -> Report:
    if len(fleet.device_ids) != 1:
        raise InputError(f"A restore is for one device at a time, and this names {len(fleet.device_ids)}.")
    (device,), dry = fleet.device_ids, validation.parse_argument("test", validation.parse_flag, test)
    origin = (
        device if source is None else validation.parse_argument("source", syntax.parse_text_argument, source)
    )
    token = None if confirm is None else validation.parse_argument("confirm", validation.parse_text, confirm)
    commit, text = _load(
        fleet, validation.parse_argument("revision", syntax.parse_text_argument, revision), origin
    )
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    replies = fleet.run_task(restore_device, text=text, confirm=token, test=dry)
    (row, error), what = replies[device], f"the backup of {origin} at {commit[:12]}"
    if error:
        return fleet.build_report(replies, f"could not restore {what}")
    status: Status = "ok"
    notes = [f"restored {what}" if row["changes"] else f"nothing to change for {what}"]
    if row["confirm"]:
        status, notes = "changes" if dry else "pending", [f"dry run of {what}"]
    if row["missing_secrets"]:
        notes.append(
            f"{format_count(len(row['missing_secrets']), 'secret')} missing, to be declared in pillar"
        )
    if row["left"]:
        notes.append(f"{format_count(len(row['left']), 'thing')} left as found")
    if row["confirm"]:
        notes.append(f"to apply it, run this again with confirm={row['confirm']}")
    return fleet.build_report(replies, "; ".join(notes), status)
