"""How the master reaches a manager and its nodes, when no plan is involved."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.salt_jobs import JobClient, Reply
from saltext_estate.core.waiting import Deadline

VM_TIMEOUT_SECONDS = 3600


@dataclass
class ManagerClient:
    """Sends Salt jobs from the master to the manager, and to the nodes of its clusters."""

    jobs: JobClient
    minion: str  # the manager's id

    def call_function(self, function: str, seconds: float, **arguments: Any) -> Reply:
        """Run an execution function that changes nothing on the manager."""
        return self.jobs.run([self.minion], function, Deadline(seconds), **arguments)[self.minion]

    def run_handler(self, handler: str, seconds: float = 600, **arguments: Any) -> Response:
        """Run one of ``rancher.handlers`` on the manager."""
        return self.run_handler_on([self.minion], handler, seconds, **arguments)[self.minion]

    def run_handler_on(
        self, minions: list[str], handler: str, seconds: float, **arguments: Any
    ) -> dict[str, Response]:
        """Run one of ``rancher.handlers`` on these minions, and return their responses by minion id."""
        deadline = Deadline(seconds)
        return rpc.call_minions(self.jobs, minions, "rancher.duty", deadline, name=handler, given=arguments)

    def converge_vms(self, names: list[str], dry_run: bool) -> dict[str, Result]:
        """Converge those of these VMs that the manager declares. Raises EstateError if none was reached."""
        response = self.run_handler("vms", VM_TIMEOUT_SECONDS, names=names, test=dry_run)
        if not response["result"]:
            raise EstateError(response["comment"])
        return {name: Result.from_wire(vm) for name, vm in response["vms"].items()}

    def is_vm_targeted(self, name: str) -> bool:
        """Return whether this run may read and change the VM."""
        return True

    def find_excluded_vms(self) -> list[str]:
        """Return the manager's declared VMs that this run must leave alone."""
        return []

    def delete_vm(self, name: str, dry_run: bool) -> Result:
        """Delete the VM of a node that has been removed. Only a stage does."""
        return Result()

    def on_master(self) -> AbstractContextManager[None]:
        """Return the block in which the master makes changes of its own."""
        return nullcontext()
