"""Applies one of the pack's formulas to minions, as the work of a wave."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.runtime.salt_jobs import JobClient, Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey


def _is_state(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"__run_num__", "result", "changes", "comment"}


class Formula:
    def __init__(self, opts: Mapping[str, Any], sls: str) -> None:
        self._jobs, self._sls = JobClient(opts), sls

    def run(self, hosts: list[str], deadline: Deadline, test: bool) -> dict[str, Reply]:
        """Each reply has ``changes`` by state, and ``warnings``. It waits for a running highstate."""
        replies = self._jobs.run(hosts, "state.apply", deadline, mods=self._sls, test=test, queue=True)
        return {host: self._read(reply) for host, reply in replies.items()}

    def _read(self, reply: Reply) -> Reply:
        if not all(map(_is_state, reply.data.values())):
            return Reply({}, str(reply.data.get("comment", reply.data)))
        tags = sorted(reply.data, key=lambda tag: reply.data[tag]["__run_num__"])
        states = [reply.data[tag] for tag in tags]
        warnings = [warning for state in states for warning in state.get("warnings", ())]
        changes: dict[str, Any] = {}
        for tag, state in zip(tags, states, strict=True):
            if state["changes"] or state["result"] is None:
                name = state.get("__id__", tag).removeprefix(f"{self._sls.replace('_', '-')}-")
                if name in changes:  # one id may have several states, such as a group and its user
                    name += f" ({tag.partition('_|-')[0]})"
                changes[name] = state["changes"] or state["comment"]
        # A state that only follows from a failed one has not run.
        faults = [
            one["comment"] for one in states if one["result"] is False and one.get("__state_ran__", True)
        ]
        faults = faults or [one["comment"] for one in states if one["result"] is False]
        return Reply({"changes": changes, "warnings": warnings}, reply.error or "\n".join(faults))

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        return {
            host: HostSurvey("", data.get("changes", {}), error, warnings=data.get("warnings", ()))
            for host, (data, error) in self.run(hosts, deadline, test=True).items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        return {
            host: HostResult(not error, error, data.get("changes"), data.get("warnings"))
            for host, (data, error) in self.run(hosts, deadline, test=False).items()
        }

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        """The states have read back what they changed."""
        return dict.fromkeys(hosts, HostResult(True))
