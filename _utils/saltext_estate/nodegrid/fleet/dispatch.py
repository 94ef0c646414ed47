"""The devices that a runner was aimed at, wherever the work on each of them runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from saltext_estate.core import cancellation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.fleet_config import FleetConfig

from . import gateway_client
from .salt_lookups import SaltLookups
from .targeting import DeviceCatalog
from .tasks import FleetDevice, Task, task
from .worker_pool import DeviceOrder, WorkerPool

_KEY = "nodegrid:fleet"
_TALLY_EVERY = 5.0  # seconds


@task("fleet.greet")
def check_login(unit: FleetDevice) -> dict[str, Any]:
    """Only log in, which also collects the grains."""
    with unit.lock() as connection:
        connection.get_session()
    return {}


def load_fleet_config(opts: Mapping[str, Any], pillar_id: str | None) -> FleetConfig:
    return (
        pillar_loader.load_runner_settings(opts, str(pillar_id or opts["id"]), _KEY, FleetConfig)
        or FleetConfig()
    )


@contextmanager
def open_fleet(
    opts: Mapping[str, Any], runner: str, tgt: Any, tgt_type: str, pillar_id: str | None
) -> Iterator[Fleet]:
    with progress.progress_reporter(opts, runner) as tell:
        settings, devices = load_fleet_config(opts, pillar_id), DeviceCatalog(opts)
        ids, unknown = devices.select(tgt, tgt_type)
        yield Fleet(opts, runner, settings, devices, ids, tell, unknown, f"{tgt_type} {tgt}")


class Fleet:
    def __init__(
        self,
        opts: Mapping[str, Any],
        runner: str,
        settings: FleetConfig,
        devices: DeviceCatalog,
        ids: list[str],
        tell: progress.ProgressCallback,
        without_grains: list[str],
        target: str,
    ) -> None:
        """``without_grains`` are the devices that a grain target could not judge."""
        self.opts, self.runner, self.settings, self.emit = opts, runner, settings, tell
        self.catalog, self.device_ids, self._without_grains = devices, ids, without_grains
        self.target = target
        self._lookups = SaltLookups({**opts, "file_client": "local"})
        self._unheard: dict[str, Reply] = {}

    def get_pillar(self, device: str) -> pillar_loader.Pillar:
        return self.catalog.get_pillar(device)

    def run_task(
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
        wanted = list(self.device_ids if ids is None else ids)
        replies: dict[str, Reply] = {}
        here: list[DeviceOrder] = []
        away: dict[str, dict[str, Mapping[str, Any]]] = {}
        for device in wanted:
            own = {**arguments, **(each or {}).get(device, {})}
            try:
                if device in self._unheard:
                    replies[device] = self._unheard[device]
                elif gateway := pillar.read_gateway(
                    pillar_loader.require_rendered(self.get_pillar(device), "proxy")
                ):
                    self.catalog.mark_named(device)
                    away.setdefault(gateway, {})[device] = own
                else:
                    here.append(DeviceOrder(device, self.get_pillar(device), own))
            except InputError as err:
                replies[device] = Reply({}, str(err))
        self._carry_out(function, here, away, seconds or self.settings.timeout, replies, len(wanted))
        return {device: replies[device] for device in wanted}

    def _carry_out(
        self,
        function: Task,
        here: list[DeviceOrder],
        away: gateway_client.OrdersByGateway,
        seconds: float,
        replies: dict[str, Reply],
        total: int,
    ) -> None:
        quiet = Deadline(_TALLY_EVERY)

        def heard(device: str, news: str | Reply) -> None:
            if isinstance(news, Reply):
                replies[device] = news
            else:
                self.emit("progress", f"{device}: {news}", {"host": device})

        def meanwhile(wait: float = 0) -> bool:
            nonlocal quiet
            if not quiet.remaining:
                quiet, done = Deadline(_TALLY_EVERY), len(replies)
                self.emit(
                    "tally", f"{done} of {format_count(total, 'device')} done", {"done": done, "total": total}
                )
            return pool.listen(wait)

        pool, at_once = WorkerPool(self.opts, self._lookups, heard), self.settings.concurrency
        try:
            pool.start(function, here, at_once, seconds)
            if away:
                gateway_client.run_on_gateways(self.opts, function, away, at_once, seconds, heard, meanwhile)
            while meanwhile(cancellation.POLL_INTERVAL):
                continue
        except BaseException:
            pool.stop.requested = True
            self.emit("stop", "Stopping, once open transactions are through. Ctrl-C again ends them now.", {})
            raise
        finally:
            pool.halt()

    def collect_missing_grains(self) -> None:
        """
        Pillar may depend on grains, so log in to the devices that have none, and render theirs again.

        One that gives none has failed for the rest of the run.
        """
        replies = self.run_task(
            check_login, [device for device in self.device_ids if not self.catalog.cached_facts(device)]
        )
        self.catalog.invalidate_pillar(replies)
        self._unheard |= {device: reply for device, reply in replies.items() if reply.error}

    def require_valid_pillar(self) -> None:
        """For a runner that changes devices: an error in any one's pillar ends it before it begins."""
        errors = []
        for device in self.device_ids:
            findings = Diagnostics(
                errors=[f"pillar: {one}" for one in self.get_pillar(device).get("_errors", ())]
            )
            findings.errors += pillar_loader.source_errors(self.get_pillar(device), "proxy", "nodegrid")
            if not findings.errors:
                pillar.check(self.get_pillar(device), findings, None)
            errors += [f"{device}: {error}" for error in findings.errors]
        if errors:
            raise InputError("\n".join(["nothing was changed, because pillar has errors", *errors]))

    def build_report(self, replies: Mapping[str, Reply], summary: str = "", status: Status = "ok") -> Report:
        """A row for each reply. Any error makes the status ``failed``."""
        results = {
            device: {"result": not error, **data, **({"comment": error} if error else {})}
            for device, (data, error) in replies.items()
        }
        failed = [device for device, reply in replies.items() if reply.error]
        summary = summary or f"{len(results) - len(failed)} of {format_count(len(results), 'device')} done"
        return self.annotate_summary(Report("failed" if failed else status, summary, results, failed))

    def annotate_summary(self, report: Report) -> Report:
        """Name in the summary the devices that failed, and those that the target could not judge."""
        notes = [report.summary]
        if report.failed:
            notes.append(f"failed: {format_names(sorted(report.failed), 20)}")
        if self._without_grains:
            notes.append(f"left out, since they have no grains yet: {format_names(self._without_grains, 20)}")
        return report._replace(summary="; ".join(notes))
