"""
What a system whose nodes run on VMs may ask of the system that manages those VMs.

Systems do not import each other, so a cluster gets this from ``Provider.open_machines``.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from saltext_estate.core.plan.changes import Diff


def possible_vm_names(hosts: Iterable[str]) -> set[str]:
    """Return the names, in lower case, that a host's VM can have: its own, with or without the domain."""
    return {name.lower() for host in hosts for name in (host, host.partition(".")[0])}


class VmState(NamedTuple):
    """A declared VM, and what it needs beyond changes in place."""

    identity: Any  # tells it from a later VM of the same name
    description: str
    pending_options: list[str]  # those that await a restart, now or once pillar has been applied
    rebuild_changes: dict[str, Diff]  # the declared keys that only a new VM can have


class VirtualMachines(Protocol):
    """One minion's VMs. No method checks a saved plan: the caller has a change that covers each write."""

    def find_present(self, hosts: Iterable[str]) -> str | None:
        """Return the name of the VM that pillar declares for a host with these names."""

    def find_deletable(self, hosts: Iterable[str], recorded_name: str | None) -> str | None:
        """Return a host's VM if pillar lets it be deleted, and it is absent, dropped or ``recorded_name``."""

    def missing_consent_to_restart(self, name: str) -> str:
        """Return what the operator must do before the VM may be restarted, or an empty string."""

    def missing_consent_to_replace(self, name: str) -> str:
        """Return what the operator must do before the VM may be replaced, or an empty string."""

    def read(self, name: str) -> VmState | None:
        """Return a declared VM's state, or None if it does not exist."""

    def declaration(self, name: str) -> Any:
        """Return all that a new VM would be made from, with its secrets, for a plan to bind."""

    def is_gone(self, name: str) -> bool:
        """Return whether it is certain that no VM has this name."""

    def check_replaceable(self, name: str, temporary_name: str | None) -> None:
        """Raise EstateError unless a new VM can replace this one, with a temporary one meanwhile."""

    def restart(self, name: str) -> None:
        """Restart the VM if options await that, and return once it runs with them."""

    def create(self, name: str, temporary_for: str | None = None) -> None:
        """Ensure that the declared VM runs, or else a temporary VM that is like ``temporary_for``."""

    def destroy(self, name: str, identity: Any = None) -> None:
        """Delete the VM with its disks, unless it is gone or is another than that of ``identity``."""
