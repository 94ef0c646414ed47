"""CodePipeline's API in one region."""

from __future__ import annotations

from . import moto_account
from .codebuild import CodeBuild, SharedState
from .executions import Execution, Pipeline
from .service_models import Json, ServiceError, paginate

_INVALID_STRUCTURE = "InvalidStructureException"
_ACTION_PAGE_SIZE = 3


def _action_detail(record: Json) -> Json:
    """Return an action as ListActionExecutions shows it. It has no output until it has ended."""
    detail = {key: value for key, value in record.items() if key != "result"}
    if "result" in record and record["status"] != "InProgress":
        detail["output"] = {"executionResult": record["result"]}
    return detail


class CodePipeline:
    """Answers CodePipeline's operations, with methods named as in boto3."""

    def __init__(self, shared: SharedState, codebuild: CodeBuild) -> None:
        self._shared = shared
        self._codebuild = codebuild
        self.pipelines: dict[str, Pipeline] = {}

    def _require_pipeline(self, request: Json) -> Pipeline:
        pipeline = self.pipelines.get(request.get("pipelineName") or request["name"])
        if not pipeline:
            raise ServiceError("PipelineNotFoundException")
        return pipeline

    def _require_execution(
        self, request: Json, error_code: str = "PipelineExecutionNotFoundException"
    ) -> Execution:
        for execution in self._require_pipeline(request).executions:
            if execution.id == request["pipelineExecutionId"]:
                return execution
        raise ServiceError(error_code)

    def _require_stage(self, request: Json) -> str:
        stages = self._require_pipeline(request).declaration["stages"]
        if all(stage["name"] != request["stageName"] for stage in stages):
            raise ServiceError("StageNotFoundException")
        return str(request["stageName"])

    def _validate(self, declaration: Json, version: int) -> Json:
        """Check a declaration as AWS does, and return it with AWS's defaults and ``version``."""
        role_arn = declaration["roleArn"]
        if not moto_account.can_assume("codepipeline", role_arn, self._shared.role_delay):
            message = f"CodePipeline is not authorized to perform AssumeRole on role {role_arn}"
            raise ServiceError(_INVALID_STRUCTURE, message)
        stages = declaration["stages"]
        if len(stages) < 2 or stages[0]["actions"][0]["actionTypeId"]["category"] != "Source":
            raise ServiceError(_INVALID_STRUCTURE, "A pipeline needs a source stage and one more.")
        if declaration.setdefault("pipelineType", "V1") == "V1" and declaration.get("variables"):
            message = "Pipeline level variables can only be used with V2 pipelines."
            raise ServiceError(_INVALID_STRUCTURE, message)
        earlier_outputs: list[Json] = []
        for action in (action for stage in stages for action in stage["actions"]):
            action.setdefault("runOrder", 1)
            action.setdefault("configuration", {})
            if any(artifact not in earlier_outputs for artifact in action.setdefault("inputArtifacts", [])):
                message = "No earlier action makes an input artifact."
                raise ServiceError("InvalidActionDeclarationException", message)
            earlier_outputs += action.setdefault("outputArtifacts", [])
        return declaration | {"version": version}

    def create_pipeline(self, request: Json) -> Json:
        """Create a pipeline and, as AWS does, start its first execution."""
        name = request["pipeline"]["name"]
        if name in self.pipelines:
            raise ServiceError("PipelineNameInUseException")
        pipeline = Pipeline(self._shared, self._codebuild, self._validate(request["pipeline"], 1))
        self.pipelines[name] = pipeline
        pipeline.start({})
        return {"pipeline": pipeline.declaration}

    def update_pipeline(self, request: Json) -> Json:
        """Replace a pipeline's declaration, which cancels its active executions."""
        pipeline = self._require_pipeline(request["pipeline"])
        pipeline.declaration = self._validate(request["pipeline"], pipeline.declaration["version"] + 1)
        pipeline.disabled_stages &= {stage["name"] for stage in pipeline.declaration["stages"]}
        for execution in pipeline.executions:
            if execution.is_active:
                pipeline.abandon(execution, "Cancelled")
        return {"pipeline": pipeline.declaration}

    def delete_pipeline(self, request: Json) -> None:
        """Delete a pipeline and cancel its executions. A missing one is no error."""
        pipeline = self.pipelines.pop(request["name"], None)
        if pipeline:
            for execution in pipeline.executions:
                pipeline.abandon(execution, "Cancelled")

    def get_pipeline(self, request: Json) -> Json:
        """Return a pipeline's declaration."""
        return {"pipeline": self._require_pipeline(request).declaration}

    def list_pipelines(self, request: Json) -> Json:
        """Return a page of pipeline names."""
        return paginate("pipelines", [{"name": name} for name in sorted(self.pipelines)], request)

    def get_pipeline_state(self, request: Json) -> Json:
        """Return each stage's transition, queue and latest execution."""
        pipeline = self._require_pipeline(request)
        stage_count = len(pipeline.declaration["stages"])
        return {"stageStates": [pipeline.stage_state(index) for index in range(stage_count)]}

    def disable_stage_transition(self, request: Json) -> None:
        """Keep executions from entering a stage."""
        self._require_pipeline(request).disabled_stages.add(self._require_stage(request))

    def enable_stage_transition(self, request: Json) -> None:
        """Let executions enter a stage again, starting with one that is queued."""
        pipeline = self._require_pipeline(request)
        pipeline.disabled_stages.discard(self._require_stage(request))
        pipeline.advance()

    def start_pipeline_execution(self, request: Json) -> Json:
        """Start an execution, unless one was already started with the same request token."""
        pipeline = self._require_pipeline(request)
        token = request["clientRequestToken"]
        if token not in pipeline.executions_by_request_token:
            variables = {variable["name"]: variable["value"] for variable in request.get("variables", [])}
            pipeline.executions_by_request_token[token] = pipeline.start(variables)
        return {"pipelineExecutionId": pipeline.executions_by_request_token[token].id}

    def stop_pipeline_execution(self, request: Json) -> Json:
        """Stop an execution: at once if it is abandoned or queued, and otherwise after its action."""
        not_stoppable = "PipelineExecutionNotStoppableException"
        pipeline = self._require_pipeline(request)
        execution = self._require_execution(request, not_stoppable)
        if not execution.is_active:
            raise ServiceError(not_stoppable)
        if request.get("abandon") or not execution.is_in_stage:
            pipeline.abandon(execution, "Stopped")
            pipeline.advance()
        elif execution.status == "Stopping":
            raise ServiceError("DuplicatedStopRequestException")
        else:
            execution.status = "Stopping"
        return {"pipelineExecutionId": execution.id}

    def get_pipeline_execution(self, request: Json) -> Json:
        """Return an execution's status."""
        execution = self._require_execution(request)
        return {"pipelineExecution": {"pipelineExecutionId": execution.id, "status": execution.status}}

    def list_pipeline_executions(self, request: Json) -> Json:
        """Return a page of a pipeline's executions, newest first."""
        summaries = [
            {"pipelineExecutionId": execution.id, "status": execution.status}
            for execution in reversed(self._require_pipeline(request).executions)
        ]
        return paginate("pipelineExecutionSummaries", summaries, request)

    def list_action_executions(self, request: Json) -> Json:
        """Return a page of the actions that have begun, newest first, in one execution or in all."""
        executions = self._require_pipeline(request).executions
        if "filter" in request:
            executions = [self._require_execution(request | request["filter"])]
        details = [_action_detail(record) for execution in executions for record in execution.action_records]
        details.reverse()
        # The token is the next action's id, so that an action that begins between two pages shifts nothing.
        action_ids = [detail["actionExecutionId"] for detail in details]
        start = action_ids.index(request["nextToken"]) if "nextToken" in request else 0
        end = start + _ACTION_PAGE_SIZE
        next_page = {"nextToken": action_ids[end]} if action_ids[end:] else {}
        return {"actionExecutionDetails": details[start:end], **next_page}

    def put_approval_result(self, request: Json) -> None:
        """Approve or reject the execution that waits with the request's token."""
        pipeline = self._require_pipeline(request)
        execution, record = pipeline.latest_by_stage.get(self._require_stage(request), (None, {}))
        if record.get("actionName") != request["actionName"] or not execution:
            raise ServiceError("ActionNotFoundException")
        if record["status"] != "InProgress":
            raise ServiceError("ApprovalAlreadyCompletedException")
        if execution.approval_token != request["token"]:
            raise ServiceError("InvalidApprovalTokenException")
        pipeline.finish_action(execution, request["result"]["status"] == "Approved")

    def pending_approvals(self, step: str) -> list[tuple[Pipeline, Execution]]:
        """Return the executions that wait for an approval in either of a step's pipelines."""
        pipelines = (self.pipelines[name] for name in (step, f"{step}-destroy") if name in self.pipelines)
        return [
            (pipeline, execution)
            for pipeline in pipelines
            for execution in pipeline.executions
            if execution.approval_token
        ]
