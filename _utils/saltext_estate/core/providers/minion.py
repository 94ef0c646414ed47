"""A minion's side of a stage: what a provider gets there, and the job that calls it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from salt.exceptions import CommandExecutionError

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import locks
from saltext_estate.core.runtime import pillar_loader, rpc

from . import job_terms
from .discovery import find_provider

log = logging.getLogger(__name__)


@dataclass
class Minion:
    """The ``__opts__``, ``__grains__`` and ``__salt__`` of the minion that runs a job."""

    opts: Mapping[str, Any]
    grains: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]
    pillarenv: str | None = None  # if not its own

    @classmethod
    def with_pillar(
        cls,
        opts: Mapping[str, Any],
        functions: Mapping[str, Callable[..., Any]],
        pillar: pillar_loader.Pillar,
    ) -> Minion:
        """Return the minion of a job that has its pillar already."""
        minion = cls(opts, opts.get("grains", {}), functions)
        minion.pillar = pillar
        return minion

    @property
    def id(self) -> str:
        """The minion's id. In a deltaproxy, only the grains are sure to have it."""
        return str(self.grains["id"] if self.opts.get("subproxy") else self.opts["id"])

    @cached_property
    def pillar(self) -> pillar_loader.Pillar:
        """The pillar, rendered once for this job. It may hold ``_errors``."""
        opts = {**self.opts, "pillarenv": self.pillarenv} if self.pillarenv else self.opts
        return pillar_loader.render_pillar(opts, self.grains, self.id)

    def call(self, function: str, **arguments: Any) -> Any:
        """Call an execution function. Raises EstateError if it is missing or fails."""
        if function not in self.functions:
            raise EstateError(f"{function} is not available. See estate.doctor.")
        try:
            return self.functions[function](**arguments)
        except CommandExecutionError as error:
            raise EstateError(error.error) from error


def handle_request(minion: Minion, request: Mapping[str, Any]) -> rpc.Response:
    """Answer ``StageRun.call``: have a provider do one operation, under the master's terms."""
    provider = find_provider(request["system"])
    terms = request["terms"][minion.id]
    log.debug("Running %s of %s for the stage %s", request["operation"], provider.name, request["stage"])

    def handle() -> Mapping[str, Any]:
        with ExitStack() as stack:
            if request["queue_seconds"]:  # a job of a killed apply may still be running
                name = hashing.sha256_of_json([minion.id, request["stage"]])
                busy_message = "A job of an earlier apply is still running. See saltutil.running."
                lock_path = Path(minion.opts["cachedir"], "estate", "stages", f"{name}.lock")
                stack.enter_context(locks.file_lock(lock_path, request["queue_seconds"], busy_message))
            stack.enter_context(job_terms.accept(terms, minion.opts["cachedir"]))
            return provider.handle(minion, request["operation"], request["arguments"])

    minion.pillarenv = terms["pillarenv"]
    with ExitStack() as stack:
        if minion.pillarenv:
            stack.enter_context(pillar_loader.restoring_cached_pillar(minion.opts, minion.grains, minion.id))
        response = rpc.run_handler(handle)
        return response | job_terms.prove_pillar(terms, provider, lambda: minion.pillar)
