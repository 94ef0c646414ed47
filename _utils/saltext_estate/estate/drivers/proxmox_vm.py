"""The VMs of each minion that manages a Proxmox cluster."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.runtime.salt_jobs import JobClient
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.pillar_checks import node_vms
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import ChangePath
from saltext_estate.estate.stages import Stage

from .base import Driver

_WAIT = 4 * 3600  # seconds. Each clone has a deadline of its own.


class Machines(Driver):
    def __init__(self, census: PillarSnapshot, stage: Stage) -> None:
        super().__init__(census, stage)
        findings = Diagnostics()
        for host in self.hosts:
            node_vms.check_across_minions(census.pillars, host, findings)
        findings.raise_errors()

    @property
    def held(self) -> Collection[str]:
        """Each VM has a lock on its minion instead."""
        return ()

    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        return path == ("vm",) and new is None

    def converge(self, approved: list[str]) -> None:
        replies = JobClient(self.opts).run(self.hosts, "proxmox_vm.converge", Deadline(_WAIT), test=self.dry)
        for host, (data, error) in replies.items():
            if error:
                self.row(host).set_status("failed", error)
            for name, machine in data.get("vms", {}).items():
                self.add(host, machine["changes"], name)
                self.row(host).notes += [f"{name}: {warning}" for warning in machine.get("warnings", ())]
                if not machine["result"]:
                    self.row(host).set_status("failed", f"{name}: {machine['comment']}")


DRIVER = Machines
