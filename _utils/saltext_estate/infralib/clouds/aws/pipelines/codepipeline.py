"""One CodePipeline: creating it without running it, its transitions, and ending its old executions."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import PROPAGATION_SECONDS, retry_while_propagating
from saltext_estate.infralib.clouds.aws.names import LOWERCASE_TAGS
from saltext_estate.infralib.clouds.polling import poll_for
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from .declarations import APPROVE_STAGE, Declaration, is_placeholder, to_placeholder

log = logging.getLogger(__name__)

NOT_FOUND = ("PipelineNotFoundException", "PipelineExecutionNotFoundException")
_ALREADY_STOPPED = (*NOT_FOUND, "PipelineExecutionNotStoppableException", "DuplicatedStopRequestException")
_BUSY = ("ConflictException", "ConcurrentModificationException")
_ACTIVE_STATUSES = ("InProgress", "Stopping")

StageStates = dict[str, dict[str, Any]]  # from GetPipelineState, by stage name and in the pipeline's order


def is_transition_enabled(stage_state: dict[str, Any]) -> bool:
    """Return whether executions may enter a stage."""
    return bool(stage_state.get("inboundTransitionState", {}).get("enabled", True))


def _queued_execution_ids(stage_state: dict[str, Any]) -> set[str]:
    queue = [*stage_state.get("inboundExecutions", []), stage_state.get("inboundExecution", {})]
    return {queued["pipelineExecutionId"] for queued in queue if queued.get("status") in _ACTIVE_STATUSES}


class Pipeline:
    """The CodePipeline of a given name, which need not exist yet."""

    def __init__(self, api: Api, name: str) -> None:
        self.api = api
        self.name = name

    def call(self, operation: str, ignored_codes: tuple[str, ...] = (), /, **request: Any) -> dict[str, Any]:
        """Call CodePipeline, and retry while the pipeline is busy. Return ``{}`` on an ignored error."""
        call = partial(self.api.call_ignoring, ignored_codes, "codepipeline", operation, self.name, **request)
        return retry_while_propagating(call, *_BUSY)

    def find(self) -> Declaration | None:
        """Return the pipeline's declaration, or None if it does not exist."""
        return self.call("get_pipeline", NOT_FOUND, name=self.name).get("pipeline")

    def get_stage_states(self) -> StageStates:
        """Return the state of each stage. A pipeline that does not exist has none."""
        response = self.call("get_pipeline_state", NOT_FOUND, name=self.name)
        return {state["stageName"]: state for state in response.get("stageStates", [])}

    def enable_transition(self, stage: str) -> None:
        """Let executions enter a stage."""
        self.call(
            "enable_stage_transition", pipelineName=self.name, stageName=stage, transitionType="Inbound"
        )

    def disable_transitions(self, *stages: str) -> None:
        """Keep executions from entering these stages."""
        for stage in stages:
            self.call(
                "disable_stage_transition",
                pipelineName=self.name,
                stageName=stage,
                transitionType="Inbound",
                reason="Keeps a stray execution from destroying the infrastructure.",
            )

    def start(self) -> str:
        """Start an execution and return its id. The request token keeps a retry from starting a second."""
        response = self.call("start_pipeline_execution", name=self.name, clientRequestToken=str(uuid.uuid4()))
        return str(response["pipelineExecutionId"])

    def stop(self, execution_id: str, reason: str) -> None:
        """Stop an execution without waiting for its action. One that has ended is left as it is."""
        log.debug("Stopping execution %s of the pipeline %s. %s", execution_id, self.name, reason)
        request = {"pipelineName": self.name, "pipelineExecutionId": execution_id, "reason": reason}
        self.call("stop_pipeline_execution", _ALREADY_STOPPED, abandon=True, **request)

    def wait_for_first_executions(self) -> list[str]:
        """Return the execution ids of a new pipeline once it has started by itself, or [] if it does not."""
        for _ in poll_for(PROPAGATION_SECONDS):
            pages = self.api.get_pages(
                "codepipeline", "list_pipeline_executions", self.name, pipelineName=self.name
            )
            summaries = [summary for page in pages for summary in page["pipelineExecutionSummaries"]]
            if summaries:
                return [summary["pipelineExecutionId"] for summary in summaries]
        return []

    def drain(self) -> StageStates:
        """
        Stop the executions that wait and await those that build, and then return the stages' states.

        A build is never stopped, because it holds the lock of the Terraform state.
        """
        timeout = self.api.settings.timeouts.command
        for _ in poll_for(timeout):
            waiting_ids: set[str] = set()
            building_ids: set[str] = set()
            stage_states = self.get_stage_states()
            for stage, state in stage_states.items():
                is_about_to_apply = stage == list(stage_states)[-1] and is_transition_enabled(state)
                (building_ids if is_about_to_apply else waiting_ids).update(_queued_execution_ids(state))
                latest = state.get("latestExecution", {})
                if latest.get("status") in _ACTIVE_STATUSES:
                    execution_ids = waiting_ids if stage == APPROVE_STAGE else building_ids
                    execution_ids.add(latest["pipelineExecutionId"])
            if not waiting_ids | building_ids:
                return stage_states
            if building_ids:
                log.debug("Waiting for the executions %s of the pipeline %s", sorted(building_ids), self.name)
            for execution_id in waiting_ids - building_ids:
                self.stop(execution_id, "A newer run has begun.")
        raise EstateError(
            f"An earlier execution of the pipeline {self.name} has not ended within {timeout:g} s. It was "
            "left running, and no other was started."
        )

    def ensure(
        self,
        current: Declaration | None,
        desired: Declaration,
        recorder: Recorder,
        may_start: bool = False,
        disabled_stages: tuple[str, ...] = (),
    ) -> bool:
        """
        Create or update the pipeline, and return whether creating it has started an execution.

        AWS starts every new pipeline. Without ``may_start``, it is created so that this runs nothing. The
        transitions into ``disabled_stages`` are kept disabled.
        """
        pipeline = CloudResource(recorder, "pipeline", self.name)
        if not current and may_start:
            pipeline.create(partial(self._create, desired))
            return not recorder.dry_run
        if not current or is_placeholder(current):
            create = partial(self._create_without_running, current, desired, disabled_stages)
            pipeline.create(create, current and "half made")
            return False
        stage_states = self.get_stage_states() if disabled_stages else {}
        wrongly_enabled = [
            stage
            for stage, state in stage_states.items()
            if stage in disabled_stages and is_transition_enabled(state)
        ]
        if wrongly_enabled:
            disable = partial(self.disable_transitions, *wrongly_enabled)
            pipeline.update(disable, "enabled", "disabled", "transitions")
        if desired != current:
            update = partial(self._update, desired)
            pipeline.update(update, "outdated", "updated", "variables", {"stages": desired["stages"]})
        return False

    def _create(self, declaration: Declaration) -> None:
        already_exists = ("PipelineNameInUseException",)
        self.call("create_pipeline", already_exists, pipeline=declaration, tags=LOWERCASE_TAGS)

    def _create_without_running(
        self, current: Declaration | None, desired: Declaration, disabled_stages: tuple[str, ...]
    ) -> None:
        """Create a placeholder and add the builds last, so that nothing runs wherever this is interrupted."""
        if not current:
            self._create(to_placeholder(desired))
        self.disable_transitions(*disabled_stages)
        for execution_id in self.wait_for_first_executions():
            self.stop(execution_id, "It was started only by creating the pipeline.")
        self.call("update_pipeline", pipeline=desired)

    def _update(self, desired: Declaration) -> None:
        self.drain()  # an update cancels every execution, even one that is applying
        self.call("update_pipeline", pipeline=desired)


def list_declarations(api: Api, name_prefix: str) -> Iterator[Declaration]:
    """Yield the declaration of each pipeline in the region whose name starts with ``name_prefix``."""
    for page in api.get_pages("codepipeline", "list_pipelines", api.region):
        for summary in page.get("pipelines", []):
            if summary["name"].startswith(name_prefix):
                declaration = Pipeline(api, summary["name"]).find()
                if declaration:
                    yield declaration
