"""CodePipeline's API in one region."""

from __future__ import annotations

from . import moto_account
from .codebuild import CodeBuild, Site
from .executions import Execution, Pipeline
from .service_models import Fault, Json, page

_INVALID = "InvalidStructureException"


def _detail(record: Json) -> Json:
    """An action has no output until it ends."""
    shown = {key: value for key, value in record.items() if key != "result"}
    if "result" in record and record["status"] != "InProgress":
        shown["output"] = {"executionResult": record["result"]}
    return shown


class CodePipeline:
    def __init__(self, site: Site, builder: CodeBuild) -> None:
        self._site, self._builder = site, builder
        self.pipelines: dict[str, Pipeline] = {}

    def _pipeline(self, request: Json) -> Pipeline:
        if not (found := self.pipelines.get(request.get("pipelineName") or request["name"])):
            raise Fault("PipelineNotFoundException")
        return found

    def _execution(self, request: Json, missing: str = "PipelineExecutionNotFoundException") -> Execution:
        for one in self._pipeline(request).executions:
            if one.id == request["pipelineExecutionId"]:
                return one
        raise Fault(missing)

    def _stage(self, request: Json) -> str:
        if all(one["name"] != request["stageName"] for one in self._pipeline(request).declaration["stages"]):
            raise Fault("StageNotFoundException")
        return str(request["stageName"])

    def _checked(self, declaration: Json, version: int) -> Json:
        if not moto_account.can_assume("codepipeline", role := declaration["roleArn"], self._site.role_delay):
            raise Fault(_INVALID, f"CodePipeline is not authorized to perform AssumeRole on role {role}")
        stages = declaration["stages"]
        if len(stages) < 2 or stages[0]["actions"][0]["actionTypeId"]["category"] != "Source":
            raise Fault(_INVALID, "A pipeline needs a source stage and one more.")
        if declaration.setdefault("pipelineType", "V1") == "V1" and declaration.get("variables"):
            raise Fault(_INVALID, "Pipeline level variables can only be used with V2 pipelines.")
        made: list[Json] = []
        for action in (action for stage in stages for action in stage["actions"]):
            action.setdefault("runOrder", 1)
            action.setdefault("configuration", {})
            if any(one not in made for one in action.setdefault("inputArtifacts", [])):
                raise Fault("InvalidActionDeclarationException", "No earlier action makes an input artifact.")
            made += action.setdefault("outputArtifacts", [])
        return declaration | {"version": version}

    def create_pipeline(self, request: Json) -> Json:
        if (name := request["pipeline"]["name"]) in self.pipelines:
            raise Fault("PipelineNameInUseException")
        self.pipelines[name] = made = Pipeline(
            self._site, self._builder, self._checked(request["pipeline"], 1)
        )
        made.start({})
        return {"pipeline": made.declaration}

    def update_pipeline(self, request: Json) -> Json:
        pipeline = self._pipeline(request["pipeline"])
        pipeline.declaration = self._checked(request["pipeline"], pipeline.declaration["version"] + 1)
        pipeline.disabled &= {stage["name"] for stage in pipeline.declaration["stages"]}
        for execution in (one for one in pipeline.executions if one.is_live):
            pipeline.end(execution, "Cancelled")
        return {"pipeline": pipeline.declaration}

    def delete_pipeline(self, request: Json) -> None:
        if pipeline := self.pipelines.pop(request["name"], None):
            for execution in pipeline.executions:
                pipeline.end(execution, "Cancelled")

    def get_pipeline(self, request: Json) -> Json:
        return {"pipeline": self._pipeline(request).declaration}

    def list_pipelines(self, request: Json) -> Json:
        return page("pipelines", [{"name": name} for name in sorted(self.pipelines)], request)

    def get_pipeline_state(self, request: Json) -> Json:
        pipeline = self._pipeline(request)
        return {"stageStates": list(map(pipeline.state, range(len(pipeline.declaration["stages"]))))}

    def disable_stage_transition(self, request: Json) -> None:
        self._pipeline(request).disabled.add(self._stage(request))

    def enable_stage_transition(self, request: Json) -> None:
        self._pipeline(request).disabled.discard(self._stage(request))
        self._pipeline(request).advance()

    def start_pipeline_execution(self, request: Json) -> Json:
        pipeline = self._pipeline(request)
        if (token := request["clientRequestToken"]) not in pipeline.requests:
            given = {one["name"]: one["value"] for one in request.get("variables", [])}
            pipeline.requests[token] = pipeline.start(given)
        return {"pipelineExecutionId": pipeline.requests[token].id}

    def stop_pipeline_execution(self, request: Json) -> Json:
        pipeline, refusal = self._pipeline(request), "PipelineExecutionNotStoppableException"
        if not (execution := self._execution(request, refusal)).is_live:
            raise Fault(refusal)
        if request.get("abandon") or not execution.is_inside:
            pipeline.end(execution, "Stopped")
            pipeline.advance()
        elif execution.status == "Stopping":
            raise Fault("DuplicatedStopRequestException")
        else:
            execution.status = "Stopping"
        return {"pipelineExecutionId": execution.id}

    def get_pipeline_execution(self, request: Json) -> Json:
        found = self._execution(request)
        return {"pipelineExecution": {"pipelineExecutionId": found.id, "status": found.status}}

    def list_pipeline_executions(self, request: Json) -> Json:
        listed = [
            {"pipelineExecutionId": one.id, "status": one.status}
            for one in self._pipeline(request).executions
        ]
        return page("pipelineExecutionSummaries", listed[::-1], request)

    def list_action_executions(self, request: Json) -> Json:
        chosen = self._pipeline(request).executions
        if "filter" in request:
            chosen = [self._execution(request | request["filter"])]
        records = [_detail(record) for execution in chosen for record in execution.actions][::-1]
        # The token names the next one, so that an action which begins between two pages shifts nothing.
        ids = [record["actionExecutionId"] for record in records]
        start = ids.index(request["nextToken"]) if "nextToken" in request else 0
        more = {"nextToken": ids[start + 3]} if ids[start + 3 :] else {}
        return {"actionExecutionDetails": records[start : start + 3], **more}

    def put_approval_result(self, request: Json) -> None:
        pipeline = self._pipeline(request)
        execution, record = pipeline.latest.get(self._stage(request), (None, {}))
        if record.get("actionName") != request["actionName"] or not execution:
            raise Fault("ActionNotFoundException")
        if record["status"] != "InProgress":
            raise Fault("ApprovalAlreadyCompletedException")
        if execution.token != request["token"]:
            raise Fault("InvalidApprovalTokenException")
        pipeline.finish(execution, request["result"]["status"] == "Approved")

    def approvals(self, step: str) -> list[tuple[Pipeline, Execution]]:
        """Those that wait, in either of a step's pipelines."""
        found = (self.pipelines[name] for name in (step, f"{step}-destroy") if name in self.pipelines)
        return [(pipeline, one) for pipeline in found for one in pipeline.executions if one.token]
