"""What all drivers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.validation import ModelT
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import CATCH_ALL, Wave, Waves
from saltext_estate.estate.config import KEY
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import ChangePath, Row
from saltext_estate.estate.stages import Stage

from .formula import Formula


class Driver(ABC):
    """Making one checks the stage's settings, and touches nothing."""

    waves: Waves | None = None  # those that pillar declares
    beside: Collection[Stage] = ()  # all the stages of the command

    def __init__(self, census: PillarSnapshot, stage: Stage) -> None:
        self.census, self.stage, self.opts = census, stage, census.opts
        self.pillar_id = stage.settings.pillar_id or self.opts["id"]
        self.hosts = stage.hosts  # each gets a row
        self._rows: dict[str, Row] = {}
        self.dry = True

    @property
    def gates(self) -> dict[str, str]:
        """Their questions, by wave."""
        named = zip(self.waves.names, self.waves.waves, strict=True) if self.waves else ()
        return {name: wave.gate for name, wave in named if wave.gate}

    @property
    def held(self) -> Collection[str]:
        """The hosts that its waves claim."""
        return self.hosts

    def settings_under(self, key: str, model: type[ModelT]) -> ModelT | None:
        """A mistyped ``pillar_id`` would otherwise take the hosts past their waves and gates."""
        found = self.census.settings_under(key, model, self.pillar_id)
        if found is None and self.stage.settings.pillar_id:
            where = f"pillar {KEY}:stages:{self.stage.name}:pillar_id"
            raise InputError(f"{where}: the pillar of {self.pillar_id} has no {key}.")
        return found

    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        return False

    @abstractmethod
    def converge(self, approved: list[str]) -> None:
        """Fills in the rows."""

    def run(self, dry: bool, approved: Collection[str] = ()) -> list[Row]:
        """``approved`` names waves."""
        self.dry, self._rows = dry, {}
        try:
            if self.hosts:
                self.converge(list(approved))
        except EstateError as err:
            for host in [host for host in self.hosts if host not in self._rows] or self.hosts:
                self.row(host).set_status("failed", str(err))
        return [self.row(host) for host in self.hosts]

    def all(self, status: str, comment: str) -> list[Row]:
        """The rows of a stage that did not run."""
        stage, hosts = self.stage, self.hosts or ([""] if status == "failed" else [])
        return [Row(stage.system, stage.name, host).set_status(status, comment) for host in hosts]

    def row(self, host: str) -> Row:
        if host not in self._rows:
            self._rows[host] = Row(self.stage.system, self.stage.name, host)
        return self._rows[host]

    def add(self, host: str, changes: Mapping[str, Any], label: str = "") -> None:
        self.row(host).add_changes(changes, self.dry, self.destroys, label)

    def take_whole(self, hosts: Collection[str], key: str) -> None:
        """The waves under ``key`` put their hosts in order themselves, so they cannot be split."""
        if others := sorted(
            set(hosts) & set(self.census.hosts_by_system[self.stage.system]) - set(self.stage.hosts)
        ):
            raise InputError(
                f"pillar {KEY}:stages:{self.stage.name}: this takes some hosts of {key}, "
                f"but not {format_names(others)}. One stage must have them all."
            )
        self.hosts = list(dict.fromkeys([*hosts, *self.stage.hosts]))

    def take_waves(self, report: Report, gates: Mapping[str, str], members: Collection[str] = ()) -> None:
        """``members`` should all be in the report, but a runner's globs match only accepted keys."""
        for host in (host for host in members if host not in report.results):
            self.row(host).set_status("failed", f"{NO_ANSWER} It has no accepted key.")
        for host, result in report.results.items():
            row, status = self.row(host), result["status"]
            # Those of a host that waits at a gate have not been made.
            self.add(host, result["changes"] if status != "pending" else {})
            row.notes += result.get("warnings", ())
            gate = gates.get(result["wave"])
            if gate and status in ("would change", "pending"):
                name = f"{self.stage.name}/{result['wave']}"
                row.approvals[name] = f"{gate}\nTo pass: salt-run estate.apply approve={name}"
            if status in ("failed", "unknown"):
                row.set_status("failed", result["comment"] or report.summary)
            elif status == "pending":
                row.set_status("pending")
            elif status == "waiting":
                is_fault = report.status == "failed" and not report.failed
                row.set_status(
                    *(("failed", report.summary) if is_fault else ("waiting", "Its wave was not reached."))
                )

    def take_formula(self, sls: str, hosts: list[str]) -> None:
        """For hosts that are in no wave: what highstate would do to them, all at once."""
        if not hosts:
            return
        waves = Waves(waves=[Wave(name="all", hosts=[CATCH_ALL])], failure_budget="100%", timeout=3600)
        report = wave_run.run_waves(
            self.opts,
            "estate.stage",
            self.stage.name,
            waves,
            {"all": hosts},
            Formula(self.opts, sls),
            approve=None,
            test=self.dry,
        )
        self.take_waves(report, {})
