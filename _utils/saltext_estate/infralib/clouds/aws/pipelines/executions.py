"""Drives one execution of a step's pipeline from its plan to its end."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds.aws.client.retries import SETTLING, is_about_role
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.pipelines import Phase
from saltext_estate.infralib.clouds.polling import polls

from .codepipeline import NOT_FOUND, Pipeline, Stages, is_open
from .declarations import APPROVAL, APPROVE, Route
from .logs import Tail

log = logging.getLogger(__name__)

_LATE_PLAN, _LATE_LOG = 60, 10  # seconds for which a log is awaited after its build
_DECIDED = ("ApprovalAlreadyCompletedException", "InvalidApprovalTokenException")


class TooEarly(EstateError):
    """It failed before any build, since the roles are too new."""


def _result(action: dict[str, Any]) -> dict[str, Any]:
    return dict(action.get("output", {}).get("executionResult", {}))


class _View(NamedTuple):
    status: str | None  # nothing, if it is not found
    actions: dict[str, dict[str, Any]]  # the last try of each

    def of(self, action: str) -> str | None:
        return self.actions.get(action, {}).get("status")

    @property
    def failure(self) -> dict[str, Any]:
        return next((_result(one) for one in self.actions.values() if one["status"] == "Failed"), {})

    @property
    def reason(self) -> str:
        failure = self.failure
        said = failure.get("errorDetails", {}).get("message") or failure.get("externalExecutionSummary", "")
        return " ".join(said.split()).rstrip(".")


def check_open(way: Route, stages: Stages, *needed: str) -> None:
    """In the pipeline that applies, a disabled transition is its owner's wish."""
    for name in needed:
        if not way.is_destroy and not is_open(stages.get(name, {})):
            raise EstateError(
                f"The transition to the stage {name} of the pipeline {way.name} is disabled. Enable it in "
                "the console, and run again."
            )


