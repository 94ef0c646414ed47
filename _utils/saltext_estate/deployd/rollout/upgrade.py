"""
A host's part in a rollout.

The host puts itself back when its upgrade fails, so a runner that is killed leaves none broken. Its
checkpoint stays until the runner's last health check, so a rerun can still go back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import filelock

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.deployd.agent import bootstrap_grant, service
from saltext_estate.deployd.host import MOVING, Host
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.record import Record

from . import checkpoints

PURPOSE = "deployd grant"

_HEALTH = "deployd-health"
_RECORD = "deployd-record"


class _Busy(EstateError):
    pass


def step(host: Host, name: str, timeout: float, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Waits for an earlier step, which may be that of a runner since killed."""
    move = Move(host, Deadline(timeout))
    steps: dict[str, Callable[..., dict[str, Any]]] = {
        "survey": move.survey,
        "prepare": move.prepare,
        "upgrade": move.upgrade,
        "check": move.check,
    }
    if name not in steps:
        raise InputError(f"step: need one of {', '.join(steps)}.")
    try:
        with host.lock.acquire(timeout=timeout):
            return steps[name](**arguments)
    except filelock.Timeout:
        raise EstateError(f"An earlier step of a rollout is still running after {timeout:.0f} s.") from None


class Move:
    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host, self._deadline = host, deadline

    def survey(self) -> dict[str, Any]:
        host = self._host
        try:
            host.validate_pillar()
            if not host.in_wave:
                raise InputError(
                    "pillar deployd:rollout:waves: this host's own pillar does not name it, so a highstate "
                    "would upgrade it out of turn. Give the hosts the same deployd:rollout as the master."
                )
        except InputError as err:
            return {"result": False, "invalid": True, "comment": str(err)}
        changes, failures = self._formula(test=True)
        if unhealthy := failures.pop(_HEALTH, None):
            changes["health"] = describe_change(unhealthy, "healthy")
        if Record(host.wanted).get("checkpoint"):
            changes["upgrade"] = describe_change("not confirmed", "confirmed")
        if needs_grant := self._needs_grant():
            changes["grant"] = describe_change(None, "minted")
        return {
            "result": not failures,
            "comment": "\n".join(failures.values()),
            "goal": host.goal,
            "changes": changes,
            "needs_grant": needs_grant,
        }

    def _needs_grant(self) -> bool:
        return bootstrap_grant.is_needed(self._host.wanted, self._host.pillar_grant())

    def prepare(self, rollback: bool) -> dict[str, Any]:
        """Download first, so that no grant is minted for a host that cannot use it."""
        host, version = self._host, self._way_back()["version"]
        if not dpkg.same(version, host.wanted.version):
            host.packages.fetch(host.wanted.version)
            try:
                if version and rollback:
                    host.packages.fetch(host.packages.release_of(version))
            except EstateError as err:
                raise EstateError(
                    f"There would be no way back to {version}, so nothing was changed. Publish that version "
                    f"again, or set deployd:rollout:rollback to false.\n{err}"
                ) from None
        return {
            "result": True,
            "public_key": SealedReceiver(host.cachedir).new_public_key() if self._needs_grant() else None,
        }

    def _way_back(self) -> checkpoints.Checkpoint:
        """
        The checkpoint of an upgrade that was cut off outranks whatever that upgrade left, unless that is
        healthy and pillar has moved on: it may have run for months, and the checkpoint may have no agent.
        """
        host = self._host
        saved: checkpoints.Checkpoint | None = Record(host.wanted).get("checkpoint")
        now = dpkg.installed(host.wanted.package).version
        if (
            saved
            and (now == saved["version"] or dpkg.same(now, saved["target"]))
            and (saved["goal"] == host.goal or not service.status(host.target)["result"])
        ):
            return saved
        return checkpoints.take(host.wanted)

    def upgrade(self, goals: Mapping[str, str], grants: Mapping[str, str], rollback: bool) -> dict[str, Any]:
        host = self._host
        if goals.get(host.id) != host.goal:
            raise EstateError(
                "Its pillar has changed since the run began. Nothing was changed: run it again."
            )
        if host.id in grants:
            host.minted = SealedReceiver(host.cachedir).unseal(grants[host.id], PURPOSE)
        retry(self._check_no_state_run, _Busy, self._deadline, longest_pause=1)
        saved = {**self._way_back(), "target": host.wanted.version, "goal": host.goal}
        Record(host.wanted).put(checkpoint=saved)
        changes: dict[str, Any] = {}
        try:
            changes, failures = self._formula(test=False)
            if "tick" not in changes and set(failures) <= {_HEALTH}:  # only a new tick shows how it is now
                failures = {}
                service.tick(host.wanted)
                service.check_health(host.wanted)
        except EstateError as err:
            failures = {"": str(err)}
        if failures:
            return self._fail("\n".join(failures.values()), rollback, changes)
        return {"result": True, "changes": changes}

    def check(self, final: bool, rollback: bool) -> dict[str, Any]:
        target = self._host.target
        try:
            comment = service.check_health(target)
        except EstateError as err:
            return self._fail(str(err), rollback, None)
        if final:
            Record(target).put(checkpoint=None)
            self._cache_only(dpkg.installed(target.package).version)
        return {"result": True, "comment": comment}

    def _cache_only(self, version: str | None) -> None:
        packages = self._host.packages
        packages.prune([version and packages.release_of(version)])

    def _fail(self, reason: str, rollback: bool, changes: dict[str, Any] | None) -> dict[str, Any]:
        wanted = self._host.wanted
        record = Record(wanted)
        saved = record.get("checkpoint")
        if not (rollback and saved):
            return {"result": False, "comment": f"{reason}\nIt was left as it is.", "changes": changes}
        record.put(changing=True)
        try:
            restored = checkpoints.restore(wanted, self._host.packages, saved)
        except EstateError as err:
            return {"result": False, "comment": f"{reason}\nGoing back failed too: {err}", "changes": changes}
        self._cache_only(saved["version"])  # the release may be mended and uploaded again
        record.put(checkpoint=None, baseline=saved.get("baseline"), changing=None)
        if not restored:
            return {
                "result": False,
                "comment": f"{reason}\nIts package and files are as before.",
                "changes": changes,
            }
        return {
            "result": False,
            "comment": f"{reason}\n{self._after_restore(saved['version'])}",
            "changes": {},
        }

    def _after_restore(self, version: str | None) -> str:
        if version is None:
            return "The package was removed again."
        with suppress(EstateError):  # the health check tells
            service.tick(self._host.target)
        try:
            service.check_health(self._host.target)
        except EstateError as err:
            return f"Put back on {version}, but it is not healthy there either: {err}"
        return f"Put back on {version}, where it is healthy."

    def _check_no_state_run(self) -> None:
        if running := self._host.functions["state.running"]():
            raise _Busy(f"{running[0]}. Nothing was changed.")

    def _formula(self, test: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """The changes by step, and the failures by state id, without those that only follow from another."""
        token = MOVING.set(self._host)
        try:
            # A highstate that starts meanwhile sees our lock, and leaves the agent alone.
            states = self._host.functions["state.sls"]("deployd", test=test, concurrent=True)
        finally:
            MOVING.reset(token)
        if not isinstance(states, dict):
            raise EstateError("\n".join(map(str, states)))
        changes: dict[str, Any] = {}
        failures = {}
        for state in sorted(states.values(), key=lambda state: state["__run_num__"]):
            if state["__id__"] == _RECORD:  # its changes are by step, and most repeat an earlier state's
                for step_name, step_changes in state["changes"].items():
                    changes.setdefault(step_name, step_changes)
            elif state["changes"]:
                # The user and its group share an id.
                changes.setdefault(state["__id__"].removeprefix("deployd-"), {}).update(state["changes"])
            if state["result"] is False and "requisite failed" not in state["comment"]:
                failures[state["__id__"]] = state["comment"]
        return changes, failures
