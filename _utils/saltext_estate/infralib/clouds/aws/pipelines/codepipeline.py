"""One CodePipeline: making it without running it, its transitions, and clearing it of old executions."""

from __future__ import annotations

import uuid
from functools import partial
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import SETTLING, settled
from saltext_estate.infralib.clouds.aws.names import CODE_TAGS
from saltext_estate.infralib.clouds.polling import polls

from . import declarations
from .declarations import APPROVE, Declaration

NOT_FOUND = ("PipelineNotFoundException", "PipelineExecutionNotFoundException")
_LIVE = ("InProgress", "Stopping")
_OVER = (*NOT_FOUND, "PipelineExecutionNotStoppableException", "DuplicatedStopRequestException")
_BUSY = ("ConflictException", "ConcurrentModificationException")

Stages = dict[str, dict[str, Any]]


def is_open(stage: dict[str, Any]) -> bool:
    return bool(stage.get("inboundTransitionState", {}).get("enabled", True))


def _inbound(stage: dict[str, Any]) -> set[str]:
    queue = [*stage.get("inboundExecutions", []), stage.get("inboundExecution", {})]
    return {one["pipelineExecutionId"] for one in queue if one.get("status") in _LIVE}


class Pipeline:
    def __init__(self, api: Api, name: str) -> None:
        self.api, self.name = api, name

    def call(self, operation: str, fine: tuple[str, ...] = (), /, **request: Any) -> dict[str, Any]:
        return settled(partial(self.api.find, fine, "codepipeline", operation, self.name, **request), *_BUSY)

    def find(self) -> Declaration | None:
        return self.call("get_pipeline", NOT_FOUND, name=self.name).get("pipeline")

    def stages(self) -> Stages:
        found = self.call("get_pipeline_state", NOT_FOUND, name=self.name)
        return {stage["stageName"]: stage for stage in found.get("stageStates", [])}

    def open(self, stage: str) -> None:
        self.call(
            "enable_stage_transition", pipelineName=self.name, stageName=stage, transitionType="Inbound"
        )

    def close(self, *stages: str) -> None:
        for stage in stages:
            self.call(
                "disable_stage_transition",
                pipelineName=self.name,
                stageName=stage,
                transitionType="Inbound",
                reason="Keeps a stray execution from destroying the infrastructure.",
            )

    def start(self) -> str:
        started = self.call("start_pipeline_execution", name=self.name, clientRequestToken=str(uuid.uuid4()))
        return str(started["pipelineExecutionId"])

    def stop(self, execution: str, reason: str) -> None:
        request = {"pipelineName": self.name, "pipelineExecutionId": execution, "reason": reason}
        self.call("stop_pipeline_execution", _OVER, abandon=True, **request)

    def first_executions(self) -> list[str]:
        """Of a new pipeline, which starts by itself."""
        for _ in polls(SETTLING):
            pages = self.api.pages(
                "codepipeline", "list_pipeline_executions", self.name, pipelineName=self.name
            )
            if found := [one for page in pages for one in page["pipelineExecutionSummaries"]]:
                return [one["pipelineExecutionId"] for one in found]
        return []

    def clear(self) -> Stages:
        """Stop the executions that wait, and await those that build: a build holds the state's lock."""
        for _ in polls(seconds := self.api.settings.timeouts.command):
            waiting, working = set[str](), set[str]()
            for name, stage in (stages := self.stages()).items():
                is_approved = name == list(stages)[-1] and is_open(stage)
                (working if is_approved else waiting).update(_inbound(stage))
                if (latest := stage.get("latestExecution", {})).get("status") in _LIVE:
                    (waiting if name == APPROVE else working).add(latest["pipelineExecutionId"])
            if not waiting | working:
                return stages
            for execution in waiting - working:
                self.stop(execution, "A newer run has begun.")
        raise EstateError(
            f"An earlier execution of the pipeline {self.name} has not ended within {seconds:g} s. It was "
            "left running, and no other was started."
        )

    def ensure(
        self,
        found: Declaration | None,
        wanted: Declaration,
        edits: Edits,
        may_run: bool = False,
        closed: tuple[str, ...] = (),
    ) -> bool:
        """Whether creating it has started it, which takes ``may_run``. ``closed`` are stages to bar."""
        what = f"pipeline {self.name}"
        if not found and may_run:
            edits.do(what, None, "created", partial(self._create, wanted))
            return not edits.test
        if not found or declarations.is_draft(found):
            edits.do(what, found and "half made", "created", partial(self._make_idle, found, wanted, closed))
            return False
        if closed and (
            ajar := [name for name, one in self.stages().items() if name in closed and is_open(one)]
        ):
            edits.do(f"{what} transitions", "enabled", "disabled", partial(self.close, *ajar))
        if wanted != found:
            edits.do(f"{what} variables", "outdated", "updated", partial(self._update, wanted))
        return False

    def _create(self, declaration: Declaration) -> None:
        self.call("create_pipeline", ("PipelineNameInUseException",), pipeline=declaration, tags=CODE_TAGS)

    def _make_idle(self, found: Declaration | None, wanted: Declaration, closed: tuple[str, ...]) -> None:
        """It gets its builds last, so wherever this is cut short, nothing can run."""
        if not found:
            self._create(declarations.draft(wanted))
        self.close(*closed)
        for execution in self.first_executions():
            self.stop(execution, "It was started only by creating the pipeline.")
        self.call("update_pipeline", pipeline=wanted)

    def _update(self, wanted: Declaration) -> None:
        self.clear()  # an update cancels every execution, even one that applies
        self.call("update_pipeline", pipeline=wanted)
