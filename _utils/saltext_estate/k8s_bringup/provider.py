"""Kubernetes controllers and workers, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.providers.base import (
    CONVERGE,
    FORGET,
    Health,
    PillarPath,
    Provider,
    Requirement,
    get_mapping,
)

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.plan.result import Result
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageRun
    from saltext_estate.core.runtime.pillar_loader import Pillar

_KUBEADM_ARGUMENT_KEYS = {"extraArgs", "kubeletExtraArgs"}  # their values must be text


class BringupProvider(Provider):
    """The nodes of kubeadm clusters. A scope is a host."""

    name = "k8s_bringup"
    models = {"k8s_bringup": "saltext_estate.k8s_bringup.config:BringupConfig"}
    formula = "k8s_bringup"
    position = 40
    after = ("proxmox_vm",)
    settings_key = "k8s_bringup:run"
    packages = (Requirement("kubernetes", "kubernetes", "31"),)
    programs = ("kubeadm", "kubelet", "systemctl", "ip", "flock")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def annotation_at(self, path: PillarPath) -> Any:
        """Also describe the arguments in ``kubeadm_config``."""
        from saltext_estate.core.config.validation import Text

        if path[1:2] == ("kubeadm_config",) and _KUBEADM_ARGUMENT_KEYS & set(path[2:-1]):
            return Text
        return super().annotation_at(path)

    def prepare(self, stage: Stage, snapshot: Snapshot) -> None:
        """Add the controller and the workers of ``k8s_bringup:run``, if the stage has any of them."""
        from .runner.stage import prepare

        prepare(stage, snapshot)

    def claimed_hosts(self, stage: Stage, snapshot: Snapshot) -> Collection[str]:
        """Also claim the controllers, which work for the other nodes even if they are not selected."""
        from .config import RunSettings

        controllers = stage.waves.controller_ids if isinstance(stage.waves, RunSettings) else []
        return {*stage.hosts, *controllers}

    def run(self, run: StageRun) -> None:
        """Take the cluster of ``k8s_bringup:run`` through its waves, and apply the formula to other hosts."""
        from .runner.stage import run_stage

        run_stage(run)

    def forget(self, run: StageRun, patterns: Collection[str]) -> None:
        """Also forget the nodes of workers, which are on their controller's record."""
        from .runner.stage import forget_nodes

        super().forget(run, patterns)
        forget_nodes(run, patterns)

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Also answer the requests in ``handlers.py``."""
        if operation != CONVERGE and "k8s_bringup.duty" not in minion.functions:  # the imports would fail
            raise EstateError("k8s_bringup is not available. See estate.doctor.")
        if operation in (CONVERGE, FORGET):
            return super().handle(minion, operation, arguments)

        from .host.context import Host
        from .runner import handlers

        return handlers.handle(
            Host.from_opts(minion.pillar, minion.opts, minion.functions), operation, arguments
        )

    def converge(self, minion: Minion, scope: str, dry_run: bool) -> Result:
        """Apply the formula. A controller that no ``k8s_bringup:run`` names has lost any workers it had."""
        result = super().converge(minion, scope, dry_run)
        if not result.ok or "run" in get_mapping(minion.pillar, self.name):
            return result

        from .host.context import Host
        from .removal import workers

        host = Host.from_opts(minion.pillar, minion.opts, minion.functions)
        recorder = host.new_recorder(dry_run)
        workers.list_dropped(host, recorder, ())
        result.changes += recorder.changes
        result.warnings += recorder.warnings
        return result

    def forget_in_scope(self, minion: Minion, scope: str, patterns: Collection[str], dry_run: bool) -> Result:
        """Drop what ``patterns`` match from the host's record. That needs no pillar."""
        from .host.context import Host
        from .removal import forget

        host = Host.from_opts({}, minion.opts, minion.functions)
        return host.new_recorder(dry_run).run(partial(forget.forget_on_host, host, patterns=patterns))

    def check_health(self, minion: Minion, health: Health) -> None:
        """Report certificates and versions. The controller reports the problems of all nodes."""
        status = minion.call("k8s_bringup.status")
        health.certificates = status["certificates"]
        health.versions = [node["version"] for node in status["nodes"].values() if node["version"]]

        from .host.context import Host
        from .pillar import as_worker

        pillar = minion.pillar if self.name in minion.pillar else as_worker(minion.pillar)
        if not Host.from_opts(pillar, minion.opts, minion.functions).is_worker:
            certificate_names = tuple(health.certificates)  # their expiry has its own section
            health.problems = [
                problem for problem in status["problems"] if not problem.startswith(certificate_names)
            ]


PROVIDER = BringupProvider()
PROVIDERS = [PROVIDER]
