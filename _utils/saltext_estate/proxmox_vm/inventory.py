"""Finds VMs. The cluster's resource list has every id at once, but names only after some seconds."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import rest_api

from .client import Client, Machine


class Inventory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.refresh()

    def refresh(self) -> None:
        listed = self._client.call("GET", "/cluster/resources", {"type": "vm"})
        self.entries: dict[int, dict[str, Any]] = {int(entry["vmid"]): entry for entry in listed}
        self.unreadable: dict[int, str] = {}  # VMs without a name, and why they cannot be asked for it
        self._named: dict[str, list[int]] = defaultdict(list)
        self._nameless: list[int] = []
        for vmid, entry in self.entries.items():
            if entry["type"] == "qemu":
                # The second is what a node reports for a VM whose clone has only begun.
                nameless = entry.get("name") in (None, f"VM {vmid}")
                (self._nameless if nameless else self._named[entry["name"]]).append(vmid)

    def listed(self, name: str) -> list[int]:
        return list(self._named.get(name, ()))

    def complete(self) -> None:
        """Ask the VMs that are listed without a name."""
        nameless, self._nameless = self._nameless, []
        down: dict[str, str] = {}
        for vmid in nameless:
            node = self.entries[vmid]["node"]
            try:
                if node not in down and (name := self._client.read(node, vmid).config.get("name")):
                    self.entries[vmid]["name"] = name
                    self._named[name].append(vmid)
            except rest_api.ApiError as err:
                if not _is_missing(err):
                    down[node] = str(err)
            if node in down:
                self.unreadable[vmid] = down[node]

    def read(self, vmid: int, again: bool = True) -> Machine | None:
        if not (entry := self.entries.get(vmid)) or entry["type"] != "qemu":
            return None
        try:
            return self._client.read(entry["node"], vmid)
        except rest_api.ApiError as err:
            if not (again and _is_missing(err)):
                raise
        self.refresh()  # it has moved, or is gone
        return self.read(vmid, again=False)

    def template(self, wanted: str) -> Machine:
        self.complete()
        ids = [int(wanted)] if wanted.isdigit() else self.listed(wanted)
        found = [machine for machine in map(self.read, ids) if machine]
        templates = [machine for machine in found if machine.is_template]
        if len(templates) > 1:
            raise EstateError(
                f"{format_names([str(one) for one in templates])} are all named {wanted}. Give the id."
            )
        if templates:
            return templates[0]
        if found:
            raise EstateError(f"{wanted} ({found[0]}) is not a template.")
        known = [entry["name"] for entry in self.entries.values() if entry.get("template")]
        hint = did_you_mean(wanted, known) or " The token sees only those on which it has VM.Audit."
        raise EstateError(f"There is no template {wanted}.{hint}")


def _is_missing(err: rest_api.ApiError) -> bool:
    """Proxmox gives this no status of its own."""
    return err.status == 500 and "does not exist" in str(err)
