"""Nodegrids and their proxy services, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import Health, PillarPath, Provider, Requirement, get_mapping

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.plan.result import Result
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageRun
    from saltext_estate.core.runtime.pillar_loader import Pillar

_PACKAGES = (Requirement("legacycrypt", "legacycrypt", "0.3"), Requirement("pexpect", "pexpect", "4.8"))


class NodegridProvider(Provider):
    """Console servers, each reached from the master, a gateway or its proxy. A scope is a device."""

    name = "nodegrid"
    models = {
        "proxy": "saltext_estate.nodegrid.config:ProxyConfig",
        "nodegrid": "saltext_estate.nodegrid.config:NodegridConfig",
    }
    formula = "nodegrid"
    position = 10
    settings_key = "nodegrid:fleet"
    packages = _PACKAGES
    programs = ("ssh", "scp")

    def applies(self, pillar: Pillar) -> bool:
        """Return whether the pillar is that of a Nodegrid."""
        return bool(get_mapping(pillar, "proxy").get("proxytype") == "nodegrid")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def annotation_at(self, path: PillarPath) -> Any:
        """Also describe the device's settings. A switch is allowed unless the field is known to be text."""
        from pydantic import StrictBool

        from saltext_estate.core.config.validation import Secret, Text

        from .settings.text import fields

        match path:
            case ("nodegrid", "licenses", *_):
                return Secret
            case ("nodegrid", "settings" | "absent", *subpath):
                name = next((part for part in reversed(subpath) if isinstance(part, str)), "")
                if fields.is_secret(name):
                    return Secret if fields.is_free_text(name) else StrictBool | Secret
                return Text if fields.is_free_text(name) else StrictBool | Text
        return super().annotation_at(path)

    def other_minions(self, pillar: Pillar) -> Iterable[str]:
        """Return the device's gateway, if it has one."""
        gateway = get_mapping(pillar, "nodegrid").get("gateway")
        return [str(gateway)] if gateway else []

    def planning_minions(self, host: str, pillar: Pillar) -> Iterable[str]:
        """Return the device's gateway, or else its proxy."""
        return self.other_minions(pillar) or [host]

    def pillar_of(self, pillar: Pillar, scopes: Collection[str]) -> dict[str, Any]:
        """Return the device's own keys. It may share its pillar with the runner or with its proxy's host."""
        section = get_mapping(pillar, "nodegrid")
        device_keys = {key: value for key, value in section.items() if key not in ("fleet", "proxies")}
        return {"proxy": pillar.get("proxy"), "nodegrid": device_keys}

    def prepare(self, stage: Stage, snapshot: Snapshot) -> None:
        """Give the stage the waves of ``nodegrid.apply``."""
        from .fleet.stage import prepare

        prepare(stage, snapshot)

    def run(self, run: StageRun) -> None:
        """Plan or apply the stage's devices in their waves."""
        from .fleet.stage import run_stage

        run_stage(run)

    def forget(self, run: StageRun, patterns: Collection[str]) -> None:
        """Drop what ``patterns`` match from the master's records, which outrank a gateway's or a proxy's."""
        from .removal.forgetting import forget_in_stage

        forget_in_stage(run, patterns)

    def forget_host(self, opts: Mapping[str, Any], host: str) -> None:
        """Empty the device's record. The file stays, to outrank the copy on a gateway or a proxy."""
        from .removal.record_file import DeviceRecord, RecordFile

        DeviceRecord(RecordFile(opts, host), dry_run=False).clear()

    def collect_health(self, stage: Stage, snapshot: Snapshot, seconds: float) -> dict[str, Health]:
        """Ask the proxies, and log in to the devices that have none."""
        from .fleet.stage import collect_health

        return collect_health(stage, snapshot, seconds)

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Answer the master on a device's proxy."""
        from .proxy import handlers

        if operation == handlers.APPLY:
            return handlers.apply(minion, arguments["preview_first"]).to_wire()
        return super().handle(minion, operation, arguments)

    def converge(self, minion: Minion, scope: str, dry_run: bool) -> Result:
        """Apply the formula on a device's proxy."""
        from .proxy import handlers

        return handlers.run_formula(minion, dry_run)

    def check_health(self, minion: Minion, health: Health) -> None:
        """Read the device's version through its proxy."""
        from .settings.text import show_output

        health.reachable = False  # this stays if the call raises
        version = show_output.parse_version(minion.call("nodegrid.get_system_about"))
        health.reachable = True
        health.versions = [version] if version else []


class ProxyServicesProvider(Provider):
    """The ``salt-proxy`` services of a minion. A scope is that minion."""

    name = "nodegrid.proxies"
    models = {"nodegrid": NodegridProvider.models["nodegrid"]}
    formula = "nodegrid.proxies"
    position = 20
    extra = "nodegrid"
    packages = _PACKAGES
    programs = ("ssh", "scp", "systemctl")

    def applies(self, pillar: Pillar) -> bool:
        """Return whether the minion should run proxies. A proxy that shares its host's pillar should not."""
        is_proxy = get_mapping(pillar, "proxy").get("proxytype")
        return not is_proxy and get_mapping(pillar, "nodegrid").get("proxies") is not None

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def pillar_of(self, pillar: Pillar, scopes: Collection[str]) -> dict[str, Any]:
        """Return only ``nodegrid:proxies``."""
        return {"nodegrid": {"proxies": get_mapping(pillar, "nodegrid").get("proxies")}}

    def check_health(self, minion: Minion, health: Health) -> None:
        """Report each declared service that is not active."""
        from .proxy.services import service_states

        states = service_states(minion.pillar)
        health.problems = [f"{unit} is {state}." for unit, state in states.items() if state != "active"]


DEVICES = NodegridProvider()
PROVIDERS = [DEVICES, ProxyServicesProvider()]
