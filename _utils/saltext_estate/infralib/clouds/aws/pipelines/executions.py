"""Drives one execution of a step's pipeline from its plan to the end of its apply."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds.aws.client.retries import PROPAGATION_SECONDS, is_role_error
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.pipelines import Phase
from saltext_estate.infralib.clouds.polling import poll_for

from .codepipeline import NOT_FOUND, Pipeline, StageStates, is_transition_enabled
from .declarations import APPROVAL_ACTION, APPROVE_STAGE, PipelineLayout
from .logs import BuildLogReader

log = logging.getLogger(__name__)

# How long to wait for a log after its build has ended. A plan's log is needed; any other is only shown.
_PLAN_LOG_SECONDS = 60
_OTHER_LOG_SECONDS = 10
_ALREADY_DECIDED = ("ApprovalAlreadyCompletedException", "InvalidApprovalTokenException")


def _action_result(action: dict[str, Any]) -> dict[str, Any]:
    return dict(action.get("output", {}).get("executionResult", {}))


def _action_state(stage_states: StageStates, stage: str, action: dict[str, Any]) -> dict[str, Any]:
    """Return the live state of ``action``, or ``{}`` if the stage shows that of another execution."""
    for action_state in stage_states.get(stage, {}).get("actionStates", []):
        latest: dict[str, Any] = action_state.get("latestExecution", {})
        if latest.get("actionExecutionId") == action["actionExecutionId"]:
            return latest
    return {}


class _Snapshot(NamedTuple):
    """An execution as one poll has found it."""

    status: str | None  # None if the execution does not exist
    actions: dict[str, dict[str, Any]]  # the last attempt of each action, by name

    def action_status(self, action: str) -> str | None:
        """Return an action's status, or None if it has not begun."""
        return self.actions.get(action, {}).get("status")

    @property
    def failed_result(self) -> dict[str, Any]:
        """The result of the first action that has failed, or ``{}``."""
        failed_actions = (action for action in self.actions.values() if action["status"] == "Failed")
        return next(map(_action_result, failed_actions), {})

    @property
    def failure_reason(self) -> str:
        """AWS's reason for the failure, on one line and without its full stop."""
        result = self.failed_result
        message = result.get("errorDetails", {}).get("message") or result.get("externalExecutionSummary", "")
        return " ".join(message.split()).rstrip(".")

    @property
    def is_role_failure(self) -> bool:
        """Whether the failure is one that a role causes while it is too new."""
        is_denied = self.failed_result.get("errorDetails", {}).get("code") == "PermissionError"
        return is_denied or is_role_error(self.failure_reason)


def require_enabled_transitions(layout: PipelineLayout, stage_states: StageStates, *stages: str) -> None:
    """
    Raise if the apply pipeline's transition into one of ``stages`` is disabled.

    This pack never disables those, so somebody did it on purpose, and it is not overridden.
    """
    for stage in stages:
        if not layout.is_destroy and not is_transition_enabled(stage_states.get(stage, {})):
            raise EstateError(
                f"The transition to the stage {stage} of the pipeline {layout.name} is disabled. Enable it "
                "in the console, and run again."
            )


