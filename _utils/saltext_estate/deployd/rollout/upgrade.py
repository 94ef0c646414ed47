"""
A host's side of a rollout, for ``deployd.rollout_step`` and for a stage.

The host rolls itself back when its upgrade fails, so a runner that is killed leaves no host broken. The
checkpoint stays until the runner's last health check, so a rerun can still roll back.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import filelock

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import Change, describe_change, to_salt_changes
from saltext_estate.core.plan.recorder import result_of, run_unit
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.formula import StateResult
from saltext_estate.core.runtime.sealing import SealedReceiver, seal
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.deployd import changes, formula_run
from saltext_estate.deployd.agent import bootstrap_grant, service
from saltext_estate.deployd.host import ROLLOUT_HOST, Host
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.removal import leftovers

from . import checkpoints

log = logging.getLogger(__name__)

GRANT_SEAL_PURPOSE = "deployd grant"
GOAL_SEAL_PURPOSE = "deployd goal"

_HEALTH_STATE_ID = "deployd-health"
_FINAL_LEFTOVERS_STEP = "leftovers-final"
_LEFTOVER_STEPS = ("leftovers", _FINAL_LEFTOVERS_STEP)


def run_step(host: Host, name: str, timeout: float, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Run one step of a rollout, after waiting for any earlier step, such as that of a killed runner."""
    host_upgrade = HostUpgrade(host, Deadline(timeout))
    steps: dict[str, Callable[..., dict[str, Any]]] = {
        "survey": host_upgrade.survey,
        "prepare": host_upgrade.prepare,
        "upgrade": host_upgrade.upgrade,
        "check": host_upgrade.check,
    }
    if name not in steps:
        raise InputError(f"step: need one of {', '.join(steps)}.")
    try:
        with host.rollout_lock.acquire(timeout=timeout):
            log.debug("Running the rollout step %s", name)
            return steps[name](**arguments)
    except filelock.Timeout as error:
        raise EstateError(f"An earlier step of a rollout is still running after {timeout:.0f} s.") from error


