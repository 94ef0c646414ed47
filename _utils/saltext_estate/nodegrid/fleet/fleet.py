"""The devices that a runner was aimed at, wherever the work on each of them runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...core import pillars, progress, stopping
from ...core.errors import InputError
from ...core.findings import Findings, count, some
from ...core.jobs import Reply
from ...core.results import Report, Status
from ...core.waiting import Deadline
from .. import pillar
from . import gateways
from .config import FleetConfig
from .devices import Devices
from .lookups import Lookups
from .pool import Order, Pool
from .unit import Task, Unit, task

_KEY = "nodegrid:fleet"
_TALLY_EVERY = 5.0  # seconds


@task("fleet.greet")
def greet(unit: Unit) -> dict[str, Any]:
    """Only log in, which also collects the grains."""
    with unit.hold() as connection:
        connection.session()
    return {}


def settings_of(opts: Mapping[str, Any], pillar_id: str | None) -> FleetConfig:
    return pillars.settings(opts, str(pillar_id or opts["id"]), _KEY, FleetConfig) or FleetConfig()


@contextmanager
def opened(
    opts: Mapping[str, Any], runner: str, tgt: Any, tgt_type: str, pillar_id: str | None
) -> Iterator[Fleet]:
    with progress.told(opts, runner) as tell:
        settings, devices = settings_of(opts, pillar_id), Devices(opts)
        ids, unknown = devices.select(tgt, tgt_type)
        yield Fleet(opts, runner, settings, devices, ids, tell, unknown, f"{tgt_type} {tgt}")


class Fleet:
    def __init__(
        self,
        opts: Mapping[str, Any],
        runner: str,
        settings: FleetConfig,
        devices: Devices,
        ids: list[str],
        tell: progress.Tell,
        without_grains: list[str],
        target: str,
    ) -> None:
        """``without_grains`` are the devices that a grain target could not judge."""
        self.opts, self.runner, self.settings, self.tell = opts, runner, settings, tell
        self.devices, self.ids, self._without_grains = devices, ids, without_grains
        self.target = target
        self._lookups = Lookups({**opts, "file_client": "local"})
        self._unheard: dict[str, Reply] = {}

    def pillar(self, device: str) -> pillars.Pillar:
        return self.devices.pillar(device)

    def run(
        self,
        function: Task,
        ids: Iterable[str] | None = None,
        *,
        each: Mapping[str, Mapping[str, Any]] | None = None,
        seconds: float | None = None,
        **arguments: Any,
    ) -> dict[str, Reply]:
        """
        Answers for every one of ``ids``, by default the whole target. ``each`` has further arguments by id.

        ``seconds`` is for one device. A reply with an error may hold the ``changes`` made before it.
        """
        wanted = list(self.ids if ids is None else ids)
        replies: dict[str, Reply] = {}
        here: list[Order] = []
        away: dict[str, dict[str, Mapping[str, Any]]] = {}
        for device in wanted:
            own = {**arguments, **(each or {}).get(device, {})}
            try:
                if device in self._unheard:
                    replies[device] = self._unheard[device]
                elif gateway := pillar.gateway_of(pillars.whole(self.pillar(device), "proxy")):
                    self.devices.vouch_for(device)
                    away.setdefault(gateway, {})[device] = own
                else:
                    here.append(Order(device, self.pillar(device), own))
            except InputError as err:
                replies[device] = Reply({}, str(err))
        self._carry_out(function, here, away, seconds or self.settings.timeout, replies, len(wanted))
        return {device: replies[device] for device in wanted}

    def _carry_out(
        self,
        function: Task,
        here: list[Order],
        away: gateways.Orders,
        seconds: float,
        replies: dict[str, Reply],
        total: int,
    ) -> None:
        quiet = Deadline(_TALLY_EVERY)

        def heard(device: str, news: str | Reply) -> None:
            if isinstance(news, Reply):
                replies[device] = news
            else:
                self.tell("progress", f"{device}: {news}", {"host": device})

        def meanwhile(wait: float = 0) -> bool:
            nonlocal quiet
            if not quiet.left:
                quiet, done = Deadline(_TALLY_EVERY), len(replies)
                self.tell("tally", f"{done} of {count(total, 'device')} done", {"done": done, "total": total})
            return pool.listen(wait)

        pool, at_once = Pool(self.opts, self._lookups, heard), self.settings.concurrency
        try:
            pool.start(function, here, at_once, seconds)
            if away:
                gateways.run(self.opts, function, away, at_once, seconds, heard, meanwhile)
            while meanwhile(stopping.LOOK_EVERY):
                continue
        except BaseException:
            pool.stop.asked = True
            self.tell("stop", "Stopping, once open transactions are through. Ctrl-C again ends them now.", {})
            raise
        finally:
            pool.halt()

    def learn_grains(self) -> None:
        """
        Pillar may depend on grains, so log in to the devices that have none, and render theirs again.

        One that gives none has failed for the rest of the run.
        """
        replies = self.run(greet, [device for device in self.ids if not self.devices.facts(device)])
        self.devices.forget(replies)
        self._unheard |= {device: reply for device, reply in replies.items() if reply.error}

    def check(self) -> None:
        """For a runner that changes devices: an error in any one's pillar ends it before it begins."""
        errors = []
        for device in self.ids:
            findings = Findings(errors=[f"pillar: {one}" for one in self.pillar(device).get("_errors", ())])
            findings.errors += pillars.source_errors(self.pillar(device), "proxy", "nodegrid")
            if not findings.errors:
                pillar.check(self.pillar(device), findings, None)
            errors += [f"{device}: {error}" for error in findings.errors]
        if errors:
            raise InputError("\n".join(["nothing was changed, because pillar has errors", *errors]))

    def report(self, replies: Mapping[str, Reply], summary: str = "", status: Status = "ok") -> Report:
        """A row for each reply. Any error makes the status ``failed``."""
        results = {
            device: {"result": not error, **data, **({"comment": error} if error else {})}
            for device, (data, error) in replies.items()
        }
        failed = [device for device, reply in replies.items() if reply.error]
        summary = summary or f"{len(results) - len(failed)} of {count(len(results), 'device')} done"
        return self.named(Report("failed" if failed else status, summary, results, failed))

    def named(self, report: Report) -> Report:
        """Name in the summary the devices that failed, and those that the target could not judge."""
        notes = [report.summary]
        if report.failed:
            notes.append(f"failed: {some(sorted(report.failed), 20)}")
        if self._without_grains:
            notes.append(f"left out, since they have no grains yet: {some(self._without_grains, 20)}")
        return report._replace(summary="; ".join(notes))
