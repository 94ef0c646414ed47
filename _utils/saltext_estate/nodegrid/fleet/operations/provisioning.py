"""
Takes factory-fresh units to their password, firmware, licences and settings.

Only the forced change of the factory password marks a unit as fresh. From that change until the last step,
the device's memory holds ``provisioning``, by which a rerun tells an unfinished unit from one in service.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report, describe_change
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid import factory_login, passwords
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.errors import HostKeyError
from saltext_estate.nodegrid.firmware import installation
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.transport import ssh
from saltext_estate.nodegrid.transport.connection import Connection

from . import convergence, upgrades

_RECORD = "provisioning"
_PASSWORD = {"password": describe_change("the factory's", "proxy:password")}
_HOST_KEY = {"host_key": describe_change("on file", "forgotten")}


def _fingerprint(connection: Connection) -> str:
    return connection.memory.digest(snapshot.take_snapshot(connection))


@task("provisioning.look")
def detect_stage(unit: FleetDevice, replaced: bool) -> dict[str, Any]:
    with unit.lock() as connection:
        begun = connection.memory.get(_RECORD)
        if begun and connection.memory.get(installation.UPGRADE_KEY) and not replaced:
            return {"stage": "unfinished"}  # and perhaps rebooting
        try:
            fresh = factory_login.find_fresh_endpoint(connection)
        except HostKeyError as err:
            if connection.config.host_keys != "accept-new":
                raise
            if replaced:
                return {"stage": "replaced"}
            raise HostKeyError(f"{err} If the unit was replaced, name it with replaced=True.") from None
        return {"stage": "fresh" if fresh else "unfinished" if begun else "in service"}


@task("provisioning.forget_key")
def forget_host_key(unit: FleetDevice) -> dict[str, Any]:
    with unit.lock() as connection:
        for endpoint in {one.address: one for one in connection.config.endpoints}.values():
            ssh.forget_host_key(connection.config, endpoint)
        connection.clear_login_failures()
        for key in (_RECORD, installation.UPGRADE_KEY):
            connection.memory.put(key, {})
    return {"changes": _HOST_KEY}


@task("provisioning.claim")
def change_factory_password(unit: FleetDevice) -> dict[str, Any]:
    with unit.lock(reload=True) as connection:
        passwords.require_new_password(connection)
        if not (endpoint := factory_login.find_fresh_endpoint(connection)):
            return {"stage": "unfinished" if connection.memory.get(_RECORD) else "in service"}
        with shielded():
            for key in (
                installation.UPGRADE_KEY,
                "written",
            ):  # these were about another unit, or wiped settings
                connection.memory.put(key, {})
            connection.memory.put(_RECORD, {"settings": None})
            try:
                passwords.replace_factory_password(connection, endpoint, unit.load_safety_config())
            except InputError:  # it refused the new password, and is as fresh as it was
                connection.memory.put(_RECORD, {})
                raise
        unit.report_progress("changed the factory password")
        connection.memory.put(_RECORD, {"settings": _fingerprint(connection)})
    return {"stage": "unfinished", "changes": _PASSWORD, "comment": "Changed the factory password."}


@task("provisioning.flash")
def install_firmware(unit: FleetDevice, test: bool) -> Mapping[str, Any]:
    unit.load_declaration(Diagnostics())
    with upgrades.open_installer(unit) as work:
        as_claimed = unit.connection.memory.get(_RECORD).get("settings")
        due = not work.unfinished_upgrade and work.running_version() != work.firmware.version
        if due and as_claimed != _fingerprint(unit.connection):
            known = "has" if as_claimed else "may have"  # its settings were never read when it was fresh
            return {
                "comment": f"It {known} been configured meanwhile, so its firmware is for nodegrid.upgrade."
            }
        return work.preview() if test else work.install(factory_fresh=True)


@task("provisioning.configure")
def finish_provisioning(unit: FleetDevice, test: bool) -> dict[str, Any]:
    done = convergence.converge_licenses_and_settings(unit, test)
    if not test:
        with unit.lock() as connection:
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
    if unnamed := [device for device in fleet.device_ids if device not in named]:
        raise InputError(
            f"replaced=True trusts a new host key, so name each unit instead of matching {format_names(unnamed)}. "
            "For several, use tgt_type=list."
        )


def _install(fleet: Fleet, rows: _Rows, test: bool) -> None:
    fleet.catalog.invalidate_pillar(rows.at("unfinished"))  # they have grains now
    try:
        ids = upgrades.devices_with_firmware(fleet, rows.at("unfinished"))
        upgrades.check_images(fleet, ids)
    except InputError as err:
        rows.add(dict.fromkeys(rows.at("unfinished"), Reply({}, str(err))))
        return
    rows.add(fleet.run_task(install_firmware, ids, seconds=upgrades.upgrade_timeout(fleet, ids), test=test))
    fleet.catalog.invalidate_pillar(ids)  # and another version
    rows.add(fleet.run_task(finish_provisioning, rows.at("unfinished"), test=test))


def provision(fleet: Fleet, replaced: Any, test: Any) -> Report:
    swapped = validation.parse_argument("replaced", validation.parse_flag, replaced)
    dry = validation.parse_argument("test", validation.parse_flag, test)
    fleet.require_valid_pillar()
    if swapped:
        _check_named(fleet)
    upgrades.check_images(fleet, fleet.device_ids)
    rows = _Rows()
    rows.add(fleet.run_task(detect_stage, replaced=swapped))
    if dry:
        then = "then install firmware, licences and settings."
        rows.note("replaced", f"Would forget the host key. If it is factory fresh, would {then}", _HOST_KEY)
        rows.note("fresh", f"Would change the factory password, {then}", _PASSWORD)
    else:
        # A pass of its own: rewriting known_hosts would lose the keys that other logins add meanwhile.
        rows.add(fleet.run_task(forget_host_key, rows.at("replaced")))
        rows.add(fleet.run_task(change_factory_password, rows.at("replaced", "fresh")))
    _install(fleet, rows, dry)
    rows.note("in service", "Not factory fresh, so left to nodegrid.upgrade and nodegrid.apply.")
    due, idle = len(rows.at("replaced", "fresh", "unfinished")), len(rows.at("in service"))
    summary = f"{due} of {format_count(len(fleet.device_ids), 'device')} {'would be provisioned' if dry else 'provisioned'}"
    if idle:
        summary += f", {idle} already in service"
    return fleet.build_report(rows.replies, summary, "changes" if dry and due else "ok")
