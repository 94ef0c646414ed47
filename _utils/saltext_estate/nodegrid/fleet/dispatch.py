"""Run tasks on the devices that a runner targets: on the master, or on each device's gateway."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from saltext_estate.core import cancellation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.plan.result import TYPED_KEY
from saltext_estate.core.runtime import pillar_loader, salt_jobs
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.fleet_config import FleetConfig
from saltext_estate.nodegrid.removal.exchange import RECORD_KEY, RecordExchange

from .catalog import DeviceCatalog
from .gateways import gateway_client
from .gateways.gateway_minion import PILLARENV_KEY
from .salt_lookups import SaltLookups
from .targeting import TargetMatcher
from .tasks import TASK_NAMES, FleetDevice, Task, task
from .worker_pool import DeviceOrder, WorkerPool

log = logging.getLogger(__name__)

_SETTINGS_KEY = "nodegrid:fleet"
_TALLY_INTERVAL = 5.0  # seconds between two "N of M devices done" lines
_PROXY_TIMEOUT = 120  # seconds, to exchange records
_IDLE_PROXY_TIMEOUT = 10  # likewise, for a proxy that does not do the work, and may have been stopped


@task("fleet.greet", read_only=True)
def check_login(device: FleetDevice) -> dict[str, Any]:
    """Log in and do nothing else. Like every task that logs in, this refreshes the device's grains."""
    with device.lock() as connection:
        connection.get_session()
    return {}


def load_fleet_config(opts: Mapping[str, Any], pillar_id: str | None) -> FleetConfig:
    """Return ``nodegrid:fleet`` from the pillar of ``pillar_id`` or of the master's id, or the defaults."""
    minion_id = str(pillar_id or opts["id"])
    return pillar_loader.load_runner_settings(opts, minion_id, _SETTINGS_KEY, FleetConfig) or FleetConfig()


@contextmanager
def open_fleet(
    opts: Mapping[str, Any], runner: str, tgt: Any, tgt_type: str, pillar_id: str | None
) -> Iterator[Fleet]:
    """Yield the devices that the target selects, with progress reported under the name ``runner``."""
    with progress.progress_reporter(opts, runner) as emit:
        settings = load_fleet_config(opts, pillar_id)
        catalog = DeviceCatalog(opts)
        device_ids, ids_without_grains = TargetMatcher(catalog).select(tgt, tgt_type)
        log.debug("%s: the %s target %s selects %s", runner, tgt_type, tgt, format_names(device_ids, 20))
        yield Fleet(
            opts, runner, settings, catalog, device_ids, emit, ids_without_grains, f"{tgt_type} {tgt}"
        )