class Execution:
    def __init__(self, pipeline: Pipeline, way: Route, identity: str) -> None:
        self._pipeline, self._way, self.id = pipeline, way, identity
        self._seconds = pipeline.api.settings.timeouts.command
        self._title = f"Execution {identity} of the pipeline {way.name}"
        self._opened: list[str] = []

    def _look(self) -> _View:
        name, own = self._way.name, {"pipelineExecutionId": self.id}
        # An id from another executor is no UUID.
        absent = (*NOT_FOUND, "ValidationException")
        if not (found := self._pipeline.call("get_pipeline_execution", absent, pipelineName=name, **own)):
            return _View(None, {})
        try:
            pages = self._pipeline.api.pages(
                "codepipeline", "list_action_executions", name, pipelineName=name, filter=own
            )
        except Refused as err:
            if err.code not in NOT_FOUND:
                raise
            pages = []
        tries = [one for page in pages for one in page["actionExecutionDetails"]]
        latest = {one["actionName"]: one for one in sorted(tries, key=lambda one: one["startTime"])}
        return _View(found["pipelineExecution"]["status"], latest)

    def _phase(self, view: _View) -> Phase:
        if view.status == "Succeeded" or view.of(self._way.apply) == "Succeeded":
            return "applied"
        if view.of(self._way.apply) == "InProgress":
            return "applying"
        if view.status != "InProgress" or view.of(self._way.apply) or view.of(APPROVAL) == "Failed":
            return "ended"
        if view.of(APPROVAL) == "Succeeded":
            return "approved" if self._way.is_destroy else "applying"
        return "waiting"

    def phase(self) -> Phase:
        return self._phase(self._look())

    def _build(self, view: _View, stage: str) -> str | None:
        """While it runs, only the pipeline's state may have its id."""
        action = view.actions.get(stage, {})
        if (found := _result(action).get("externalExecutionId")) or view.of(stage) != "InProgress":
            return found
        return self._latest(self._pipeline.stages(), stage, action).get("externalExecutionId")

    @staticmethod
    def _latest(stages: Stages, stage: str, action: dict[str, Any]) -> dict[str, Any]:
        """The state of ``action``. The stage may show that of another execution."""
        states = (one.get("latestExecution", {}) for one in stages.get(stage, {}).get("actionStates", []))
        return next(
            (one for one in states if one.get("actionExecutionId") == action["actionExecutionId"]), {}
        )

    def _follow(self, view: _View, stage: str, tail: Tail) -> None:
        is_known = tail.stream and view.of(stage) == "InProgress"
        tail.read(None if is_known else self._build(view, stage))

    def _admit(self, stage: str) -> None:
        if self._way.is_destroy and stage not in self._opened:
            self._opened.append(stage)
            self._pipeline.open(stage)

    def _bar(self) -> None:
        self._pipeline.close(*self._opened)
        self._opened.clear()

    @contextmanager
    def _barred_afterwards(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            try:
                self._bar()
            except EstateError as err:
                log.warning("The next run has to disable the transitions of %s: %s", self._way.name, err)
            raise
        self._bar()

    def _failed(self, view: _View, what: str, tail: Tail) -> EstateError:
        tail.finish(_LATE_LOG)
        status = "Failed" if view.status == "InProgress" else view.status
        said = f"{self._title} {f'ended as {status}' if status else 'is not found'} {what}"
        said += f": {view.reason}." if view.reason else "."
        if tail.stream:
            return EstateError(f"{said} Its log is the stream {tail.stream}.")
        is_denied = view.failure.get("errorDetails", {}).get("code") == "PermissionError"
        return (TooEarly if is_denied or is_about_role(view.reason) else EstateError)(said)

    def await_plan(self, tail: Tail, is_whole: Callable[[], bool]) -> None:
        appearing = Deadline(SETTLING)
        with self._barred_afterwards():
            self._admit(self._way.plan)
            self._admit(APPROVE)
            for _ in polls(self._seconds):
                self._follow(view := self._look(), self._way.plan, tail)
                # Somebody may have approved it already.
                if view.of(APPROVAL) in ("InProgress", "Succeeded"):
                    break
                if view.status != "InProgress" and (view.status or not appearing.remaining):
                    raise self._failed(view, "before its approval", tail)
            else:
                raise EstateError(
                    f"{self._title} has not planned within {self._seconds:g} s. It was left running, and is "
                    "not approved."
                )
        tail.finish(_LATE_PLAN, is_whole)

    def _approve(self, view: _View) -> None:
        check_open(self._way, stages := self._pipeline.stages(), self._way.apply)
        if token := self._latest(stages, APPROVE, view.actions[APPROVAL]).get("token"):
            self._pipeline.call(
                "put_approval_result",
                _DECIDED,
                pipelineName=self._way.name,
                stageName=APPROVE,
                actionName=APPROVAL,
                token=token,
                result={"status": "Approved", "summary": "Approved through saltext-estate."},
            )

    def apply(self, tail: Tail) -> None:
        stage = self._way.apply
        with self._barred_afterwards():
            for _ in polls(self._seconds):
                self._follow(view := self._look(), stage, tail)
                if (phase := self._phase(view)) == "applied":
                    break
                if phase == "ended":
                    raise self._failed(view, "in its apply" if view.of(stage) else "before its apply", tail)
                if view.of(stage):
                    self._bar()
                elif view.of(APPROVAL) == "InProgress":
                    self._approve(view)
                    self._admit(stage)
                elif view.of(APPROVAL) == "Succeeded":
                    check_open(self._way, self._pipeline.stages(), stage)
                    self._admit(stage)
            else:
                raise EstateError(
                    f"{self._title} has not applied within {self._seconds:g} s. It was left running, and the "
                    "next run awaits it."
                )
        tail.finish(_LATE_LOG)

    def abandon(self) -> bool:
        """Whether it is this pipeline's. An apply that has begun goes on."""
        if self._phase(view := self._look()) in ("waiting", "approved"):
            self._pipeline.stop(self.id, "Its plan is not to be applied.")
        return view.status is not None
