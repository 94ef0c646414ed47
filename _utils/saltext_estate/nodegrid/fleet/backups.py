"""Commits a fleet's settings to a git repository on the master."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from ...core import config, files
from ...core.errors import EstateError
from ...core.findings import count, some
from ...core.jobs import Reply
from ...core.results import Report
from .. import backup_file, reading, snapshot
from .fleet import Fleet
from .repository import Repository
from .unit import Unit, task

_MOST_BYTES = 2**26  # of one backup
_GARBLED = "What its gateway sent is not a whole backup. Give master and gateway the same release."


@task("backups.fetch")
def fetch(unit: Unit) -> dict[str, Any]:
    """Compressed, because the master holds the whole fleet's until it commits."""
    with unit.hold() as connection:
        facts = reading.facts(connection, connection.read(reading.about))
        pages = snapshot.mask_declared(snapshot.take(connection), unit.pillar)
    return {"packed": base64.b64encode(zlib.compress(backup_file.write(facts, pages).encode())).decode()}


def unpacked(reply: Reply) -> str:
    """The text in a reply of ``fetch``."""
    stream = zlib.decompressobj()
    with suppress(KeyError, TypeError, ValueError, zlib.error):
        data = stream.decompress(base64.b64decode(reply.data["packed"]), _MOST_BYTES)
        if stream.eof:
            return data.decode()
    raise EstateError(_GARBLED)


def parsed(text: str) -> backup_file.Backup:
    try:
        return backup_file.read(text, "")
    except EstateError:
        raise EstateError(_GARBLED) from None


def repository(fleet: Fleet) -> Repository:
    default = Path(fleet.opts["root_dir"], "var/lib/saltext-estate/nodegrid-backups")
    return Repository(Path(fleet.settings.backups or default).expanduser().absolute())


def _difference(old: str | None, new: str, name: str) -> dict[str, str]:
    if old == new:
        return {"status": "unchanged"}
    after = parsed(new)
    if old is None:
        return {"status": "new"}
    try:
        before = backup_file.read(old, name)
    except files.Damaged:
        return {"status": "changed", "comment": "replaces a damaged backup"}
    found = [fact for fact, value in after.facts.items() if before.facts.get(fact) != value]
    for path in after.pages | before.pages:
        was, now, short = before.pages.get(path), after.pages.get(path), path.removeprefix("/settings/")
        if was is None or now is None:
            found.append(f"{short} {'added' if was is None else 'removed'}")
        else:
            found += [f"{short} {field}" for field in now | was if was.get(field) != now.get(field)]
    return {"status": "changed", "comment": some(found, 3)}


def _having(replies: dict[str, Reply], *statuses: str) -> list[str]:
    return [device for device, reply in replies.items() if reply.data.get("status") in statuses]


def _message(replies: dict[str, Reply], reason: str) -> str:
    changed = _having(replies, "new", "changed")
    lines = [f"{device}: {replies[device].data.get('comment', 'first backup')}\n" for device in changed]
    return f"{reason}: {some(changed, 3)}\n\n{''.join(lines)}"


def _store(
    store: Repository, replies: dict[str, Reply], reason: str, test: bool
) -> tuple[dict[str, Reply], str | None, str]:
    """Returns a row for each reply, the newest commit and a warning."""
    names = {device: backup_file.name_for(device) for device, reply in replies.items() if not reply.error}
    rows, warning = dict(replies), ""
    with nullcontext() if test or not names else store.writing():
        head = store.resolve()
        for (device, name), old in zip(names.items(), store.read(head, list(names.values())), strict=True):
            try:
                text = unpacked(replies[device])
                rows[device] = Reply(_difference(old, text, name))
                if not test:
                    store.put(name, text)
            except EstateError as err:
                rows[device] = Reply({}, str(err))
        if not test:
            written = [name for device, name in names.items() if not rows[device].error]
            head, warning = store.commit(head, written, _message(rows, reason))
    return rows, head, warning


def save(fleet: Fleet, ids: Iterable[str], reason: str) -> dict[str, Reply]:
    """Back these devices up in one commit, whose subject starts with ``reason``. Each has a ``revision``."""
    wanted = list(ids)
    try:
        store = repository(fleet)
        rows, head, _ = _store(store, fleet.run(fetch, wanted), reason, test=False)
    except EstateError as err:
        return {device: Reply({}, str(err)) for device in wanted}
    return {
        device: row if row.error else Reply({**row.data, "revision": head}) for device, row in rows.items()
    }


def backup(fleet: Fleet, test: Any) -> Report:
    dry, store = config.argument("test", config.flag, test), repository(fleet)
    rows, head, warning = _store(store, fleet.run(fetch), "Backup", dry)
    changed, saved = len(_having(rows, "new", "changed")), sum(not row.error for row in rows.values())
    if not changed:
        outcome = "nothing to commit"
    elif dry:
        outcome = f"would commit {changed} to {store.folder}"
    else:
        outcome = f"committed {changed} to {store.folder} as {str(head)[:12]}"
    summary = "; ".join(filter(None, [f"{saved} of {count(len(rows), 'device')} read", outcome, warning]))
    return fleet.report(rows, summary, "changes" if dry and changed else "ok")
