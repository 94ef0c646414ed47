"""Commits a fleet's settings to a git repository on the master."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.backup import backup_file, snapshot
from saltext_estate.nodegrid.backup.git_repository import BackupRepository
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.transport import queries

_MOST_BYTES = 2**26  # of one backup
_GARBLED = "What its gateway sent is not a whole backup. Give master and gateway the same release."


@task("backups.fetch")
def fetch_backup(unit: FleetDevice) -> dict[str, Any]:
    """Compressed, because the master holds the whole fleet's until it commits."""
    with unit.lock() as connection:
        facts = queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        pages = snapshot.mask_declared_secrets(snapshot.take_snapshot(connection), unit.pillar)
    return {
        "packed": base64.b64encode(zlib.compress(backup_file.format_backup(facts, pages).encode())).decode()
    }


def unpack_backup(reply: Reply) -> str:
    """The text in a reply of ``fetch``."""
    stream = zlib.decompressobj()
    with suppress(KeyError, TypeError, ValueError, zlib.error):
        data = stream.decompress(base64.b64decode(reply.data["packed"]), _MOST_BYTES)
        if stream.eof:
            return data.decode()
    raise EstateError(_GARBLED)


def parse_fetched_backup(text: str) -> backup_file.Backup:
    try:
        return backup_file.parse_backup(text, "")
    except EstateError:
        raise EstateError(_GARBLED) from None


def open_repository(fleet: Fleet) -> BackupRepository:
    default = Path(fleet.opts["root_dir"], "var/lib/saltext-estate/nodegrid-backups")
    return BackupRepository(Path(fleet.settings.backups or default).expanduser().absolute())


def _difference(old: str | None, new: str, name: str) -> dict[str, str]:
    if old == new:
        return {"status": "unchanged"}
    after = parse_fetched_backup(new)
    if old is None:
        return {"status": "new"}
    try:
        before = backup_file.parse_backup(old, name)
    except file_io.DamagedFileError:
        return {"status": "changed", "comment": "replaces a damaged backup"}
    found = [fact for fact, value in after.facts.items() if before.facts.get(fact) != value]
    for path in after.pages | before.pages:
        was, now, short = before.pages.get(path), after.pages.get(path), path.removeprefix("/settings/")
        if was is None or now is None:
            found.append(f"{short} {'added' if was is None else 'removed'}")
        else:
            found += [f"{short} {field}" for field in now | was if was.get(field) != now.get(field)]
    return {"status": "changed", "comment": format_names(found, 3)}


def _having(replies: dict[str, Reply], *statuses: str) -> list[str]:
    return [device for device, reply in replies.items() if reply.data.get("status") in statuses]


def _message(replies: dict[str, Reply], reason: str) -> str:
    changed = _having(replies, "new", "changed")
    lines = [f"{device}: {replies[device].data.get('comment', 'first backup')}\n" for device in changed]
    return f"{reason}: {format_names(changed, 3)}\n\n{''.join(lines)}"


def _store(
    store: BackupRepository, replies: dict[str, Reply], reason: str, test: bool
) -> tuple[dict[str, Reply], str | None, str]:
    """Returns a row for each reply, the newest commit and a warning."""
    names = {device: backup_file.file_name(device) for device, reply in replies.items() if not reply.error}
    rows, warning = dict(replies), ""
    with nullcontext() if test or not names else store.lock_for_writing():
        head = store.resolve_commit()
        for (device, name), old in zip(
            names.items(), store.read_files(head, list(names.values())), strict=True
        ):
            try:
                text = unpack_backup(replies[device])
                rows[device] = Reply(_difference(old, text, name))
                if not test:
                    store.write_file(name, text)
            except EstateError as err:
                rows[device] = Reply({}, str(err))
        if not test:
            written = [name for device, name in names.items() if not rows[device].error]
            head, warning = store.commit(head, written, _message(rows, reason))
    return rows, head, warning


def save_backups(fleet: Fleet, ids: Iterable[str], reason: str) -> dict[str, Reply]:
    """Back these devices up in one commit, whose subject starts with ``reason``. Each has a ``revision``."""
    wanted = list(ids)
    try:
        store = open_repository(fleet)
        rows, head, _ = _store(store, fleet.run_task(fetch_backup, wanted), reason, test=False)
    except EstateError as err:
        return {device: Reply({}, str(err)) for device in wanted}
    return {
        device: row if row.error else Reply({**row.data, "revision": head}) for device, row in rows.items()
    }


def back_up(fleet: Fleet, test: Any) -> Report:
    dry, store = validation.parse_argument("test", validation.parse_flag, test), open_repository(fleet)
    rows, head, warning = _store(store, fleet.run_task(fetch_backup), "Backup", dry)
    changed, saved = len(_having(rows, "new", "changed")), sum(not row.error for row in rows.values())
    if not changed:
        outcome = "nothing to commit"
    elif dry:
        outcome = f"would commit {changed} to {store.folder}"
    else:
        outcome = f"committed {changed} to {store.folder} as {str(head)[:12]}"
    summary = "; ".join(
        filter(None, [f"{saved} of {format_count(len(rows), 'device')} read", outcome, warning])
    )
    return fleet.build_report(rows, summary, "changes" if dry and changed else "ok")
