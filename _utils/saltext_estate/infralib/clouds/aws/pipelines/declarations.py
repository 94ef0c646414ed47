"""Builds CodePipeline declarations, and decides what to keep of a pipeline that already exists."""

from __future__ import annotations

import copy
import json
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds.aws.names import SOURCE_ZIP, ResourceNames
from saltext_estate.infralib.clouds.pipelines import Build

from .codebuild import Variables, to_variables, variables_by_name

Declaration = dict[str, Any]

APPROVE_STAGE = "Approve"
APPROVAL_ACTION = "Approval"
_PLACEHOLDER_ACTION = "Hold"
_VARIABLES_KEY = "EnvironmentVariables"  # in an action's configuration; the value is JSON text
_MAX_VARIABLES_LENGTH = 1000
_AGENT_VARIABLES = ("CAMPAIGN_ID", "PIPELINE_INDEX", "WRAPPER_CONFIG")  # only the agent sets them


class PipelineLayout(NamedTuple):
    """The names in one of a step's two pipelines. Each build stage has one action with the stage's name."""

    name: str
    plan_stage: str
    apply_stage: str
    is_destroy: bool

    @property
    def stages(self) -> tuple[str, ...]:
        """The stages after the source, in order."""
        return self.plan_stage, APPROVE_STAGE, self.apply_stage


def step_layout(step: str, destroy: bool) -> PipelineLayout:
    """Return the names in the pipeline that applies a step, or in the one that destroys it."""
    if destroy:
        return PipelineLayout(f"{step}-destroy", "Destroy", "ApplyDestroy", True)
    return PipelineLayout(step, "Plan", "Apply", False)


def _stage(stage: str, action: str, category: str, provider: str, **fields: Any) -> dict[str, Any]:
    action_type = {"category": category, "owner": "AWS", "provider": provider, "version": "1"}
    return {"name": stage, "actions": [{"name": action, "actionTypeId": action_type, **fields}]}


def _to_json(variables: Variables) -> str:
    return json.dumps(variables, separators=(",", ":"))


def _build_stage(
    stage: str, project: str, variables: Variables, inputs: list[str], outputs: list[str]
) -> dict[str, Any]:
    return _stage(
        stage,
        stage,
        "Build",
        "CodeBuild",
        inputArtifacts=[{"name": name} for name in ("source_output", *inputs)],
        outputArtifacts=[{"name": name} for name in outputs],
        configuration={
            "ProjectName": project,
            "PrimarySource": "source_output",
            _VARIABLES_KEY: _to_json(variables),
        },
    )


def _pipeline(names: ResourceNames, name: str, *stages: dict[str, Any]) -> Declaration:
    source = {"S3Bucket": names.bucket, "S3ObjectKey": SOURCE_ZIP, "PollForSourceChanges": "false"}
    outputs = [{"name": "source_output"}]
    return {
        "name": name,
        "roleArn": names.role_arn("pipeline"),
        "artifactStore": {"type": "S3", "location": names.bucket},
        "stages": [
            _stage("Source", "Source", "Source", "S3", configuration=source, outputArtifacts=outputs),
            *stages,
        ],
    }


def step_pipeline(
    names: ResourceNames, build: Build, layout: PipelineLayout, login_variables: Variables
) -> Declaration:
    """Return the declaration of a pipeline that plans, waits for approval, and applies."""
    shared_values = {"TF_VAR_prefix": build.name, "INFRALIB_BUCKET": names.bucket, **build.variables}
    shared_values.pop("PROJECT_NAME", None)  # the CodeBuild project has it
    plan_variables = to_variables({"COMMAND": build.command("plan", layout.is_destroy), **shared_values})
    apply_variables = to_variables({"COMMAND": build.command("apply", layout.is_destroy), **shared_values})
    return _pipeline(
        names,
        layout.name,
        _build_stage(layout.plan_stage, build.name, plan_variables + login_variables, [], ["Plan"]),
        _stage(APPROVE_STAGE, APPROVAL_ACTION, "Approval", "Manual"),
        _build_stage(layout.apply_stage, build.name, apply_variables + login_variables, ["Plan"], []),
    ) | {"pipelineType": "V2"}


def agent_pipeline(names: ResourceNames, command: str) -> Declaration:
    """Return the declaration of the pipeline that runs the agent's ``run`` or ``update``."""
    name = names.agent_job(command)
    variables = to_variables({"AWS_PREFIX": names.prefix})
    return _pipeline(names, name, _build_stage("AgentRun", name, variables, [], []))


