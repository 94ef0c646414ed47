"""
Takes factory-fresh units to their password, firmware, licences and settings.

Only the forced change of the factory password marks a unit as fresh. From that change until the last step,
the device's memory holds ``provisioning``, by which a rerun tells an unfinished unit from one in service.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...core import config
from ...core.errors import InputError
from ...core.findings import Findings, count, some
from ...core.jobs import Reply
from ...core.results import Report, change
from ...core.stopping import uninterrupted
from .. import factory, firmware, passwords, snapshot, ssh
from ..connection import Connection
from ..errors import HostKeyError
from . import settings, upgrades
from .fleet import Fleet
from .unit import Unit, task

_RECORD = "provisioning"
_PASSWORD = {"password": change("the factory's", "proxy:password")}
_HOST_KEY = {"host_key": change("on file", "forgotten")}


def _fingerprint(connection: Connection) -> str:
    return connection.memory.digest(snapshot.take(connection))


@task("provisioning.look")
def look(unit: Unit, replaced: bool) -> dict[str, Any]:
    with unit.hold() as connection:
        begun = connection.memory.get(_RECORD)
        if begun and connection.memory.get(firmware.RECORD) and not replaced:
            return {"stage": "unfinished"}  # and perhaps rebooting
        try:
            fresh = factory.find(connection)
        except HostKeyError as err:
            if connection.config.host_keys != "accept-new":
                raise
            if replaced:
                return {"stage": "replaced"}
            raise HostKeyError(f"{err} If the unit was replaced, name it with replaced=True.") from None
        return {"stage": "fresh" if fresh else "unfinished" if begun else "in service"}


@task("provisioning.forget_key")
def forget_key(unit: Unit) -> dict[str, Any]:
    with unit.hold() as connection:
        for endpoint in {one.address: one for one in connection.config.endpoints}.values():
            ssh.forget_host_key(connection.config, endpoint)
        connection.forgive()
        for key in (_RECORD, firmware.RECORD):
            connection.memory.put(key, {})
    return {"changes": _HOST_KEY}


@task("provisioning.claim")
def claim(unit: Unit) -> dict[str, Any]:
    with unit.hold(reload=True) as connection:
        passwords.replacement(connection)
        if not (endpoint := factory.find(connection)):
            return {"stage": "unfinished" if connection.memory.get(_RECORD) else "in service"}
        with uninterrupted():
            for key in (firmware.RECORD, "written"):  # these were about another unit, or wiped settings
                connection.memory.put(key, {})
            connection.memory.put(_RECORD, {"settings": None})
            try:
                passwords.replace_factory(connection, endpoint, unit.safety())
            except InputError:  # it refused the new password, and is as fresh as it was
                connection.memory.put(_RECORD, {})
                raise
        unit.say("changed the factory password")
        connection.memory.put(_RECORD, {"settings": _fingerprint(connection)})
    return {"stage": "unfinished", "changes": _PASSWORD, "comment": "Changed the factory password."}


@task("provisioning.flash")
def flash(unit: Unit, test: bool) -> Mapping[str, Any]:
    unit.declared(Findings())
    with upgrades.installer(unit) as work:
        as_claimed = unit.connection.memory.get(_RECORD).get("settings")
        due = not work.unfinished and work.running() != work.wanted.version
        if due and as_claimed != _fingerprint(unit.connection):
            known = "has" if as_claimed else "may have"  # its settings were never read when it was fresh
            return {
                "comment": f"It {known} been configured meanwhile, so its firmware is for nodegrid.upgrade."
            }
        return work.preview() if test else work.install(fresh=True)


@task("provisioning.configure")
def configure(unit: Unit, test: bool) -> dict[str, Any]:
    done = settings.as_the_formula(unit, test)
    if not test:
        with unit.hold() as connection:
            connection.memory.put(_RECORD, {})
    return {"changes": done["changes"], "comment": " ".join([done["comment"], *done["warnings"]]).strip()}


class _Rows:
    """Adds up each device's steps. One that fails takes no further step."""

    def __init__(self) -> None:
        self.replies: dict[str, Reply] = {}
        self._stages: dict[str, str] = {}

    def add(self, replies: Mapping[str, Reply]) -> None:
        for device, (data, error) in replies.items():
            before = self.replies.get(device, Reply({"changes": {}, "comment": ""})).data
            comment = f"{before['comment']} {data.get('comment', '')}".strip()
            changes = {**before["changes"], **data.get("changes", {})}
            self.replies[device] = Reply({"changes": changes, "comment": comment}, error)
            self._stages[device] = "failed" if error else data.get("stage") or self._stages[device]

    def at(self, *stages: str) -> list[str]:
        return [device for device, stage in self._stages.items() if stage in stages]

    def note(self, stage: str, comment: str, changes: Mapping[str, Any] | None = None) -> None:
        self.add(dict.fromkeys(self.at(stage), Reply({"comment": comment, "changes": changes or {}})))


def _check_named(fleet: Fleet) -> None:
    """Whoever answers at a replaced unit's address gets its password, so no pattern may vouch for one."""
    named = set(re.split(r"[\s,'\"\[\]]+", fleet.target))
    if unnamed := [device for device in fleet.ids if device not in named]:
        raise InputError(
            f"replaced=True trusts a new host key, so name each unit instead of matching {some(unnamed)}. "
            "For several, use tgt_type=list."
        )


def _install(fleet: Fleet, rows: _Rows, test: bool) -> None:
    fleet.devices.forget(rows.at("unfinished"))  # they have grains now
    try:
        ids = upgrades.with_firmware(fleet, rows.at("unfinished"))
        upgrades.check_images(fleet, ids)
    except InputError as err:
        rows.add(dict.fromkeys(rows.at("unfinished"), Reply({}, str(err))))
        return
    rows.add(fleet.run(flash, ids, seconds=upgrades.patience(fleet, ids), test=test))
    fleet.devices.forget(ids)  # and another version
    rows.add(fleet.run(configure, rows.at("unfinished"), test=test))


def provision(fleet: Fleet, replaced: Any, test: Any) -> Report:
    swapped = config.argument("replaced", config.flag, replaced)
    dry = config.argument("test", config.flag, test)
    fleet.check()
    if swapped:
        _check_named(fleet)
    upgrades.check_images(fleet, fleet.ids)
    rows = _Rows()
    rows.add(fleet.run(look, replaced=swapped))
    if dry:
        then = "then install firmware, licences and settings."
        rows.note("replaced", f"Would forget the host key. If it is factory fresh, would {then}", _HOST_KEY)
        rows.note("fresh", f"Would change the factory password, {then}", _PASSWORD)
    else:
        # A pass of its own: rewriting known_hosts would lose the keys that other logins add meanwhile.
        rows.add(fleet.run(forget_key, rows.at("replaced")))
        rows.add(fleet.run(claim, rows.at("replaced", "fresh")))
    _install(fleet, rows, dry)
    rows.note("in service", "Not factory fresh, so left to nodegrid.upgrade and nodegrid.apply.")
    due, idle = len(rows.at("replaced", "fresh", "unfinished")), len(rows.at("in service"))
    summary = f"{due} of {count(len(fleet.ids), 'device')} {'would be provisioned' if dry else 'provisioned'}"
    if idle:
        summary += f", {idle} already in service"
    return fleet.report(rows.replies, summary, "changes" if dry and due else "ok")
