"""How executions move through one pipeline, in CodePipeline's default mode. A stage has one action."""

from __future__ import annotations

import json
import re
import time
import uuid
from dataclasses import dataclass, field
from functools import partial

from estate_lab.infralib.base_image import Done

from . import moto_account
from .codebuild import CodeBuild, Site
from .service_models import Json


@dataclass
class Execution:
    variables: dict[str, str]
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "InProgress"
    stage: int = 0
    is_inside: bool = False  # otherwise it waits before the stage
    token: str = ""
    actions: list[Json] = field(default_factory=list)
    artifacts: dict[str, bytes] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        return self.status in ("InProgress", "Stopping")


class Pipeline:
    def __init__(self, site: Site, builder: CodeBuild, declaration: Json) -> None:
        self._site, self._builder, self.declaration = site, builder, declaration
        self.executions: list[Execution] = []
        self.disabled: set[str] = set()
        self.latest: dict[str, tuple[Execution, Json]] = {}  # by stage
        self.requests: dict[str, Execution] = {}  # by the client's token

    def at(self, stage: int, is_inside: bool) -> list[Execution]:
        return [
            one for one in self.executions if one.is_live and (one.stage, one.is_inside) == (stage, is_inside)
        ]

    def start(self, given: dict[str, str]) -> Execution:
        defaults = {one["name"]: one.get("defaultValue", "") for one in self.declaration.get("variables", [])}
        self.executions.append(execution := Execution(defaults | given))
        self.advance()
        return execution

    def advance(self) -> None:
        """A stage is locked by the execution in it. Of those before it, the newest supersedes the others."""
        for number, stage in enumerate(self.declaration["stages"]):
            queue = self.at(number, False)
            for older in queue[:-1]:
                older.status = "Superseded"
            if queue and stage["name"] not in self.disabled and not self.at(number, True):
                self._enter(queue[-1], stage)

    def _enter(self, execution: Execution, stage: Json) -> None:
        (action,) = stage["actions"]
        record = {
            "pipelineExecutionId": execution.id,
            "actionExecutionId": str(uuid.uuid4()),
            "stageName": stage["name"],
            "actionName": action["name"],
            "startTime": time.time(),
            "status": "InProgress",
        }
        execution.is_inside = True
        execution.actions.append(record)
        self.latest[stage["name"]] = execution, record
        provider, given = action["actionTypeId"]["provider"], action.get("configuration", {})
        role = self.declaration["roleArn"]
        if provider == "Manual":
            execution.token = str(uuid.uuid4())
        elif not (
            moto_account.can_assume("codepipeline", role, self._site.policy_delay)
            and moto_account.has_policy(role)
        ):
            self._refuse(
                execution, "PermissionError", "The provided role does not have sufficient permissions."
            )
        elif provider == "CodeBuild":
            self._build(execution, action)
        elif moto_account.read(given["S3Bucket"], given["S3ObjectKey"]) is None:
            self._refuse(
                execution, "ConfigurationError", f"The object {given['S3ObjectKey']} does not exist."
            )
        else:
            self.finish(execution, True)

    def _refuse(self, execution: Execution, code: str, message: str) -> None:
        execution.actions[-1]["result"] = {"errorDetails": {"code": code, "message": message}}
        self.finish(execution, False)

    def _build(self, execution: Execution, action: Json) -> None:
        given = action["configuration"]
        if given["ProjectName"] not in self._builder.projects:
            self._refuse(execution, "JobFailed", "Error calling startBuild: Project cannot be found")
            return
        text = re.sub(
            r"#\{variables\.(\w+)\}",
            lambda found: execution.variables.get(found[1], found[0]),
            given.get("EnvironmentVariables", "[]"),
        )
        has_plan = {"name": "Plan"} in action["inputArtifacts"]
        artifact = execution.artifacts.get("Plan") if has_plan else None
        then = partial(self._built, execution, action)
        build = self._builder.start(given["ProjectName"], json.loads(text), artifact, then)
        execution.actions[-1]["result"] = {"externalExecutionId": build}

    def _built(self, execution: Execution, action: Json, done: Done) -> None:
        if not execution.is_live:
            return
        for output in action.get("outputArtifacts", []):
            execution.artifacts[output["name"]] = done.artifact or b""
        if done.status:
            said = f"Build terminated with state: FAILED. Reason: exit status {done.status}"
            execution.actions[-1]["result"]["errorDetails"] = {"code": "JobFailed", "message": said}
        self.finish(execution, not done.status)

    def finish(self, execution: Execution, has_succeeded: bool) -> None:
        execution.actions[-1]["status"], execution.token = "Succeeded" if has_succeeded else "Failed", ""
        if execution.status == "Stopping":
            execution.status = "Stopped"
        elif not has_succeeded or execution.stage + 1 == len(self.declaration["stages"]):
            execution.status = execution.actions[-1]["status"]
        else:
            execution.stage, execution.is_inside = execution.stage + 1, False
        self.advance()

    def end(self, execution: Execution, status: str) -> None:
        if execution.is_inside:
            execution.actions[-1]["status"] = "Abandoned"
        execution.status, execution.token = status, ""

    def state(self, number: int) -> Json:
        stage = self.declaration["stages"][number]
        action: Json = {"actionName": stage["actions"][0]["name"]}
        found: Json = {
            "stageName": stage["name"],
            "inboundTransitionState": {"enabled": stage["name"] not in self.disabled},
            "actionStates": [action],
        }
        for waiting in self.at(number, False):
            found["inboundExecution"] = {"pipelineExecutionId": waiting.id, "status": "InProgress"}
        if stage["name"] in self.latest:
            execution, record = self.latest[stage["name"]]
            status = record["status"] if record["status"] in ("Succeeded", "Failed") else execution.status
            found["latestExecution"] = {"pipelineExecutionId": execution.id, "status": status}
            shown = {key: record[key] for key in ("actionExecutionId", "status")} | record.get("result", {})
            if execution.token and record["status"] == "InProgress":
                shown["token"] = execution.token
            action["latestExecution"] = shown
        return found
