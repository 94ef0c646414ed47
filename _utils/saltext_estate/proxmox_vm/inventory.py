"""
Finds VMs through the cluster's resource list.

The list shows a new VM's id at once, but its name only after some seconds.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.net.rest_api import ApiError

from .client import Machine, ProxmoxClient

log = logging.getLogger(__name__)


class Inventory:
    """A snapshot of the resource list, indexed by id and by name."""

    def __init__(self, client: ProxmoxClient) -> None:
        self._client = client
        self.refresh()

    def refresh(self) -> None:
        """Fetch the resource list again."""
        resources = self._client.request("GET", "/cluster/resources", {"type": "vm"})
        self.entries: dict[int, dict[str, Any]] = {int(entry["vmid"]): entry for entry in resources}
        self.unreadable: dict[int, str] = {}  # VMs whose name could not be fetched, each with the reason
        self._vmids_by_name: dict[str, list[int]] = defaultdict(list)
        self._nameless_vmids: list[int] = []
        for vmid, entry in self.entries.items():
            if entry["type"] != "qemu":
                continue
            # A node reports "VM 100" for a VM whose clone has only just started.
            if entry.get("name") in (None, f"VM {vmid}"):
                self._nameless_vmids.append(vmid)
            else:
                self._vmids_by_name[entry["name"]].append(vmid)
        log.debug("Proxmox lists %d guests. Without a name: %s", len(self.entries), self._nameless_vmids)

    @property
    def may_be_incomplete(self) -> bool:
        """Return whether a VM that was not found may exist: the token sees none, or a node is down."""
        return not self.entries or bool(self.unreadable)

    def vmids_named(self, name: str) -> list[int]:
        """Return the ids of the VMs that are so far known to have this name."""
        return list(self._vmids_by_name.get(name, ()))

    def fetch_missing_names(self) -> None:
        """Read each VM that is listed without a name. A node that fails once is not asked again."""
        nameless_vmids = self._nameless_vmids
        self._nameless_vmids = []
        errors_by_node: dict[str, str] = {}
        for vmid in nameless_vmids:
            node = self.entries[vmid]["node"]
            if node not in errors_by_node:
                try:
                    self._fetch_name(node, vmid)
                except ApiError as error:
                    log_failure(error)
                    if not _is_vm_missing(error):
                        errors_by_node[node] = str(error)
            if node in errors_by_node:
                self.unreadable[vmid] = errors_by_node[node]

    def _fetch_name(self, node: str, vmid: int) -> None:
        name = self._client.read_vm(node, vmid).config.get("name")
        if name:
            self.entries[vmid]["name"] = name
            self._vmids_by_name[name].append(vmid)

    def read_vm(self, vmid: int, follow_migration: bool = True) -> Machine | None:
        """Read a VM from the node that it is listed on. Return None if no such VM is listed."""
        entry = self.entries.get(vmid)
        if not entry or entry["type"] != "qemu":
            return None
        try:
            return self._client.read_vm(entry["node"], vmid)
        except ApiError as error:
            if not (follow_migration and _is_vm_missing(error)):
                raise
        log.debug("VM %s is no longer on %s: it has moved or been deleted", vmid, entry["node"])
        self.refresh()
        return self.read_vm(vmid, follow_migration=False)

    def find_template(self, name_or_id: str) -> Machine:
        """Return the one template with this name or id, or raise EstateError."""
        self.fetch_missing_names()
        vmids = [int(name_or_id)] if name_or_id.isdigit() else self.vmids_named(name_or_id)
        machines = [machine for machine in map(self.read_vm, vmids) if machine]
        templates = [machine for machine in machines if machine.is_template]
        if len(templates) > 1:
            duplicates = format_names([str(template) for template in templates])
            raise EstateError(f"{duplicates} are all named {name_or_id}. Give the id.")
        if templates:
            return templates[0]
        if machines:
            raise EstateError(f"{name_or_id} ({machines[0]}) is not a template.")
        template_names = [entry["name"] for entry in self.entries.values() if entry.get("template")]
        hint = did_you_mean(name_or_id, template_names)
        hint = hint or " The token sees only templates on which it has VM.Audit."
        raise EstateError(f"There is no template {name_or_id}.{hint}")


def _is_vm_missing(error: ApiError) -> bool:
    """Return whether the node does not have the VM. Proxmox has no status code for this."""
    return error.status == 500 and "does not exist" in str(error)
