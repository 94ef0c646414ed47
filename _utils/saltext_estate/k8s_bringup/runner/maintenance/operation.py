"""What the maintenance runners share: the controllers as they stand, calls that raise, and the report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import change_log, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import claims
from saltext_estate.k8s_bringup.config import RunSettings
from saltext_estate.k8s_bringup.runner.bringup import load_settings
from saltext_estate.k8s_bringup.runner.controllers import choose_leader
from saltext_estate.k8s_bringup.runner.minion_calls import DutyCalls


@dataclass
class Operation:
    """One dry or real run on a cluster. Each host that it works on gets a row."""

    opts: Mapping[str, Any]
    runner: str
    settings: RunSettings
    dry_run: bool
    emit: progress.ProgressCallback
    controllers: dict[str, Response] = field(default_factory=dict)  # the responses of ``inspect``, in order
    results: dict[str, Result] = field(default_factory=dict)

    def call_all(self, hosts: Iterable[str], handler: str, **arguments: Any) -> dict[str, Response]:
        """Run a handler on these hosts at once, and return their responses in the same order."""
        hosts = list(hosts)
        responses = DutyCalls(self.opts).call(hosts, handler, Deadline(self.settings.timeout), arguments)
        return {host: responses[host] for host in hosts}

    def require_all(self, hosts: Iterable[str], handler: str, **arguments: Any) -> dict[str, Response]:
        """Like ``call_all``, but raise EstateError if any of them fails."""
        return _require_success(self.call_all(hosts, handler, **arguments))

    def call(self, host: str, handler: str, **arguments: Any) -> Response:
        """Run a handler on one host. Raises EstateError if it fails."""
        return self.require_all([host], handler, **arguments)[host]

    def inspect(self, needs_all: bool, allows_restore: bool = False) -> None:
        """Ask the controllers how they stand. With ``needs_all``, each must answer and have the cluster."""
        ids = self.settings.controller_ids
        self.controllers = self.call_all(ids, "inspect", controllers=ids)
        if needs_all or not self.members:
            _require_success(self.controllers)
            for host in self.controllers.keys() - self.members:
                raise EstateError(f"{host} has no cluster. Bring it up with k8s_bringup.run first.")
        if len({self.controllers[host]["ca"] for host in self.members}) > 1:
            raise EstateError(
                "The controllers belong to different clusters. Check k8s_bringup:run:controllers."
            )
        if not allows_restore and any(self.controllers[host]["is_restoring"] for host in self.members):
            raise EstateError("A restore is unfinished. Run salt-run k8s_bringup.restore again.")

    @property
    def members(self) -> list[str]:
        """Return the controllers that have answered, and have the cluster."""
        return [host for host, response in self.controllers.items() if response.get("has_cluster")]

    def choose_leader(self, hosts: Iterable[str]) -> str:
        """Return the one of these members that is to work on the cluster's API."""
        return choose_leader({host: self.controllers[host] for host in hosts})

    def claim(self, hosts: Iterable[str]) -> AbstractContextManager[None]:
        """Return a block in which no other run may change these hosts. A dry run claims none."""
        folder = Path(self.opts["cachedir"], "estate", "claims")
        return claims.claim(folder, [] if self.dry_run else list(hosts), self.runner)

    def show(self, host: str, line: str) -> None:
        """Show a line of progress, unless this is a dry run."""
        if not self.dry_run:
            self.emit("step", f"{host}: {line}", {"host": host})

    def add(self, host: str, result: Result) -> None:
        """Add a result to a host's row, and what was changed to the history."""
        self.results[host] = Result.combine([self.results.get(host, Result()), result])
        if not self.dry_run:
            change_log.append_results({host: result})

    def report(self, work: Callable[[], str]) -> Report:
        """Claim the controllers, and call ``work``, which returns the summary."""
        has_failed = False
        try:
            with self.claim(self.settings.controller_ids):
                summary = work()
        except EstateError as error:
            log_failure(error)
            has_failed = True
            summary = str(error)
        failed = [host for host, result in self.results.items() if not result.ok]
        rows = {host: self._build_row(result) for host, result in self.results.items()}
        if has_failed or failed:
            return Report("failed", summary, rows, failed)
        has_changes = any(result.changes for result in self.results.values())
        return Report("changes" if self.dry_run and has_changes else "ok", summary, rows, [])

    def _build_row(self, result: Result) -> dict[str, Any]:
        status = ("would change" if self.dry_run else "changed") if result.changes else "unchanged"
        return {
            "result": result.ok,
            "status": status if result.ok else "failed",
            "comment": "\n".join(filter(None, [result.comment, *result.warnings])),
            "changes": to_salt_changes(result.changes),
        }


def _require_success(responses: dict[str, Response]) -> dict[str, Response]:
    failures = [
        f"{host}: {response['comment']}" for host, response in responses.items() if not response["result"]
    ]
    if failures:
        raise EstateError("\n".join(failures))
    return responses


@contextmanager
def start(
    opts: Mapping[str, Any], runner: str, controller: Any, pillar_id: Any, test: Any
) -> Iterator[Operation]:
    """Yield the operation of a runner, from its arguments as Salt parsed them."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    settings = load_settings(opts, controller, pillar_id)
    with progress.progress_reporter(opts, runner) as emit:
        yield Operation(opts, runner, settings, dry_run, emit)
