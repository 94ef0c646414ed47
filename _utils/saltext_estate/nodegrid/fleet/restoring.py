"""Puts a backup on a device: a dry run first, then exactly the changes that it showed."""

from __future__ import annotations

from typing import Any

from ...core import config, digests
from ...core.errors import EstateError, InputError
from ...core.findings import Findings, count
from ...core.results import Outcome, Report, Status
from .. import backup_file, reading, snapshot, ssh, syntax, unconfirmed
from ..connection import Connection
from ..converge import Convergence
from ..restoration import Restoration, Target
from . import backups
from .fleet import Fleet
from .unit import Unit, task


def _target(connection: Connection, same_firmware: bool) -> Target:
    proxy = connection.config
    held = unconfirmed.read_confirmed(connection, lambda session: reading.observe(session, ["/settings"]))
    return Target(
        held,
        connection.read(snapshot.sections),
        same_firmware,
        proxy.username,
        ssh.addresses(proxy, connection.session().endpoint),
        ssh.addresses(proxy, proxy.desired),
        ssh.effective(proxy, proxy.desired)["port"],
    )


def _token(*parts: Any) -> str:
    """It starts with a letter that keeps the command line from reading it as a number."""
    return "r" + digests.of_json(parts)[:10]


@task("restoring.put_back")
def put_back(unit: Unit, text: str, confirm: str | None, test: bool) -> dict[str, Any]:
    saved, declared = backup_file.read(text, "the backup"), unit.declared(Findings())
    with unit.changing() as connection:
        about = connection.read(reading.about)
        facts = reading.facts(connection, about)
        alike = all(facts.get(name) == saved.facts.get(name) for name in ("version", "model"))

        def look() -> tuple[Restoration, Convergence, Outcome]:
            work = Restoration(saved.pages, _target(connection, alike), declared.desired)
            dry = Convergence(connection, work.desired, declared.safety, Findings())
            return work, dry, dry.run(test=True)

        work, dry, outcome = look()
        token = _token(unit.id, about.get("serial_number"), text, outcome["changes"])
        if outcome["changes"] and confirm is not None and confirm != token:
            raise InputError(
                "confirm is not for the changes that a restore would make now: the device, the backup or "
                "pillar differs from the dry run. Nothing was changed. Run it again without confirm."
            )
        if applies := bool(outcome["changes"]) and confirm is not None and not test:
            unit.say("restoring")
            real = Convergence(connection, work.desired, declared.safety, Findings())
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
    store, name = backups.repository(fleet), backup_file.name_for(source)
    if not (commit := store.resolve(revision)):
        advice = "See git log there." if store.resolve() else "It holds no backup yet."
        raise InputError(f"revision: {store.folder} has no revision {revision}. {advice}")
    (text,) = store.read(commit, [name])
    if text is None:
        raise InputError(
            f"{store.folder} has no backup of {source} at {revision}. "
            "Choose another revision, or name the id that it was saved under with source."
        )
    backup_file.read(text, f"{name} at {revision}")
    return commit, text


def restore(fleet: Fleet, revision: Any, source: Any, confirm: Any, test: Any) -> Report:
    if len(fleet.ids) != 1:
        raise InputError(f"A restore is for one device at a time, and this names {len(fleet.ids)}.")
    (device,), dry = fleet.ids, config.argument("test", config.flag, test)
    origin = device if source is None else config.argument("source", syntax.argument_text, source)
    token = None if confirm is None else config.argument("confirm", config.text, confirm)
    commit, text = _load(fleet, config.argument("revision", syntax.argument_text, revision), origin)
    fleet.check()
    fleet.learn_grains()
    replies = fleet.run(put_back, text=text, confirm=token, test=dry)
    (row, error), what = replies[device], f"the backup of {origin} at {commit[:12]}"
    if error:
        return fleet.report(replies, f"could not restore {what}")
    status: Status = "ok"
    notes = [f"restored {what}" if row["changes"] else f"nothing to change for {what}"]
    if row["confirm"]:
        status, notes = "changes" if dry else "pending", [f"dry run of {what}"]
    if row["missing_secrets"]:
        notes.append(f"{count(len(row['missing_secrets']), 'secret')} missing, to be declared in pillar")
    if row["left"]:
        notes.append(f"{count(len(row['left']), 'thing')} left as found")
    if row["confirm"]:
        notes.append(f"to apply it, run this again with confirm={row['confirm']}")
    return fleet.report(replies, "; ".join(notes), status)
