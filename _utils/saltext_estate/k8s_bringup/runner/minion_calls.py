"""The two ways in which the master reaches ``handlers.py``: for the system's own runner, and for a stage."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import salt.utils.minions

from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime import pillar_loader, rpc, salt_jobs
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.waiting import Deadline


class MinionCalls(Protocol):
    """What ``BringupExecutor`` needs of the master."""

    has_saved_plan: bool

    def call(
        self, hosts: list[str], handler: str, deadline: Deadline, arguments: Arguments, on_behalf_of: str = ""
    ) -> dict[str, Response]:
        """Run a handler on hosts. With ``on_behalf_of``, they get that host's share of a saved plan."""

    def render_pillar(self, host: str) -> Pillar:
        """Return a host's pillar as the master renders it."""


class DutyCalls:
    """The calls of ``salt-run k8s_bringup.run``, which no plan limits."""

    has_saved_plan = False

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = opts

    def call(
        self, hosts: list[str], handler: str, deadline: Deadline, arguments: Arguments, on_behalf_of: str = ""
    ) -> dict[str, Response]:
        """Run a handler through ``k8s_bringup.duty``."""
        client = salt_jobs.JobClient(self._opts)
        return rpc.call_minions(client, hosts, "k8s_bringup.duty", deadline, name=handler, given=arguments)

    def render_pillar(self, host: str) -> Pillar:
        """Render a host's pillar with the grains that the master has cached."""
        grains = salt.utils.minions.get_minion_data(host, dict(self._opts))[1] or {"id": host}
        return pillar_loader.render_pillar({**self._opts, "file_client": "local"}, grains, host)


class StageCalls:
    """The calls of a stage of ``estate``."""

    def __init__(self, stage_run: StageRun) -> None:
        self._stage_run = stage_run
        self.has_saved_plan = stage_run.allowed is not None

    def call(
        self, hosts: list[str], handler: str, deadline: Deadline, arguments: Arguments, on_behalf_of: str = ""
    ) -> dict[str, Response]:
        """Run a handler under the stage's terms."""
        return self._stage_run.call(hosts, handler, deadline, arguments, on_behalf_of=on_behalf_of)

    def render_pillar(self, host: str) -> Pillar:
        """Return a host's pillar from the stage's snapshot."""
        return self._stage_run.snapshot.pillars.get(host, {})