class HostUpgrade:
    """The four steps of a rollout on one host. The runner sends their parameters by name."""

    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host = host
        self._deadline = deadline
        self._formula = formula_run.new(host.salt_functions, host.id)

    def survey(self, public_key: str = "", is_applying: bool = False) -> dict[str, Any]:
        """
        Return what an upgrade would change, and the host's goal sealed for the owner of ``public_key``.

        Without a key, as when it is called by hand, ``changes`` is nested as in a state's return. With
        ``is_applying``, the host records what pillar declares, since it gets no other step without changes.
        """
        host = self._host
        try:
            host.validate_pillar()
            if not host.in_wave:
                raise InputError(
                    "pillar deployd:rollout:waves: this host's own pillar does not name it, so a highstate "
                    "would upgrade it out of turn. Give the hosts the same deployd:rollout as the master."
                )
        except InputError as error:
            log_failure(error)
            return {"result": False, "invalid": True, "comment": str(error)}
        with context.activate(context.current_or_default()._replace(is_applying=is_applying)):
            result = self._preview()
        response = {"result": result.ok, "goal": host.keyed_goal, "needs_grant": self._needs_grant()}
        if not public_key:
            return {**response, "comment": result.comment, "changes": to_salt_changes(result.changes)}
        return {**result.to_wire(), **response, "sealed_goal": seal(public_key, host.goal, GOAL_SEAL_PURPOSE)}

    def _preview(self) -> Result:
        """Return what an upgrade would change, from a dry run of the formula."""
        host = self._host
        recorder = host.new_recorder(dry_run=True)
        states = self._run_formula(dry_run=True)
        result = _combine([state for state in states if state.id != _HEALTH_STATE_ID])
        unfinished = {}
        for state in states:
            if state.id == _HEALTH_STATE_ID and state.has_run and not state.result.ok:
                unfinished["health"] = describe_change(state.result.comment, "healthy")
        if host.record.get("checkpoint"):
            unfinished["upgrade"] = describe_change("not confirmed", "confirmed")
        if unfinished:
            result.changes.append(changes.describe_agent_run(recorder, host.declared_config, unfinished))
        if self._needs_grant():
            result.changes.append(self._describe_minting())
        if result.changes and not _runs_agent(result):
            result.changes.append(changes.describe_tick(recorder, host.declared_config).under("tick"))
        return result

    def _describe_minting(self) -> Change:
        recorder = self._host.new_recorder(dry_run=True)
        attributes = {"grant": describe_change(None, changes.MINTED)}
        return changes.describe_grant(recorder, self._host.declared_config, changes.MINTED, attributes)

    def _needs_grant(self) -> bool:
        return bootstrap_grant.needs_minting(self._host.declared_config, self._host.pillar_grant())

    def prepare(self, rollback: bool) -> dict[str, Any]:
        """
        Download the new package and the one for a rollback. Return a public key if the host needs a grant.

        The downloads and the check against a saved plan come first, so that no grant is minted for a host
        that cannot use it.
        """
        host = self._host
        needs_grant = self._needs_grant()
        if needs_grant and context.current_allowed() is not None:
            preview = self._preview()
            if not preview.ok:
                raise EstateError(preview.comment)
            enforcement.require_planned(preview.changes)
        old_version = self._choose_checkpoint()["version"]
        if not dpkg.is_same_release(old_version, host.declared_config.version):
            host.package_cache.fetch(host.declared_config.version)
            try:
                if old_version and rollback:
                    host.package_cache.fetch(host.package_cache.registry_version(old_version))
            except EstateError as error:
                raise EstateError(
                    f"A rollback to {old_version} would be impossible, so nothing was changed. Publish that "
                    f"version again, or set deployd:rollout:rollback to false.\n{error}"
                ) from error
        public_key = SealedReceiver(host.cachedir).new_public_key() if needs_grant else None
        return {**Result().to_wire(), "public_key": public_key}

    def _choose_checkpoint(self) -> checkpoints.Checkpoint:
        """
        Return the stored checkpoint of an interrupted upgrade, or else a new one.

        The stored one is dropped if the host is healthy and pillar has changed since. The host may then have
        run like this for months, and the stored checkpoint may be from before the first install.
        """
        host = self._host
        stored: checkpoints.Checkpoint | None = host.record.get("checkpoint")
        version = dpkg.query_installed(host.declared_config.package).version
        if (
            stored
            and (version == stored["version"] or dpkg.is_same_release(version, stored["target"]))
            and (stored["goal"] == host.goal or not service.get_status(host.effective_config)["result"])
        ):
            log.debug("Reusing the checkpoint of %s from an unconfirmed upgrade", stored["version"])
            return stored
        log.debug("Taking a new checkpoint of %s", version)
        return checkpoints.take(host.declared_config, host.open_ownership(dry_run=True))

    def upgrade(self, goals: Mapping[str, str], grants: Mapping[str, str], rollback: bool) -> dict[str, Any]:
        """Store a checkpoint, apply the formula and run a tick. ``goals`` and ``grants`` are by host."""
        host = self._host
        if goals.get(host.id) != host.keyed_goal:
            raise EstateError(
                "Its pillar has changed since the run began. Nothing was changed: run it again."
            )
        retry_until(self._deadline, self._formula.require_no_state_run, longest_pause=1)

        def work(dry_run: bool) -> Result:
            return self._preview() if dry_run else self._apply(grants.get(host.id), rollback)

        return run_unit(work, dry_run=False).to_wire()

    def _apply(self, sealed_grant: str | None, rollback: bool) -> Result:
        host = self._host
        config = host.declared_config
        if sealed_grant:
            host.minted_grant = SealedReceiver(host.cachedir).unseal(sealed_grant, GRANT_SEAL_PURPOSE)
        host.record.put(checkpoint={**self._choose_checkpoint(), "target": config.version, "goal": host.goal})
        result = Result()
        try:
            states = self._run_formula(dry_run=False)
            result = _combine(states)
            failed_ids = {state.id for state in states if state.has_run and not state.result.ok}
            if not _runs_agent(result) and failed_ids <= {_HEALTH_STATE_ID}:
                log.debug("The formula ran no tick, so one is run to show the agent's current health")
                recorder = host.new_recorder(dry_run=False)
                tick = changes.describe_tick(recorder, config).under("tick")
                recorder.apply(tick, lambda: service.run_tick(config))
                result = Result(changes=[*result.changes, tick], warnings=result.warnings)
                service.check_health(config)
        except EstateError as error:
            log_failure(error)
            result = replace(error.to_result(), changes=result.changes, invalid=False)
        return result if result.ok else self._handle_failure(result, rollback)

    def check(self, final: bool, rollback: bool) -> dict[str, Any]:
        """Check the agent's health. A passed ``final`` check confirms the upgrade."""
        config = self._host.effective_config
        try:
            comment = service.check_health(config)
        except EstateError as error:
            log_failure(error)
            return self._handle_failure(Result.failure(str(error)), rollback).to_wire()
        return (self._confirm(comment) if final else Result(comment)).to_wire()

    def _confirm(self, comment: str) -> Result:
        """Drop the checkpoint and the old package, and remove the leftovers that a rollback would need."""
        host = self._host
        host.record.put(checkpoint=None)
        self._prune_cache(keep_version=dpkg.query_installed(host.declared_config.package).version)
        recorder = host.new_recorder(dry_run=False)
        with self._in_turn():
            result = result_of(lambda: recorder.run(partial(leftovers.remove_irreversible, host)))
        result = result.under(_FINAL_LEFTOVERS_STEP)
        if not result.ok:
            return _with_host_state(result, "The upgrade itself is confirmed, and was not rolled back.")
        return replace(result, comment=comment)

    def _prune_cache(self, keep_version: str | None) -> None:
        package_cache = self._host.package_cache
        package_cache.prune([keep_version and package_cache.registry_version(keep_version)])

    def _handle_failure(self, failure: Result, rollback: bool) -> Result:
        """Roll back if that is allowed and possible, and return the step's failure with the host's state."""
        host = self._host
        checkpoint = host.record.get("checkpoint")
        if not (rollback and checkpoint):
            log.debug("Not rolling back: rollback=%s, has a checkpoint=%s", rollback, bool(checkpoint))
            return _with_host_state(failure, "The host was not rolled back.")
        host.record.put(changing=True)
        recorder = host.new_recorder(dry_run=False)
        try:
            ownership = host.open_ownership(dry_run=False)
            with context.activate(context.PlanContext()):  # a plan does not limit the undoing of its changes
                has_restored = checkpoints.restore(
                    host.declared_config, recorder, host.package_cache, ownership, checkpoint
                )
        except EstateError as error:
            log_failure(error)
            return _with_host_state(failure, f"The rollback failed too: {error}")
        # Drop the failed package, since a corrected one may be uploaded under the same version.
        self._prune_cache(keep_version=checkpoint["version"])
        host.record.put(checkpoint=None, baseline=checkpoint.get("baseline"), changing=None, installing=None)
        if not has_restored:
            return _with_host_state(failure, "Its package and files are as before.")
        undone = replace(failure, changes=[], rolled_back=True)
        return _with_host_state(undone, self._check_after_rollback(checkpoint["version"]))

    def _check_after_rollback(self, version: str | None) -> str:
        """Run a tick on the restored version, and return a sentence about its health."""
        if version is None:
            return "The package was removed again."
        try:
            service.run_tick(self._host.effective_config)
        except EstateError as error:  # the health check below reports it
            log_failure(error)
        try:
            service.check_health(self._host.effective_config)
        except EstateError as error:
            log_failure(error)
            return f"Rolled back to {version}, but it is not healthy there either: {error}"
        return f"Rolled back to {version}, where it is healthy."

    def _run_formula(self, dry_run: bool) -> list[StateResult]:
        """Apply the SLS. A highstate that starts meanwhile sees the rollout's lock, and skips the agent."""
        with self._in_turn():
            return self._formula.run_states(dry_run)

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Let the host follow its pillar during the block, although it is in a wave."""
        context_token = ROLLOUT_HOST.set(self._host)
        try:
            yield
        finally:
            ROLLOUT_HOST.reset(context_token)


def _combine(states: list[StateResult]) -> Result:
    """Return one result for the states, with only the warnings on leftovers. The rest are for highstate."""
    warnings = [text for state in states if state.name in _LEFTOVER_STEPS for text in state.result.warnings]
    return replace(formula_run.combine(states), warnings=warnings)


def _runs_agent(result: Result) -> bool:
    return any(change.address.kind == changes.AGENT for change in result.changes)


def _with_host_state(failure: Result, host_state: str) -> Result:
    return replace(failure, comment=f"{failure.comment}\n{host_state}", status="failed")
