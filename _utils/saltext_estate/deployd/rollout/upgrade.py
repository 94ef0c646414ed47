"""
``deployd.rollout_step``: a host's side of a rollout.

The host rolls itself back when its upgrade fails, so a runner that is killed leaves no host broken. The
checkpoint stays until the runner's last health check, so a rerun can still roll back.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

import filelock

from saltext_estate.core.errors import EstateError, InputError, TransientError, log_failure
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.deployd.agent import bootstrap_grant, service
from saltext_estate.deployd.host import ROLLOUT_HOST, Host
from saltext_estate.deployd.package import dpkg

from . import checkpoints

log = logging.getLogger(__name__)

GRANT_SEAL_PURPOSE = "deployd grant"

_HEALTH_STATE_ID = "deployd-health"
_RECORD_STATE_ID = "deployd-record"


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

    def survey(self) -> dict[str, Any]:
        """Return what an upgrade would change, from a dry run of the formula."""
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
        changes, failures = self._apply_formula(test=True)
        health_problem = failures.pop(_HEALTH_STATE_ID, None)
        if health_problem:
            changes["health"] = describe_change(health_problem, "healthy")
        if host.record.get("checkpoint"):
            changes["upgrade"] = describe_change("not confirmed", "confirmed")
        needs_grant = self._needs_grant()
        if needs_grant:
            changes["grant"] = describe_change(None, "minted")
        return {
            "result": not failures,
            "comment": "\n".join(failures.values()),
            "goal": host.goal,
            "changes": changes,
            "needs_grant": needs_grant,
        }

    def _needs_grant(self) -> bool:
        return bootstrap_grant.needs_minting(self._host.declared_config, self._host.pillar_grant())

    def prepare(self, rollback: bool) -> dict[str, Any]:
        """
        Download the new package and the one for a rollback. Return a public key if the host needs a grant.

        The downloads come first, so that no grant is minted for a host that cannot use it.
        """
        host = self._host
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
        return {
            "result": True,
            "public_key": SealedReceiver(host.cachedir).new_public_key() if self._needs_grant() else None,
        }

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
        return checkpoints.take(host.declared_config)

    def upgrade(self, goals: Mapping[str, str], grants: Mapping[str, str], rollback: bool) -> dict[str, Any]:
        """Store a checkpoint, apply the formula and run a tick. ``goals`` and ``grants`` are by host."""
        host = self._host
        if goals.get(host.id) != host.goal:
            raise EstateError(
                "Its pillar has changed since the run began. Nothing was changed: run it again."
            )
        if host.id in grants:
            host.minted_grant = SealedReceiver(host.cachedir).unseal(grants[host.id], GRANT_SEAL_PURPOSE)
        retry_until(self._deadline, self._check_no_state_run, longest_pause=1)
        checkpoint = {**self._choose_checkpoint(), "target": host.declared_config.version, "goal": host.goal}
        host.record.put(checkpoint=checkpoint)
        changes: dict[str, Any] = {}
        try:
            changes, failures = self._apply_formula(test=False)
            if "tick" not in changes and set(failures) <= {_HEALTH_STATE_ID}:
                log.debug("The formula ran no tick, so one is run to show the agent's current health")
                failures = {}
                service.run_tick(host.declared_config)
                service.check_health(host.declared_config)
        except EstateError as error:
            log_failure(error)
            failures = {"": str(error)}
        if failures:
            return self._handle_failure("\n".join(failures.values()), rollback, changes)
        return {"result": True, "changes": changes}

    def check(self, final: bool, rollback: bool) -> dict[str, Any]:
        """Check the agent's health. A passed ``final`` check drops the checkpoint and the old package."""
        config = self._host.effective_config
        try:
            comment = service.check_health(config)
        except EstateError as error:
            log_failure(error)
            return self._handle_failure(str(error), rollback, None)
        if final:
            self._host.record.put(checkpoint=None)
            self._prune_cache(keep_version=dpkg.query_installed(config.package).version)
        return {"result": True, "comment": comment}

    def _prune_cache(self, keep_version: str | None) -> None:
        package_cache = self._host.package_cache
        package_cache.prune([keep_version and package_cache.registry_version(keep_version)])

    def _handle_failure(self, reason: str, rollback: bool, changes: dict[str, Any] | None) -> dict[str, Any]:
        """Roll back if that is allowed and possible, and return the step's failure with the host's state."""
        host = self._host
        checkpoint = host.record.get("checkpoint")
        if not (rollback and checkpoint):
            log.debug("Not rolling back: rollback=%s, has a checkpoint=%s", rollback, bool(checkpoint))
            return _failed_step(reason, "The host was not rolled back.", changes)
        host.record.put(changing=True)
        try:
            has_restored = checkpoints.restore(host.declared_config, host.package_cache, checkpoint)
        except EstateError as error:
            log_failure(error)
            return _failed_step(reason, f"The rollback failed too: {error}", changes)
        # Drop the failed package, since a corrected one may be uploaded under the same version.
        self._prune_cache(keep_version=checkpoint["version"])
        host.record.put(checkpoint=None, baseline=checkpoint.get("baseline"), changing=None)
        if not has_restored:
            return _failed_step(reason, "Its package and files are as before.", changes)
        return _failed_step(reason, self._check_after_rollback(checkpoint["version"]), {})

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

    def _check_no_state_run(self) -> None:
        state_runs = self._host.salt_functions["state.running"]()
        if state_runs:
            raise TransientError(f"{state_runs[0]}. Nothing was changed.")

    def _apply_formula(self, test: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """
        Apply the ``deployd`` SLS, and return its changes by step and its failures by state id.

        A state that failed only because its requisite did is left out.
        """
        context_token = ROLLOUT_HOST.set(self._host)
        try:
            # A highstate that starts meanwhile sees the rollout's lock, and leaves the agent alone.
            states = self._host.salt_functions["state.sls"]("deployd", test=test, concurrent=True)
        finally:
            ROLLOUT_HOST.reset(context_token)
        if not isinstance(states, dict):
            raise EstateError("\n".join(map(str, states)))
        changes: dict[str, Any] = {}
        failures = {}
        for state in sorted(states.values(), key=lambda state: state["__run_num__"]):
            if state["__id__"] == _RECORD_STATE_ID:
                # Its changes are already by step, and most repeat those of an earlier state.
                for step, step_changes in state["changes"].items():
                    changes.setdefault(step, step_changes)
            elif state["changes"]:
                # Merged, because the user's state and its group's have the same id.
                changes.setdefault(state["__id__"].removeprefix("deployd-"), {}).update(state["changes"])
            if state["result"] is False and "requisite failed" not in state["comment"]:
                failures[state["__id__"]] = state["comment"]
        log.debug("Formula with test=%s: changes in %s, failures in %s", test, list(changes), list(failures))
        return changes, failures


def _failed_step(reason: str, host_state: str, changes: dict[str, Any] | None) -> dict[str, Any]:
    return {"result": False, "comment": f"{reason}\n{host_state}", "changes": changes}
