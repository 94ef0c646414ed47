"""What all the steps of one cluster's run share: the manager, progress, and a result for each row."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response

from .manager_client import VM_TIMEOUT_SECONDS, ManagerClient

log = logging.getLogger(__name__)

RUNNER_NAME = "rancher.provision"


def format_claim(manager: str, cluster_name: str) -> str:
    """Return the name under which a real run claims a cluster."""
    return f"the cluster {cluster_name} of {manager}"


def format_row_id(cluster_name: str) -> str:
    """Return the id of a cluster's own row."""
    return f"cluster {cluster_name}"


class StepFailedError(Exception):
    """Ends one cluster's run. The failure is already in its results."""


@dataclass
class Steps:
    """One dry or real run on a cluster. Its ``results`` have a row for it, and one for each node's minion."""

    opts: Mapping[str, Any]
    client: ManagerClient
    cluster_name: str
    timeouts: Mapping[str, float]
    dry_run: bool
    emit: progress.ProgressCallback

    def __post_init__(self) -> None:
        self.cluster_row_id = format_row_id(self.cluster_name)
        self.results = {self.cluster_row_id: Result()}

    @property
    def maintenance_seconds(self) -> float:
        """Return the time for a step that may drain a node, change its VM, and wait for the cluster."""
        return self.timeouts["drain"] + self.timeouts["active"] + VM_TIMEOUT_SECONDS

    def report_progress(self, line: str) -> None:
        """Show a line, unless this is a dry run."""
        if not self.dry_run:
            self.emit("stage", f"{self.cluster_name}: {line}", {"cluster": self.cluster_name})

    def add(self, row_id: str, result: Result) -> None:
        """Add a step's result to a row. Only a problem's comment is kept."""
        step_result = dataclasses.replace(result, comment="") if result.ok else result
        self.results[row_id] = Result.combine([self.results.get(row_id, Result()), step_result])

    def stop_if_failed(self) -> None:
        """Raise StepFailedError if any row has a problem."""
        if not all(result.ok for result in self.results.values()):
            raise StepFailedError

    def finish(self, work: Callable[[], object]) -> dict[str, Result]:
        """Call ``work`` until a step fails, and return the results."""
        try:
            work()
        except EstateError as error:
            log_failure(error)
            self.add(self.cluster_row_id, error.to_result())
        except StepFailedError:
            log.debug("A step of the cluster %s failed, so its later steps are skipped", self.cluster_name)
        return self.results

    def run(self, row_id: str, handler: str, seconds: float = 0, **arguments: Any) -> Response:
        """Run a handler on the manager, add its result to a row, and stop if it has failed."""
        seconds += self.timeouts["api"] * 6
        response = self.client.run_handler(handler, seconds, cluster=self.cluster_name, **arguments)
        self.add(row_id, Result.from_wire(response))
        self.stop_if_failed()
        return response
