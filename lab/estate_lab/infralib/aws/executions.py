"""How executions move through one pipeline, in CodePipeline's default mode. Each stage has one action."""

from __future__ import annotations

import json
import re
import time
import uuid
from dataclasses import dataclass, field
from functools import partial

from estate_lab.infralib.base_image import JobResult

from . import moto_account
from .codebuild import CodeBuild, SharedState
from .service_models import Json


@dataclass
class Execution:
    """One run of a pipeline, and how far it has come."""

    variables: dict[str, str]
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "InProgress"
    stage_index: int = 0
    is_in_stage: bool = False  # otherwise it is queued before that stage
    approval_token: str = ""  # set while it waits for an approval
    action_records: list[Json] = field(default_factory=list)
    artifacts: dict[str, bytes] = field(default_factory=dict)

    @property
    def is_active(self) -> bool:
        """Whether it has not ended yet."""
        return self.status in ("InProgress", "Stopping")


class Pipeline:
    """A pipeline's declaration, its transitions and its executions."""

    def __init__(self, shared: SharedState, codebuild: CodeBuild, declaration: Json) -> None:
        self._shared = shared
        self._codebuild = codebuild
        self.declaration = declaration
        self.executions: list[Execution] = []
        self.disabled_stages: set[str] = set()
        self.latest_by_stage: dict[str, tuple[Execution, Json]] = {}  # with the action's record
        self.executions_by_request_token: dict[str, Execution] = {}

    def _executions_at(self, stage_index: int, is_in_stage: bool) -> list[Execution]:
        return [
            execution
            for execution in self.executions
            if execution.is_active
            and execution.stage_index == stage_index
            and execution.is_in_stage == is_in_stage
        ]

    def start(self, variables: dict[str, str]) -> Execution:
        """Start an execution. Pipeline variables that are not among ``variables`` get their defaults."""
        declared = self.declaration.get("variables", [])
        defaults = {variable["name"]: variable.get("defaultValue", "") for variable in declared}
        execution = Execution(defaults | variables)
        self.executions.append(execution)
        self.advance()
        return execution

    def advance(self) -> None:
        """Move queued executions into free, enabled stages. The newest in a queue supersedes the others."""
        for stage_index, stage in enumerate(self.declaration["stages"]):
            queue = self._executions_at(stage_index, is_in_stage=False)
            for older in queue[:-1]:
                older.status = "Superseded"
            is_occupied = self._executions_at(stage_index, is_in_stage=True)
            if queue and stage["name"] not in self.disabled_stages and not is_occupied:
                self._enter_stage(queue[-1], stage)

    def _enter_stage(self, execution: Execution, stage: Json) -> None:
        (action,) = stage["actions"]
        record = {
            "pipelineExecutionId": execution.id,
            "actionExecutionId": str(uuid.uuid4()),
            "stageName": stage["name"],
            "actionName": action["name"],
            "startTime": time.time(),
            "status": "InProgress",
        }
        execution.is_in_stage = True
        execution.action_records.append(record)
        self.latest_by_stage[stage["name"]] = (execution, record)
        provider = action["actionTypeId"]["provider"]
        configuration = action.get("configuration", {})
        if provider == "Manual":
            execution.approval_token = str(uuid.uuid4())
        elif not self._role_works():
            message = "The provided role does not have sufficient permissions."
            self._fail_action(execution, "PermissionError", message)
        elif provider == "CodeBuild":
            self._start_build(execution, action)
        elif moto_account.read_object(configuration["S3Bucket"], configuration["S3ObjectKey"]) is None:
            message = f"The object {configuration['S3ObjectKey']} does not exist."
            self._fail_action(execution, "ConfigurationError", message)
        else:
            self.finish_action(execution, True)

    def _role_works(self) -> bool:
        role_arn = self.declaration["roleArn"]
        can_assume = moto_account.can_assume("codepipeline", role_arn, self._shared.policy_delay)
        return can_assume and moto_account.has_policy(role_arn)

    def _fail_action(self, execution: Execution, code: str, message: str) -> None:
        execution.action_records[-1]["result"] = {"errorDetails": {"code": code, "message": message}}
        self.finish_action(execution, False)

    def _start_build(self, execution: Execution, action: Json) -> None:
        configuration = action["configuration"]
        project_name = configuration["ProjectName"]
        if project_name not in self._codebuild.projects:
            self._fail_action(execution, "JobFailed", "Error calling startBuild: Project cannot be found")
            return
        variables_json = re.sub(
            r"#\{variables\.(\w+)\}",
            lambda match: execution.variables.get(match[1], match[0]),
            configuration.get("EnvironmentVariables", "[]"),
        )
        takes_plan = {"name": "Plan"} in action["inputArtifacts"]
        artifact = execution.artifacts.get("Plan") if takes_plan else None
        on_finished = partial(self._on_build_finished, execution, action)
        build_id = self._codebuild.run_in_background(
            project_name, json.loads(variables_json), artifact, on_finished
        )
        execution.action_records[-1]["result"] = {"externalExecutionId": build_id}

    def _on_build_finished(self, execution: Execution, action: Json, result: JobResult) -> None:
        if not execution.is_active:
            return
        for output in action.get("outputArtifacts", []):
            execution.artifacts[output["name"]] = result.artifact or b""
        if result.exit_code:
            message = f"Build terminated with state: FAILED. Reason: exit status {result.exit_code}"
            execution.action_records[-1]["result"]["errorDetails"] = {"code": "JobFailed", "message": message}
        self.finish_action(execution, not result.exit_code)

    def finish_action(self, execution: Execution, has_succeeded: bool) -> None:
        """End an execution's current action, and then end the execution or queue it for the next stage."""
        action_status = "Succeeded" if has_succeeded else "Failed"
        execution.action_records[-1]["status"] = action_status
        execution.approval_token = ""
        if execution.status == "Stopping":
            execution.status = "Stopped"
        elif not has_succeeded or execution.stage_index + 1 == len(self.declaration["stages"]):
            execution.status = action_status
        else:
            execution.stage_index += 1
            execution.is_in_stage = False
        self.advance()

    def abandon(self, execution: Execution, status: str) -> None:
        """End an execution with ``status`` at once, without waiting for its action."""
        if execution.is_in_stage:
            execution.action_records[-1]["status"] = "Abandoned"
        execution.status = status
        execution.approval_token = ""

    def stage_state(self, stage_index: int) -> Json:
        """Return a stage as GetPipelineState shows it."""
        stage = self.declaration["stages"][stage_index]
        action_state: Json = {"actionName": stage["actions"][0]["name"]}
        state: Json = {
            "stageName": stage["name"],
            "inboundTransitionState": {"enabled": stage["name"] not in self.disabled_stages},
            "actionStates": [action_state],
        }
        for queued in self._executions_at(stage_index, is_in_stage=False):
            state["inboundExecution"] = {"pipelineExecutionId": queued.id, "status": "InProgress"}
        if stage["name"] in self.latest_by_stage:
            execution, record = self.latest_by_stage[stage["name"]]
            status = record["status"] if record["status"] in ("Succeeded", "Failed") else execution.status
            state["latestExecution"] = {"pipelineExecutionId": execution.id, "status": status}
            latest = {key: record[key] for key in ("actionExecutionId", "status")} | record.get("result", {})
            if execution.approval_token and record["status"] == "InProgress":
                latest["token"] = execution.approval_token
            action_state["latestExecution"] = latest
        return state