def belongs_to_prefix(names: ResourceNames, pipeline: Declaration) -> bool:
    """Return whether a pipeline is this prefix's. Its name alone could also be that of a longer prefix."""
    artifact_bucket = pipeline.get("artifactStore", {}).get("location")
    return bool(pipeline["name"].startswith(f"{names.prefix}-") and artifact_bucket == names.bucket)


def to_placeholder(pipeline: Declaration) -> Declaration:
    """Return a pipeline with the same stages but only manual approvals in them, so that it runs nothing."""
    source_stage, *later_stages = pipeline["stages"]
    placeholders = [
        _stage(stage["name"], _PLACEHOLDER_ACTION, "Approval", "Manual") for stage in later_stages
    ]
    return pipeline | {"stages": [source_stage, *placeholders]}


def is_placeholder(pipeline: Declaration) -> bool:
    """Return whether a pipeline is still as ``to_placeholder`` made it."""
    return all(
        action["name"] == _PLACEHOLDER_ACTION
        for stage in pipeline["stages"][1:]
        for action in stage["actions"]
    )


def _build_configurations(pipeline: Declaration) -> dict[tuple[str, str], dict[str, str]]:
    """Return the configuration of each CodeBuild action, by the names of its stage and the action."""
    return {
        (stage["name"], action["name"]): action["configuration"]
        for stage in pipeline["stages"]
        for action in stage["actions"]
        if action["actionTypeId"]["provider"] == "CodeBuild"
    }


def _merge_variables(current_json: str, desired_json: str) -> str:
    """Return the desired variables plus the agent's own, or ``current_json`` itself if it means the same."""
    try:
        current_variables = json.loads(current_json)
        current = variables_by_name(current_variables)
    except (ValueError, TypeError, KeyError):
        return desired_json

    def must_stay(name: str) -> bool:
        if name.startswith("GIT_AUTH_"):  # the agent gives a public module an empty login
            return current.get(f"GIT_AUTH_PASSWORD_{name.split('_', 3)[-1]}") == ("", "PLAINTEXT")
        return name in _AGENT_VARIABLES

    desired_variables = json.loads(desired_json)
    desired_names = variables_by_name(desired_variables).keys()
    merged_variables = desired_variables + [
        variable
        for variable in current_variables
        if variable["name"] not in desired_names and must_stay(variable["name"])
    ]
    merged = variables_by_name(merged_variables)
    # The agent refers every step to the login of every source, which is no reason for an update.
    harmless_extras = {
        name for name in current if "CAMPAIGN_ID" in current and current[name][1] == "SECRETS_MANAGER"
    }
    is_same = merged.items() <= current.items() and current.keys() - merged <= harmless_extras
    return current_json if is_same else _to_json(merged_variables)


def merge_into_current(
    names: ResourceNames, current: Declaration | None, desired: Declaration
) -> Declaration:
    """
    Return the declaration that a pipeline should have. Raise if it exists but is not the desired one.

    In a pipeline that exists, only the builds' variables change. Its type, its pipeline-level variables and
    any further stages stay.
    """
    if current and not belongs_to_prefix(names, current):
        raise EstateError(
            f"The pipeline {current['name']} does not belong to the prefix {names.prefix}, and was left "
            "alone. Rename the step."
        )
    if not current or is_placeholder(current):
        return desired
    merged = copy.deepcopy(current)
    configurations = _build_configurations(merged)
    for (stage, action), desired_configuration in _build_configurations(desired).items():
        if (stage, action) not in configurations:
            raise EstateError(
                f"The pipeline {current['name']} has no build {action} in a stage {stage}. Unless it belongs "
                "to another step, delete it, and the next run creates it again."
            )
        configuration = configurations[stage, action]
        configuration[_VARIABLES_KEY] = _merge_variables(
            configuration.get(_VARIABLES_KEY, "[]"), desired_configuration[_VARIABLES_KEY]
        )
    return merged


def variables_fit(pipeline: Declaration) -> bool:
    """Return whether every action's variables are within CodePipeline's limit on their length."""
    return all(
        len(configuration.get(_VARIABLES_KEY, "")) <= _MAX_VARIABLES_LENGTH
        for configuration in _build_configurations(pipeline).values()
    )
