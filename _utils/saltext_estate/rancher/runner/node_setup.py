"""Brings hosts into a cluster: waits for their minions, accepts their keys, and registers them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.config import Wave, Waves
from saltext_estate.core.waves.wave_run import WaveRun
from saltext_estate.rancher.pillar import KEY

from .minions.minion_waiter import MinionWaiter
from .registration import RegistrationExecutor
from .steps import RUNNER_NAME, Steps


class NodeSetup:
    """
    The steps for the nodes in ``cluster``, which is their cluster's entry in the response of ``describe``.

    ``vm_names`` has, by minion id, the VMs whose guest agent may vouch for a key.
    """

    def __init__(self, steps: Steps, cluster: Response, vm_names: dict[str, str]) -> None:
        self._steps = steps
        self._cluster = cluster
        self._vm_names = vm_names
        self.late_minions: list[str] = []  # in a dry run, those that would answer only in the real one

    def wait_for_minions(self, minions: list[str], expects_late_minions: bool = False) -> None:
        """Wait until the minions answer. A dry run asks once, and lists the keys that would be accepted."""
        steps = self._steps
        expected = [minion for minion in minions if minion not in self.late_minions]
        waiter = MinionWaiter(
            steps.opts, self._read_vm_key, self._accept_key, steps.report_progress, steps.dry_run
        )
        silent = waiter.wait_for(expected, Deadline(0 if steps.dry_run else steps.timeouts["minions"]))
        for minion, reason in silent.items():
            if expects_late_minions:
                self.late_minions.append(minion)
            elif steps.dry_run and minion in waiter.unverified:
                self.late_minions.append(minion)
                steps.add(minion, Result(warnings=[f"The apply will wait for {minion}: {reason}"]))
            else:
                steps.add(minion, Result.failure(f"Minion {minion} did not answer: {reason}"))
        steps.stop_if_failed()
        if steps.dry_run:
            for minion in waiter.without_accepted_key(self.late_minions):
                if minion in self._vm_names:
                    self._accept_key(minion)
            self.late_minions += waiter.accepted

    def _read_vm_key(self, minion: str) -> tuple[str | None, str]:
        """Return the minion key inside a node's VM, or None, and the reason to give for None."""
        client = self._steps.client
        if minion not in self._vm_names:
            return None, "it was not compared with the key in a VM (see accept_keys)"
        data, error = client.call_function("proxmox_vm.minion_key", 120, name=self._vm_names[minion])
        if error == salt_jobs.NO_ANSWER:  # no later step works without the manager, so stop waiting for keys
            raise EstateError(f"{client.minion}: {error}")
        reason = (error or data.get("comment") or "").rstrip(".")
        return data.get("key"), f"the key in its VM cannot be read: {reason}"

    def _accept_key(self, minion: str, write: Callable[[], object] | None = None) -> None:
        steps = self._steps
        recorder = Recorder(KEY, steps.cluster_name, steps.dry_run)
        with steps.client.on_master():
            attributes = {"": describe_change("waiting", "accepted")}
            recorder.create("key", minion, attributes, write, path=["minion key"])
        steps.add(minion, recorder.result())

    def register(self, minions: list[str], joined_minions: Collection[str] = ()) -> None:
        """
        Register all nodes in one wave, because Rancher builds nothing until it has every role.

        Those of ``joined_minions`` only get their labels and taints, for which no minion is asked.
        """
        steps = self._steps
        if not minions:
            return
        timeout = steps.timeouts["join"] + 120
        unasked = [*self.late_minions, *joined_minions]
        executor = RegistrationExecutor(
            steps.client, steps.cluster_name, self._cluster, unasked, steps.dry_run
        )
        if steps.dry_run:
            for minion, result in executor.survey(minions, Deadline(timeout)).items():
                steps.add(minion, result)
        else:
            settings = Waves(
                waves=[Wave(name="nodes", hosts=minions)], failure_budget="100%", timeout=timeout
            )
            journal = f"{steps.client.minion} {steps.cluster_name}"
            cachedir = Path(steps.opts["cachedir"])
            wave_run = WaveRun(
                RUNNER_NAME, journal, cachedir, settings, {"nodes": minions}, executor, steps.emit
            )
            report = wave_run.execute(())
            for minion in minions:
                result = wave_run.result_of(minion, report)
                if result.status != "waiting":
                    steps.add(minion, result)
        steps.stop_if_failed()
