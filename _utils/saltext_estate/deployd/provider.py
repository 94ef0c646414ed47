"""deployd hosts, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import CONVERGE, FORGET, Health, Provider

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.plan.result import Result
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageRun
    from saltext_estate.core.runtime.pillar_loader import Pillar


class DeploydProvider(Provider):
    """Hosts that run the deployd agent. A scope is a host."""

    name = "deployd"
    models = {"deployd": "saltext_estate.deployd.config:DeploydConfig"}
    formula = "deployd"
    position = 30
    after = ("proxmox_vm",)
    settings_key = "deployd:rollout"
    programs = ("dpkg", "systemctl")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def prepare(self, stage: Stage, snapshot: Snapshot) -> None:
        """Give the stage the rollout's waves, if it has any of their hosts."""
        from .stage import prepare

        prepare(stage, snapshot)

    def run(self, run: StageRun) -> None:
        """Take the hosts in a wave through the rollout, and then apply the formula to the others."""
        from . import stage

        stage.run(run)

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Apply the formula while no highstate does, forget leftovers, or run one step of a rollout."""
        from . import formula_run, stage_lock
        from .host import Host
        from .rollout import upgrade

        if operation == FORGET:
            return super().handle(minion, operation, arguments)
        if operation == CONVERGE:
            formula = formula_run.new(minion.functions, minion.id)
            with stage_lock.hold(Path(minion.opts["cachedir"]), formula.require_no_state_run):
                return super().handle(minion, operation, arguments)
        host = Host.for_job(minion.pillar, minion.opts, minion.functions)
        return upgrade.run_step(host, operation, arguments["wait"], arguments["given"])

    def converge(self, minion: Minion, scope: str, dry_run: bool) -> Result:
        """Apply the formula to a host that is in no wave."""
        from . import formula_run

        return formula_run.combine(formula_run.new(minion.functions, scope).run_states(dry_run))

    def check_health(self, minion: Minion, health: Health) -> None:
        """Report the agent's version and problems."""
        status = minion.call("deployd.status")
        health.versions = [status["version"]] if status["version"] else []
        health.problems = status["problems"]


PROVIDERS = [DeploydProvider()]
