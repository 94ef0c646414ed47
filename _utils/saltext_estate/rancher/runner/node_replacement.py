"""Takes a node through its replacement, from the phase that is on record."""

from __future__ import annotations

import copy
import dataclasses

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.rancher.maintenance.replacement_record import Replacement, to_temporary

from .manager_client import ManagerClient
from .minions import minion_keys
from .node_setup import NodeSetup
from .steps import Steps


def require_unused_ids(steps: Steps, temporary_minions: list[str]) -> None:
    """Refuse a temporary node's minion id if a host has it, since that would join, and then lose its key."""
    for minion in temporary_minions:
        if minion_keys.read(steps.opts, minion):
            raise EstateError(
                f"A replacement needs the minion id {minion} for a while, but the master has a key under it. "
                "If no host uses that key, delete it with salt-key -d."
            )


def replace(steps: Steps, cluster: Response, name: str, minion: str, can_accept_keys: bool) -> None:
    """
    Replace the node ``name``, and add the outcome to the row of its ``minion``.

    Before each step, the manager checks the replacement as a whole against the saved plan. The steps are not
    in the plan one by one, so only their failures are reported.
    """
    seconds = steps.timeouts["api"] * 6
    response = steps.client.run_handler("begin_replacement", seconds, cluster=steps.cluster_name, node=name)
    result = Result.from_wire(response)
    if result.ok:
        inner_steps = dataclasses.replace(steps)
        replacer = _Replacer(inner_steps, cluster, Replacement(**response["replacement"]), can_accept_keys)
        outcome = Result.combine(inner_steps.finish(replacer.run).values())
        if not outcome.ok:
            advice = f"The replacement of {name} is unfinished. The next apply goes on with it."
            result = Result.failure(f"{outcome.comment}\n{advice}")
    steps.add(minion, result)
    steps.stop_if_failed()


@dataclasses.dataclass
class _Replacer:
    steps: Steps
    cluster: Response
    replacement: Replacement
    can_accept_keys: bool

    def run(self) -> None:
        replacement = self.replacement
        name = replacement.node
        temporary_minion = to_temporary(replacement.minion)
        if replacement.phase == "preparing" and replacement.has_temporary:
            self._do("create_temporary_vm", f"adding the temporary node {to_temporary(name)}")
            self._add_node(to_temporary(name), temporary_minion, to_temporary(replacement.vm))
        if replacement.phase in ("preparing", "removing"):
            self._do("remove_old_node", f"removing the old node {name} and its VM")
            minion_keys.delete(self.steps.opts, replacement.minion)
        if replacement.phase != "cleaning":
            self._do("create_new_vm", f"adding the new node {name}")
            self._add_node(name, replacement.minion, replacement.vm)
        if replacement.has_temporary:
            self._do("remove_temporary_node", f"removing the temporary node {to_temporary(name)} and its VM")
            minion_keys.delete(self.steps.opts, temporary_minion)
        self._do("end_replacement", f"{name} has been replaced")

    def _do(self, handler: str, line: str) -> None:
        steps = self.steps
        steps.report_progress(line)
        steps.run(self.replacement.minion, handler, steps.maintenance_seconds, node=self.replacement.node)

    def _add_node(self, name: str, minion: str, vm: str) -> None:
        client = self.steps.client
        steps_without_plan = copy.copy(self.steps)  # it shares the results
        steps_without_plan.client = ManagerClient(client.jobs, client.minion)
        vm_names = {minion: vm} if self.can_accept_keys else {}
        setup = NodeSetup(steps_without_plan, {**self.cluster, "nodes": {minion: name}}, vm_names)
        setup.wait_for_minions([minion])
        self.steps.run(minion, "check_replacement", node=self.replacement.node)
        setup.register([minion])
        steps_without_plan.run(minion, "node_ready", self.steps.timeouts["active"], node=name)
