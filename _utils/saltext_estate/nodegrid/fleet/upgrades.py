"""Takes a fleet to its firmware, in waves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...core import config
from ...core.errors import InputError
from ...core.findings import count, some
from ...core.jobs import Reply
from ...core.results import Report
from ...core.waiting import Deadline
from ...core.waves.run import Step, Survey
from .. import firmware, firmware_config, staging
from . import backups, waves
from .fleet import Fleet
from .unit import Unit, task

_BEFORE_THE_FLASH = 7200  # seconds, for the copy and the exports, which have limits of their own


@contextmanager
def installer(unit: Unit) -> Iterator[firmware.Installer]:
    with unit.hold() as connection:
        yield firmware.Installer(connection, unit.pillar, unit.file, unit.say)


@task("upgrades.check_image")
def check_image(unit: Unit) -> dict[str, Any]:
    """Runs where the image will be copied from, and does not log in."""
    try:
        wanted = firmware_config.required(unit.pillar)
        staging.check_image(wanted, unit.file(wanted.image, wanted.saltenv))
    except InputError as err:
        return {"problem": str(err)}
    return {}


@task("upgrades.survey")
def survey(unit: Unit) -> Mapping[str, Any]:
    if not firmware_config.declared(unit.pillar):
        return {}
    with installer(unit) as work:
        return work.preview()


@task("upgrades.stage")
def stage(unit: Unit, test: bool) -> dict[str, Any]:
    with installer(unit) as work:
        done = work.preview(stage_only=True) if test else work.stage()
    return {"changes": done["changes"], "comment": done["comment"]}


@task("upgrades.finish")
def finish(unit: Unit) -> dict[str, Any]:
    """Sees to what an earlier run left, and says whether a flash is still due."""
    with installer(unit) as work:
        return {**work.finish(), "due": work.running() != work.wanted.version}


@task("upgrades.install")
def install(unit: Unit) -> Mapping[str, Any]:
    with installer(unit) as work:
        return work.install()


def with_firmware(fleet: Fleet, ids: list[str]) -> list[str]:
    return [device for device in ids if firmware_config.declared(fleet.pillar(device))]


def patience(fleet: Fleet, ids: list[str]) -> float:
    """Seconds for the upgrade of one of these devices."""
    declared = [firmware_config.declared(fleet.pillar(device)) for device in ids]
    return max((one.timeout for one in declared if one), default=0) + _BEFORE_THE_FLASH


def check_images(fleet: Fleet, ids: list[str]) -> None:
    """A gateway that is away is no fault of the image: its devices fail in their turn."""
    problems: dict[str, list[str]] = {}
    for device, (data, _) in fleet.run(check_image, with_firmware(fleet, ids)).items():
        if "problem" in data:
            problems.setdefault(data["problem"], []).append(device)
    if problems:
        lines = [f"{some(devices)}: {problem}" for problem, devices in problems.items()]
        raise InputError("\n".join(["no firmware was copied or installed, because of an image", *lines]))


class _Steps(waves.Steps):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet, survey, install)
        own = fleet.settings.upgrade
        self._timed = bool(own and "timeout" in own.model_fields_set)  # the default is too short for a flash

    def _limit(self, hosts: list[str], deadline: Deadline) -> Deadline:
        return deadline if self._timed else Deadline(patience(self.fleet, hosts))

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Survey]:
        return super().survey(hosts, self._limit(hosts, deadline))

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Step]:
        seconds = self._limit(hosts, deadline).seconds
        replies = self.fleet.run(finish, hosts, seconds=seconds)
        if due := [host for host, (data, error) in replies.items() if not error and data["due"]]:
            saved = backups.save(self.fleet, due, "Before an upgrade")
            for host in due:
                if saved[host].error:
                    replies[host] = Reply({}, f"Not upgraded, since its backup failed: {saved[host].error}")
            replies |= self.fleet.run(install, [h for h in due if not saved[h].error], seconds=seconds)
        return {
            host: Step(not error, error or data["comment"], data.get("changes", {}))
            for host, (data, error) in replies.items()
        }


def _stage(fleet: Fleet, ids: list[str], test: bool) -> Report:
    replies = fleet.run(stage, ids, seconds=patience(fleet, ids), test=test)
    copied = sum(not error and bool(data["changes"]) for data, error in replies.values())
    summary = f"the image {'would be' if test else 'was'} copied to {copied} of {count(len(ids), 'device')}"
    return fleet.report(replies, summary, "changes" if test and copied else "ok")


def upgrade(fleet: Fleet, stage_only: Any, batch: Any, approve: Any, test: Any) -> Report:
    only_stage = config.argument("stage_only", config.flag, stage_only)
    dry = config.argument("test", config.flag, test)
    if only_stage and (batch is not None or approve is not None):
        raise InputError("stage_only has no waves, so leave out batch and approve.")
    fleet.check()
    check_images(fleet, fleet.ids)
    if unknown := [device for device in fleet.ids if not fleet.devices.facts(device)]:
        fleet.learn_grains()  # which may lead their pillar to another image
        fleet.check()
        check_images(fleet, unknown)
    if not (ids := with_firmware(fleet, fleet.ids)):
        raise InputError(f"The pillar of {some(fleet.ids)} has no nodegrid:firmware.")
    if only_stage:
        report = _stage(fleet, ids, dry)
    else:
        default = waves.one_wave("10%")
        report = waves.run(_Steps(fleet), "upgrade", default, batch=batch, approve=approve, test=dry)
    if others := sorted(set(fleet.ids) - set(ids)):
        return report._replace(summary=f"{report.summary}; without nodegrid:firmware: {some(others, 20)}")
    return report
