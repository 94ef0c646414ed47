"""``nodegrid.backup``: commit the settings of devices to a git repository on the master."""

from __future__ import annotations

import base64
import json
import logging
import zlib
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.backup import backup_file, snapshot
from saltext_estate.nodegrid.backup.git_repository import BackupRepository
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings.text import masking
from saltext_estate.nodegrid.transport import queries

log = logging.getLogger(__name__)

_MAX_BACKUP_BYTES = 2**26
_MAX_DIFFERENCES = 10  # in a device's row
_MAX_VALUE_LENGTH = 60
_INVALID_BACKUP = (
    "Its gateway sent an incomplete or invalid backup. Give master and gateway the same release."
)


@task("backups.fetch", read_only=True)
def fetch_backup(device: FleetDevice) -> dict[str, Any]:
    """Return the device's backup. It is compressed, because the master holds all of them until it commits."""
    with device.lock() as connection:
        facts = queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        pages = snapshot.mask_declared_secrets(snapshot.take_snapshot(connection), device.pillar)
    compressed = zlib.compress(backup_file.format_backup(facts, pages).encode())
    return {"packed": base64.b64encode(compressed).decode()}


def unpack_backup(reply: Reply) -> str:
    """Return the backup text in a reply of ``fetch_backup``. Raise if it is invalid or too big."""
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(base64.b64decode(reply.data["packed"]), _MAX_BACKUP_BYTES)
        if decompressor.eof:
            return data.decode()
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise EstateError(_INVALID_BACKUP) from error
    raise EstateError(_INVALID_BACKUP)


def parse_fetched_backup(text: str) -> backup_file.Backup:
    """Parse the text that ``unpack_backup`` returned. Only a gateway can have sent an invalid one."""
    try:
        return backup_file.parse_backup(text, "")
    except EstateError as error:
        raise EstateError(_INVALID_BACKUP) from error


def open_repository(fleet: Fleet) -> BackupRepository:
    """Return the repository at ``nodegrid:fleet:backups``, which need not exist yet."""
    default_folder = Path(fleet.opts["root_dir"], "var/lib/saltext-estate/nodegrid-backups")
    return BackupRepository(Path(fleet.settings.backups or default_folder).expanduser().absolute())


def _compare_backups(old_text: str | None, new_text: str, file_name: str) -> dict[str, Any]:
    """Return a device's row: its status, and for a changed backup the first differences."""
    if old_text == new_text:
        return {"status": "unchanged"}
    new_backup = parse_fetched_backup(new_text)
    if old_text is None:
        return {"status": "new"}
    try:
        old_backup = backup_file.parse_backup(old_text, file_name)
    except file_io.DamagedFileError as error:
        log_failure(error)
        return {"status": "changed", "comment": "replaces a damaged backup"}
    differences = _find_differences(old_backup, new_backup)
    lines = [f"{name}{values}" for name, values in list(differences.items())[:_MAX_DIFFERENCES]]
    if len(differences) > _MAX_DIFFERENCES:
        lines.append(f"and {len(differences) - _MAX_DIFFERENCES} more")
    return {"status": "changed", "comment": format_names(list(differences), 3), "differences": lines}


def _find_differences(old_backup: backup_file.Backup, new_backup: backup_file.Backup) -> dict[str, str]:
    """Return the name of each fact, page and field that differs, with the text that may follow the name."""
    differences = {
        name: _format_values(name, old_backup.facts.get(name), value)
        for name, value in new_backup.facts.items()
        if old_backup.facts.get(name) != value
    }
    for path in new_backup.pages | old_backup.pages:
        old_page = old_backup.pages.get(path)
        new_page = new_backup.pages.get(path)
        short_path = path.removeprefix("/settings/")
        if old_page is None or new_page is None:
            differences[f"{short_path} {'added' if old_page is None else 'removed'}"] = ""
            continue
        for field in new_page | old_page:
            if old_page.get(field) != new_page.get(field):
                values = _format_values(field, old_page.get(field), new_page.get(field))
                differences[f"{short_path} {field}"] = values
    return differences


