"""The state that all VMs of one run share: the validated pillar, the connection and the resource list."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.plan import ownership
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until

from .client import Machine, ProxmoxClient
from .config import ProxmoxConfig
from .inventory import Inventory
from .nodes.lookup import NodeLookup
from .pillar import KEY
from .record import VmRecord

log = logging.getLogger(__name__)


class VmMatches(NamedTuple):
    """The result of looking up a VM by name."""

    managed: Machine | None  # the VM whose ownership mark has this name
    unmanaged: list[Machine]  # VMs that have this name, but not the mark


class Cluster:
    """
    A Proxmox cluster, for the length of one job or state run.

    ``nodes`` keeps the VMs of Kubernetes nodes from harm. It is None when their own cluster works on them.
    """

    def __init__(
        self,
        config: ProxmoxConfig,
        opts: Mapping[str, Any],
        nodes: NodeLookup | None,
        *,
        may_migrate: bool = True,
        may_restart: bool = False,
    ) -> None:
        self.nodes = nodes
        self.may_migrate = may_migrate
        self.may_restart = may_restart
        self.failed_restart: str | None = None  # the VM that this run has restarted, and that is not back
        self.config = config
        self.client = ProxmoxClient(config)
        self.deletable_names = set(config.allow_delete)
        # The ids that pillar declares. Those that this run allocates are added.
        self.reserved_vmids = {vm.vmid for vm in config.vms.values() if vm.vmid}
        self.started_clone_tasks: set[str] = set()  # by this run
        self.vmids_to_delete: set[int] = set()  # those that this run deletes, or would delete
        self.taken_over: dict[int, Machine] = {}  # adopted or renamed by this run, with the new mark
        self._opts = opts
        self._records_folder = Path(
            opts["cachedir"], "estate/proxmox_vm", hashing.sha256_hex(config.url)[:12]
        )

    def close(self) -> None:
        """Close the connection."""
        self.client.close()

    @functools.cached_property
    def inventory(self) -> Inventory:
        """Return the cluster's resource list, which is fetched on first use."""
        return Inventory(self.client)

    @functools.cached_property
    def marked_vms(self) -> list[Machine]:
        """Return each VM with a mark, whoever manages it. On first use, this reads every VM that it can."""
        inventory = self.inventory
        inventory.fetch_missing_names()
        vmids = [vmid for vmid in inventory.entries if vmid not in inventory.unreadable]
        machines = filter(None, map(inventory.read_vm, vmids))
        return [machine for machine in machines if machine.mark and not machine.is_template]

    def open_ownership(self, name: str, dry_run: bool) -> ownership.OwnershipRecord:
        """Return the record of what pillar has driven in the VM ``name``."""
        return ownership.open_file(self._opts, KEY, name, dry_run)

    def dropped_names(self) -> list[str]:
        """Return the VMs that are on record, and that pillar no longer declares."""
        return [name for name in ownership.scopes_with_files(self._opts, KEY) if name not in self.config.vms]

    def is_being_replaced(self, name: str) -> bool:
        """Return whether the VM must be left to the unfinished replacement of a node."""
        return bool(self.nodes and self.nodes.is_being_replaced(name))

    def holds_back_deletion(self, name: str, recorder: Recorder) -> bool:
        """Return True, with a warning, if the VM must stay because a cluster still has it as a node."""
        return bool(self.nodes and self.nodes.holds_back_deletion(name, recorder))

    def new_name_of(self, name: str) -> str | None:
        """Return the declared VM that has ``name`` as its ``renamed_from``, if there is one."""
        return next((new_name for new_name, vm in self.config.vms.items() if vm.renamed_from == name), None)

    def record(self, name: str) -> VmRecord:
        """Return this minion's stored record of the VM ``name``."""
        return VmRecord(self._records_folder, name)

    def find_vm(self, name: str) -> VmMatches:
        """Look up a VM by its listed name, its recorded id and its declared id."""
        declared = self.config.vms.get(name)
        likely_vmids = {self.record(name).read().get("vmid"), declared.vmid if declared else None}
        vmids = {*self.inventory.vmids_named(name), *filter(None, likely_vmids)}
        matches = self._read_matches(name, vmids)
        if not matches.managed:
            self.inventory.fetch_missing_names()
            more_vmids = set(self.inventory.vmids_named(name)) - vmids
            if more_vmids:
                matches = self._read_matches(name, vmids | more_vmids)
        log.debug(
            "Looked up %s: managed: %s, unmanaged ids: %s",
            name,
            matches.managed,
            [machine.vmid for machine in matches.unmanaged],
        )
        return matches

    def _read_matches(self, name: str, vmids: set[int]) -> VmMatches:
        """Read the VMs with these ids, and tell the managed one from those that only share its name."""
        machines = [machine for machine in map(self.inventory.read_vm, sorted(vmids)) if machine]
        managed = [machine for machine in machines if machine.mark.get("name") == name]
        if len(managed) > 1:
            duplicates = format_names([str(machine) for machine in managed])
            raise EstateError(f"{duplicates} are all marked as {name}. Keep only one.")
        if managed and managed[0].is_template:
            raise EstateError(f"{name} ({managed[0]}) has been made a template, so it is left alone.")
        unmanaged = [
            machine for machine in machines if machine not in managed and machine.config.get("name") == name
        ]
        return VmMatches(managed[0] if managed else None, unmanaged)

    def wait_until_unlocked(self, vmid: int, seconds: float) -> Machine | None:
        """Wait until Proxmox holds no lock on a VM. Return the VM as it is then, or None if it is gone."""

        def read_unlocked() -> Machine | None:
            machine = self.inventory.read_vm(vmid)
            if machine and machine.config.get("lock"):
                raise TransientError(
                    f"{machine} is still locked ({machine.config['lock']}) after {seconds:g} s. "
                    f"Run again later, or if no task is running, use qm unlock {vmid}."
                )
            return machine

        return retry_until(Deadline(seconds), read_unlocked, longest_pause=2)