class Fleet:
    """The devices of one runner call. It runs tasks on them and turns the replies into a report."""

    def __init__(
        self,
        opts: Mapping[str, Any],
        runner: str,
        settings: FleetConfig,
        catalog: DeviceCatalog,
        device_ids: list[str],
        emit: progress.ProgressCallback,
        ids_without_grains: list[str],
        target: str,
    ) -> None:
        """``ids_without_grains`` are the devices that a grain target skipped because they have no grains."""
        self.opts = opts
        self.runner = runner
        self.settings = settings
        self.catalog = catalog
        self.device_ids = device_ids
        self.emit = emit
        self.target = target
        self.pillarenv: str | None = None  # the branch that is being planned, for gateways
        self._ids_without_grains = ids_without_grains
        self._lookups = SaltLookups({**opts, "file_client": "local"})
        self._failed_grain_replies: dict[str, Reply] = {}
        self._records = RecordExchange(opts)
        self._shares_records = False

    def get_pillar(self, device_id: str) -> pillar_loader.Pillar:
        """Return a device's pillar, which may hold ``_errors``."""
        return self.catalog.get_pillar(device_id)

    @contextmanager
    def sharing_records(self, dry_run: bool, proxied: Collection[str] = ()) -> Iterator[dict[str, str]]:
        """
        Exchange the devices' records with their gateways and proxies, for a block that compares pillar.

        ``proxied`` are the devices whose proxy does the work. The block gets the error of each of those whose
        record is not known. Any other device's proxy is asked too, but need not answer.
        """
        accepted_ids = set(salt_jobs.expand_target(self.opts, "*", "glob"))
        other_ids = sorted(accepted_ids.intersection(self.device_ids).difference(proxied))
        errors = self._records.sync_proxies(list(proxied), _PROXY_TIMEOUT)
        silent_ids = {*errors, *self._records.sync_proxies(other_ids, _IDLE_PROXY_TIMEOUT)}
        self._shares_records = True
        try:
            yield errors
        finally:
            self._shares_records = False
        if not dry_run:
            live_ids = [device_id for device_id in (*proxied, *other_ids) if device_id not in silent_ids]
            self._records.sync_proxies(live_ids, _PROXY_TIMEOUT)

    def run_task(
        self,
        function: Task,
        device_ids: Iterable[str] | None = None,
        *,
        seconds: float | None = None,
        **arguments: Any,
    ) -> dict[str, Reply]:
        """
        Run a task with ``arguments`` on ``device_ids``, by default all targeted, and return each one's reply.

        ``seconds`` is the time limit for one device. A reply with an error may hold the ``changes`` that were
        made before the error.
        """
        device_ids = self.device_ids if device_ids is None else device_ids
        return self.run_orders(function, dict.fromkeys(device_ids, arguments), seconds)

    def run_orders(
        self, function: Task, arguments_by_device: Mapping[str, Mapping[str, Any]], seconds: float | None
    ) -> dict[str, Reply]:
        """Like ``run_task``, with separate arguments for each device."""
        device_ids = list(arguments_by_device)
        replies: dict[str, Reply] = {}
        local_orders: list[DeviceOrder] = []
        gateway_orders: dict[str, dict[str, Mapping[str, Any]]] = {}
        for device_id, arguments in arguments_by_device.items():
            if device_id in self._failed_grain_replies:
                log.debug("%s: skipped, because its grains could not be collected", device_id)
                replies[device_id] = self._failed_grain_replies[device_id]
                continue
            try:
                device_pillar = pillar_loader.require_rendered(self.get_pillar(device_id), "proxy")
                gateway_id = pillar.read_gateway(device_pillar)
                if gateway_id:
                    self.catalog.mark_named(device_id)
                    order = self._build_gateway_order(function, device_id, arguments)
                    gateway_orders.setdefault(gateway_id, {})[device_id] = order
                else:
                    local_orders.append(DeviceOrder(device_id, device_pillar, arguments))
            except EstateError as error:
                log_failure(error)
                replies[device_id] = Reply({}, str(error))
        log.debug(
            "Task %s: %d devices on the master, by gateway %s, %d already failed",
            TASK_NAMES[function],
            len(local_orders),
            {gateway_id: len(orders) for gateway_id, orders in gateway_orders.items()},
            len(replies),
        )
        seconds = seconds or self.settings.timeout
        self._execute(function, local_orders, gateway_orders, seconds, replies, len(device_ids))
        return {device_id: replies[device_id] for device_id in device_ids}

    def _build_gateway_order(
        self, function: Task, device_id: str, arguments: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return a task's arguments, with what the gateway itself needs to know."""
        order = dict(arguments)
        if self.pillarenv:
            order[PILLARENV_KEY] = self.pillarenv
        if self._shares_records and function is not check_login:
            order[RECORD_KEY] = self._records.offer_to_gateway(device_id)
        return order

    def _execute(
        self,
        function: Task,
        local_orders: list[DeviceOrder],
        gateway_orders: gateway_client.OrdersByGateway,
        seconds: float,
        replies: dict[str, Reply],
        total: int,
    ) -> None:
        """Run the local and the gateway orders at the same time, and add their results to ``replies``."""
        next_tally = Deadline(_TALLY_INTERVAL)

        def on_message(device_id: str, message: str | Reply) -> None:
            if isinstance(message, Reply):
                replies[device_id] = message
            else:
                self.emit("progress", f"{device_id}: {message}", {"host": device_id})

        def poll_workers(wait_seconds: float = 0) -> bool:
            nonlocal next_tally
            if not next_tally.remaining:
                next_tally = Deadline(_TALLY_INTERVAL)
                line = f"{len(replies)} of {format_count(total, 'device')} done"
                self.emit("tally", line, {"done": len(replies), "total": total})
            return pool.poll(wait_seconds)

        pool = WorkerPool(self.opts, self._lookups, on_message)
        try:
            pool.start(
                function, local_orders, self.settings.concurrency, self.settings.max_concurrency, seconds
            )
            if gateway_orders:
                gateway_client.run_on_gateways(
                    self.opts,
                    function,
                    gateway_orders,
                    self.settings,
                    seconds,
                    on_message,
                    poll_workers,
                    self._records,
                )
            while poll_workers(cancellation.POLL_INTERVAL):
                continue
        except BaseException:
            pool.cancel_token.requested = True
            self.emit(
                "stop", "Stopping when the open transactions finish. Press Ctrl-C again to stop now.", {}
            )
            raise
        finally:
            pool.shut_down()

    def collect_missing_grains(self) -> None:
        """
        Log in to the devices that have no grains, and render their pillar again, since it may use grains.

        A device for which this fails also fails every later task of this run, with the same error.
        """
        device_ids = [device_id for device_id in self.device_ids if not self.catalog.cached_facts(device_id)]
        replies = self.run_task(check_login, device_ids)
        self.catalog.invalidate_pillar(replies)
        self._failed_grain_replies |= {
            device_id: reply for device_id, reply in replies.items() if reply.error
        }

    def require_valid_pillar(self) -> None:
        """Raise InputError if any device's pillar has an error. Call this before changing any device."""
        errors = []
        for device_id in self.device_ids:
            device_pillar = self.get_pillar(device_id)
            diagnostics = Diagnostics(
                errors=[f"pillar: {error}" for error in device_pillar.get("_errors", ())]
            )
            diagnostics.errors += pillar_loader.source_errors(device_pillar, "proxy", "nodegrid")
            if not diagnostics.errors:
                pillar.check(device_pillar, diagnostics, None)
            errors += [f"{device_id}: {error}" for error in diagnostics.errors]
        if errors:
            raise InputError("\n".join(["nothing was changed, because pillar has errors", *errors]))

    def build_report(self, replies: Mapping[str, Reply], summary: str = "", status: Status = "ok") -> Report:
        """Return a report with a row for each reply. Its status is ``failed`` if any reply has an error."""
        results = {
            device_id: {"result": not error, **data, **({"comment": error} if error else {})}
            for device_id, (data, error) in replies.items()
        }
        for row in results.values():
            row.pop(TYPED_KEY, None)
        failed = [device_id for device_id, reply in replies.items() if reply.error]
        summary = summary or f"{len(results) - len(failed)} of {format_count(len(results), 'device')} done"
        return self.annotate_summary(Report("failed" if failed else status, summary, results, failed))

    def annotate_summary(self, report: Report) -> Report:
        """Return the report with the failed devices, and those skipped for lack of grains, in its summary."""
        parts = [report.summary]
        if report.failed:
            parts.append(f"failed: {format_names(sorted(report.failed), 20)}")
        if self._ids_without_grains:
            parts.append(
                f"left out, since they have no grains yet: {format_names(self._ids_without_grains, 20)}"
            )
        return report._replace(summary="; ".join(parts))