def _format_values(field: str, old: str | None, new: str | None) -> str:
    """Return ``: OLD -> NEW``, or nothing if either is masked: the other may be that secret in the clear."""
    values = [masking.mask_text(masking.mask_value(field, value or "")) for value in (old, new)]
    if any(MASK in value for value in values):
        return ""
    shortened = [
        f"{value[:_MAX_VALUE_LENGTH]}..." if len(value) > _MAX_VALUE_LENGTH else value for value in values
    ]
    return ": " + " -> ".join(json.dumps(value, ensure_ascii=False) for value in shortened)


def _changed_devices(rows: dict[str, Reply]) -> list[str]:
    return [device_id for device_id, row in rows.items() if row.data.get("status") in ("new", "changed")]


def _commit_message(rows: dict[str, Reply], reason: str) -> str:
    device_ids = _changed_devices(rows)
    lines = [
        f"{device_id}: {rows[device_id].data.get('comment', 'first backup')}\n" for device_id in device_ids
    ]
    return f"{reason}: {format_names(device_ids, 3)}\n\n{''.join(lines)}"


def _commit_backups(
    repository: BackupRepository, replies: dict[str, Reply], reason: str, test: bool
) -> tuple[dict[str, Reply], str | None, str]:
    """Commit the fetched backups. Return a row for each reply, the newest commit, and a warning or ``""``."""
    file_names = {
        device_id: backup_file.file_name(device_id) for device_id, reply in replies.items() if not reply.error
    }
    rows = dict(replies)
    warning = ""
    with nullcontext() if test or not file_names else repository.lock_for_writing():
        head = repository.resolve_commit()
        old_texts = repository.read_files(head, list(file_names.values()))
        for (device_id, file_name), old_text in zip(file_names.items(), old_texts, strict=True):
            try:
                new_text = unpack_backup(replies[device_id])
                rows[device_id] = Reply(_compare_backups(old_text, new_text, file_name))
                log.debug("%s: %s compared with commit %s", file_name, rows[device_id].data["status"], head)
                if not test:
                    repository.write_file(file_name, new_text)
            except EstateError as error:
                log_failure(error)
                rows[device_id] = Reply({}, str(error))
        if not test:
            written_names = [name for device_id, name in file_names.items() if not rows[device_id].error]
            head, warning = repository.commit(head, written_names, _commit_message(rows, reason))
    return rows, head, warning


def save_backups(fleet: Fleet, device_ids: Iterable[str], reason: str) -> dict[str, Reply]:
    """
    Back up these devices in one commit, whose subject starts with ``reason``.

    Each reply has either the commit as its ``revision``, or an error. A repository error fails every device.
    """
    device_ids = list(device_ids)
    try:
        repository = open_repository(fleet)
        rows, head, _ = _commit_backups(
            repository, fleet.run_task(fetch_backup, device_ids), reason, test=False
        )
    except EstateError as error:
        log_failure(error)
        return {device_id: Reply({}, str(error)) for device_id in device_ids}
    return {
        device_id: row if row.error else Reply({**row.data, "revision": head})
        for device_id, row in rows.items()
    }


def back_up(fleet: Fleet, test: Any) -> Report:
    """Back up all targeted devices in one commit."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    repository = open_repository(fleet)
    rows, head, warning = _commit_backups(repository, fleet.run_task(fetch_backup), "Backup", dry_run)
    changed_count = len(_changed_devices(rows))
    read_count = sum(not row.error for row in rows.values())
    if not changed_count:
        outcome = "nothing to commit"
    elif dry_run:
        outcome = f"would commit {changed_count} to {repository.folder}"
    else:
        outcome = f"committed {changed_count} to {repository.folder} as {str(head)[:12]}"
    summary = f"{read_count} of {format_count(len(rows), 'device')} read; {outcome}"
    if warning:
        summary += f"; {warning}"
    return fleet.build_report(rows, summary, "changes" if dry_run and changed_count else "ok")