class Execution:
    """
    One run of a step's pipeline.

    A destroy pipeline's transitions are normally disabled. They are enabled only while this execution has
    to pass through them.
    """

    def __init__(self, pipeline: Pipeline, layout: PipelineLayout, execution_id: str) -> None:
        self.id = execution_id
        self._pipeline = pipeline
        self._layout = layout
        self._timeout = pipeline.api.settings.timeouts.command
        self._title = f"Execution {execution_id} of the pipeline {layout.name}"
        self._enabled_stages: list[str] = []

    def _take_snapshot(self) -> _Snapshot:
        name = self._layout.name
        id_filter = {"pipelineExecutionId": self.id}
        not_found = (*NOT_FOUND, "ValidationException")  # an id from another executor is not a UUID
        response = self._pipeline.call("get_pipeline_execution", not_found, pipelineName=name, **id_filter)
        if not response:
            return _Snapshot(None, {})
        try:
            pages = self._pipeline.api.get_pages(
                "codepipeline", "list_action_executions", name, pipelineName=name, filter=id_filter
            )
        except ApiError as error:
            if error.code not in NOT_FOUND:
                raise
            pages = []
        attempts = [attempt for page in pages for attempt in page["actionExecutionDetails"]]
        attempts.sort(key=lambda attempt: attempt["startTime"])
        last_attempts = {attempt["actionName"]: attempt for attempt in attempts}
        status = response["pipelineExecution"]["status"]
        action_statuses = {action: attempt["status"] for action, attempt in last_attempts.items()}
        log.debug("%s is %s, with the actions %s", self._title, status, action_statuses)
        return _Snapshot(status, last_attempts)

    def _phase_of(self, snapshot: _Snapshot) -> Phase:
        apply_status = snapshot.action_status(self._layout.apply_stage)
        approval_status = snapshot.action_status(APPROVAL_ACTION)
        if snapshot.status == "Succeeded" or apply_status == "Succeeded":
            return "applied"
        if apply_status == "InProgress":
            return "applying"
        if snapshot.status != "InProgress" or apply_status or approval_status == "Failed":
            return "ended"
        if approval_status == "Succeeded":
            return "approved" if self._layout.is_destroy else "applying"
        return "waiting"

    def get_phase(self) -> Phase:
        """Return how far this execution has come."""
        return self._phase_of(self._take_snapshot())

    def _find_build_id(self, snapshot: _Snapshot, stage: str) -> str | None:
        """Return the id of a stage's build. While the build runs, only the pipeline's state may have it."""
        action = snapshot.actions.get(stage, {})
        build_id: str | None = _action_result(action).get("externalExecutionId")
        if build_id or snapshot.action_status(stage) != "InProgress":
            return build_id
        return _action_state(self._pipeline.get_stage_states(), stage, action).get("externalExecutionId")

    def _select_log(self, snapshot: _Snapshot, stage: str, log_reader: BuildLogReader) -> None:
        """Find the stream of a stage's build. It is read only once that has ended, to save calls."""
        has_stream = log_reader.stream and snapshot.action_status(stage) == "InProgress"
        build_id = None if has_stream else self._find_build_id(snapshot, stage)
        if build_id:
            log_reader.select_build(build_id)

    def _enable_destroy_transition(self, stage: str) -> None:
        if self._layout.is_destroy and stage not in self._enabled_stages:
            self._enabled_stages.append(stage)
            self._pipeline.enable_transition(stage)

    def _disable_destroy_transitions(self) -> None:
        self._pipeline.disable_transitions(*self._enabled_stages)
        self._enabled_stages.clear()

    @contextmanager
    def _disabling_transitions_afterwards(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            try:
                self._disable_destroy_transitions()
            except EstateError as error:
                log.warning("The next run has to disable the transitions of %s: %s", self._layout.name, error)
            raise
        self._disable_destroy_transitions()

    def _describe_failure(self, snapshot: _Snapshot, when: str, log_reader: BuildLogReader) -> str:
        status = "Failed" if snapshot.status == "InProgress" else snapshot.status
        outcome = f"ended as {status}" if status else "is not found"
        reason = f": {snapshot.failure_reason}" if snapshot.failure_reason else ""
        log_hint = f" Its log is the stream {log_reader.stream}." if log_reader.stream else ""
        return f"{self._title} {outcome} {when}{reason}.{log_hint}"

    def wait_for_plan(self, log_reader: BuildLogReader, has_plan_summary: Callable[[], bool]) -> None:
        """
        Wait until the execution reaches its approval, and read the plan's log.

        Raise TransientError if it failed before any build because its roles are too new.
        """
        plan_stage = self._layout.plan_stage
        must_appear_by = Deadline(PROPAGATION_SECONDS)
        with self._disabling_transitions_afterwards():
            self._enable_destroy_transition(plan_stage)
            self._enable_destroy_transition(APPROVE_STAGE)
            for _ in poll_for(self._timeout):
                snapshot = self._take_snapshot()
                self._select_log(snapshot, plan_stage, log_reader)
                # Somebody may have approved it already.
                if snapshot.action_status(APPROVAL_ACTION) in ("InProgress", "Succeeded"):
                    break
                if snapshot.status != "InProgress" and (snapshot.status or not must_appear_by.remaining):
                    log_reader.read_to_end(_OTHER_LOG_SECONDS)
                    message = self._describe_failure(snapshot, "before its approval", log_reader)
                    if not log_reader.stream and snapshot.is_role_failure:
                        raise TransientError(message)
                    raise EstateError(message)
            else:
                raise EstateError(
                    f"{self._title} has not planned within {self._timeout:g} s. It was left running, and is "
                    "not approved."
                )
        log_reader.read_to_end(_PLAN_LOG_SECONDS, has_plan_summary)
        if log_reader.last_error and not has_plan_summary():
            self.abandon()
            raise EstateError(
                f"{self._title} was stopped, as its log cannot be read. {log_reader.last_error}"
            )

    def _approve(self, snapshot: _Snapshot) -> None:
        stage_states = self._pipeline.get_stage_states()
        require_enabled_transitions(self._layout, stage_states, self._layout.apply_stage)
        token = _action_state(stage_states, APPROVE_STAGE, snapshot.actions[APPROVAL_ACTION]).get("token")
        if token:
            self._pipeline.call(
                "put_approval_result",
                _ALREADY_DECIDED,
                pipelineName=self._layout.name,
                stageName=APPROVE_STAGE,
                actionName=APPROVAL_ACTION,
                token=token,
                result={"status": "Approved", "summary": "Approved through saltext-estate."},
            )

    def apply(self, log_reader: BuildLogReader) -> None:
        """Approve the execution if it still waits, wait for its apply, and read that one's log."""
        apply_stage = self._layout.apply_stage
        with self._disabling_transitions_afterwards():
            for _ in poll_for(self._timeout):
                snapshot = self._take_snapshot()
                self._select_log(snapshot, apply_stage, log_reader)
                phase = self._phase_of(snapshot)
                has_begun = snapshot.action_status(apply_stage)
                if phase == "applied":
                    break
                if phase == "ended":
                    log_reader.read_to_end(_OTHER_LOG_SECONDS)
                    when = "in its apply" if has_begun else "before its apply"
                    raise EstateError(self._describe_failure(snapshot, when, log_reader))
                if has_begun:
                    self._disable_destroy_transitions()
                elif snapshot.action_status(APPROVAL_ACTION) == "InProgress":
                    self._approve(snapshot)
                    self._enable_destroy_transition(apply_stage)
                elif snapshot.action_status(APPROVAL_ACTION) == "Succeeded":
                    require_enabled_transitions(self._layout, self._pipeline.get_stage_states(), apply_stage)
                    self._enable_destroy_transition(apply_stage)
            else:
                raise EstateError(
                    f"{self._title} has not applied within {self._timeout:g} s. It was left running, and the "
                    "next run waits for it."
                )
        log_reader.read_to_end(_OTHER_LOG_SECONDS)

    def abandon(self) -> bool:
        """Stop the execution unless its apply has begun. Return whether this pipeline has it at all."""
        snapshot = self._take_snapshot()
        if self._phase_of(snapshot) in ("waiting", "approved"):
            self._pipeline.stop(self.id, "Its plan is not to be applied.")
        return snapshot.status is not None
