"""What the VMs of one run share: the checked pillar, the connection and the resource list."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry

from .client import Busy, Client, Machine
from .config import ProxmoxConfig
from .inventory import Inventory
from .record import Record


class Found(NamedTuple):
    ours: Machine | None
    namesakes: list[Machine]


class Cluster:
    def __init__(self, config: ProxmoxConfig, cachedir: str) -> None:
        self.config, self.client = config, Client(config)
        self.deletable = set(config.allow_delete)
        self.spoken_for = {vm.vmid for vm in config.vms.values() if vm.vmid}  # and the ids that this run drew
        self.tasks: set[str] = set()  # the clones that this run began
        self._folder = Path(cachedir, "estate/proxmox_vm", hashing.sha256_hex(config.url)[:12])

    def close(self) -> None:
        self.client.close()

    @functools.cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.client)

    def record(self, name: str) -> Record:
        return Record(self._folder, name)

    def find(self, name: str) -> Found:
        declared = self.config.vms.get(name)
        hints = {self.record(name).read().get("vmid"), declared.vmid if declared else None}
        ids = {*self.inventory.listed(name), *filter(None, hints)}
        found = self._sort(name, ids)
        if not found.ours:
            self.inventory.complete()
            if more := set(self.inventory.listed(name)) - ids:
                return self._sort(name, ids | more)
        return found

    def _sort(self, name: str, ids: set[int]) -> Found:
        machines = [machine for machine in map(self.inventory.read, sorted(ids)) if machine]
        ours = [machine for machine in machines if machine.mark.get("name") == name]
        if len(ours) > 1:
            raise EstateError(
                f"{format_names([str(one) for one in ours])} are all marked as {name}. Keep only one."
            )
        if ours and ours[0].is_template:
            raise EstateError(f"{name} ({ours[0]}) has been made a template, so it is left alone.")
        others = [one for one in machines if one not in ours and one.config.get("name") == name]
        return Found(ours[0] if ours else None, others)

    def unlocked(self, vmid: int, seconds: float) -> Machine | None:
        def look() -> Machine | None:
            if (machine := self.inventory.read(vmid)) and (lock := machine.config.get("lock")):
                raise Busy(
                    f"{machine} is still locked ({lock}) after {seconds:g} s. Run again later, "
                    f"or if no task is running, use qm unlock {vmid}."
                )
            return machine

        return retry(look, Busy, Deadline(seconds), longest_pause=2)
