"""The master's side of a stage of Nodegrids. Each is reached from the master, a gateway or its proxy."""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers import health, job_terms
from saltext_estate.core.providers.base import Health, get_mapping
from saltext_estate.core.providers.stage import Snapshot, Stage
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid import addresses, pillar
from saltext_estate.nodegrid.fleet_config import FleetConfig
from saltext_estate.nodegrid.provider import DEVICES
from saltext_estate.nodegrid.proxy import handlers

from . import fleet_waves
from .dispatch import Fleet, check_login
from .operations import convergence
from .tasks import read_result

_RUNNER = "nodegrid.apply"
_OPERATION = "apply"  # the key of its waves in pillar nodegrid:fleet


def _load_settings(stage: Stage, snapshot: Snapshot) -> FleetConfig:
    return stage.load_settings(snapshot, DEVICES.settings_key, FleetConfig) or FleetConfig()


def prepare(stage: Stage, snapshot: Snapshot) -> None:
    """Set the stage's waves. Raises InputError if they are wrong."""
    stage.waves = _load_settings(stage, snapshot).apply
    if stage.waves:
        device_ids = dict.fromkeys([*snapshot.devices.candidate_ids, *snapshot.hosts_by_system[stage.system]])
        stage.waves.assign_hosts(device_ids, f"{DEVICES.settings_key}:{_OPERATION}")


def _find_proxied(stage: Stage, snapshot: Snapshot) -> list[str]:
    """Return the devices to reach through their proxy. The master may lack a route, or their secrets."""
    return [
        host
        for host in stage.hosts
        if host in snapshot.accepted_minions and not pillar.read_gateway(snapshot.pillars[host])
    ]


def _fleet_without(
    proxied: list[str], stage: Stage, snapshot: Snapshot, emit: progress.ProgressCallback
) -> Fleet:
    """Return the stage's other devices."""
    device_ids = sorted(set(stage.hosts) - set(proxied))
    settings = _load_settings(stage, snapshot)
    target = f"stage {stage.name}"
    fleet = Fleet(snapshot.opts, _RUNNER, settings, snapshot.devices, device_ids, emit, [], target)
    fleet.pillarenv = snapshot.pillarenv
    return fleet


class _StageExecutor:
    """The ``WaveExecutor`` that sends each device's work along its route, with the stage's terms."""

    def __init__(
        self, run: StageRun, fleet: Fleet, proxied: list[str], proxy_errors: Mapping[str, str]
    ) -> None:
        """``proxy_errors`` are of the proxies that may lack the master's record, and so get no work."""
        self._proxy_errors = proxy_errors
        self._run = run
        self._fleet = fleet
        self._proxied = set(proxied)
        self._hosts_with_several_steps: set[str] = set()

    def _split(self, hosts: list[str]) -> tuple[list[str], list[str]]:
        """Return the hosts that have a proxy, and the others."""
        return (
            [host for host in hosts if host in self._proxied],
            [host for host in hosts if host not in self._proxied],
        )

    def _converge_without_proxy(self, hosts: list[str], seconds: float, dry_run: bool) -> dict[str, Result]:
        orders = {host: {"terms": self._run.terms_for(host), "dry_run": dry_run} for host in hosts}
        results = {}
        for host, reply in self._fleet.run_orders(convergence.converge_under_terms, orders, seconds).items():
            result = read_result(reply)
            if result.ok and not self._run.has_proven_pillar(reply.data, self._fleet.get_pillar(host)):
                result = Result.failure(job_terms.OTHER_PILLAR)
            result.warnings = [*result.warnings, *self._note_held_firmware(host)]
            results[host] = result
        return results

    def _note_held_firmware(self, host: str) -> list[str]:
        """Return a note if the device does not run its pillar's firmware, which only a proxy would flash."""
        firmware = get_mapping(get_mapping(self._fleet.get_pillar(host), "nodegrid"), "firmware")
        declared_version = str(firmware.get("version") or "").removeprefix("v")
        running_version = declared_version and self._fleet.catalog.cached_facts(host).get("version")
        if not running_version or running_version == declared_version:
            return []
        return [f"Firmware {running_version} stays until nodegrid.upgrade moves it to {declared_version}."]

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        """Return what would change on each device."""
        proxied, others = self._split(hosts)
        previews = self._converge_without_proxy(others, deadline.seconds, dry_run=True)
        previews |= {
            host: Result.failure(self._proxy_errors[host]) for host in proxied if host in self._proxy_errors
        }
        scopes = {host: [host] for host in proxied if host not in previews}
        if scopes:
            for host, results in self._run.converge(scopes, Deadline(deadline.seconds), dry_run=True).items():
                previews[host] = results[host]
                if any(change.address.kind != addresses.SETTING for change in results[host].changes):
                    self._hosts_with_several_steps.add(host)
        return fleet_waves.to_surveys(self._fleet, previews)

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        """Change one batch of devices."""
        proxied, others = self._split(hosts)
        results = self._converge_without_proxy(others, deadline.seconds, dry_run=False)
        if proxied:
            arguments = {"preview_first": sorted(self._hosts_with_several_steps.intersection(proxied))}
            responses = self._run.call(proxied, handlers.APPLY, Deadline(deadline.seconds), arguments)
            results |= {host: Result.from_wire(response) for host, response in responses.items()}
        return results

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, Result]:
        """Check that each device without a proxy still accepts a login."""
        proxied, others = self._split(hosts)
        replies = self._fleet.run_task(check_login, others, seconds=deadline.seconds)
        results = {host: read_result(reply) for host, reply in replies.items()}
        return results | {host: Result() for host in proxied}


def run_stage(run: StageRun) -> None:
    """Plan or apply the selected devices in the waves of ``nodegrid.apply``, and report each."""
    stage = run.stage
    proxied = _find_proxied(stage, run.snapshot)
    with progress.progress_reporter(run.opts, _RUNNER) as emit:
        fleet = _fleet_without(proxied, stage, run.snapshot, emit)
        fleet.collect_missing_grains()
        fleet.device_ids = stage.hosts
        fleet.require_valid_pillar()  # it may differ, now that there are grains
        settings, hosts_by_wave = fleet_waves.assign_waves(
            fleet,
            stage.waves or fleet_waves.single_wave("100%"),
            _OPERATION,
            run.snapshot.hosts_by_system[stage.system],
        )
        with fleet.sharing_records(run.dry_run, proxied) as proxy_errors:
            executor = _StageExecutor(run, fleet, proxied, proxy_errors)
            run.run_waves(_RUNNER, fleet_waves.journal_name(fleet), settings, hosts_by_wave, executor)


def collect_health(stage: Stage, snapshot: Snapshot, seconds: float) -> dict[str, Health]:
    """
    Query the devices that have a proxy through it, and log in to the others.

    A login renews the cached grains, which hold the version. A device that is down keeps its last version.
    """
    proxied = _find_proxied(stage, snapshot)
    health_by_host = health.ask_minions(snapshot.opts, stage.system, proxied, seconds) if proxied else {}
    fleet = _fleet_without(proxied, stage, snapshot, lambda *progress_event: None)
    for host, (_, error) in fleet.run_task(check_login, seconds=seconds).items():
        health_by_host[host] = Health(reachable=not error, problems=[error] if error else [])
    for host, device_health in health_by_host.items():
        cached_version = snapshot.devices.cached_facts(host).get("version")
        if cached_version and not device_health.versions:
            device_health.versions = [cached_version]
    return health_by_host
