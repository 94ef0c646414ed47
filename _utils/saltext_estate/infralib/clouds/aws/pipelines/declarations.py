"""The structure of the pipelines, and what is kept of one that exists."""

from __future__ import annotations

import copy
import json
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds.aws.names import SOURCE, Names
from saltext_estate.infralib.clouds.pipelines import Build

from .codebuild import Variables, by_name, variables

Declaration = dict[str, Any]

APPROVE, APPROVAL = "Approve", "Approval"  # the stage and its action
_HOLD = "Hold"
_ENVIRONMENT = "EnvironmentVariables"
_LONGEST_VALUE = 1000
_AGENTS_OWN = ("CAMPAIGN_ID", "PIPELINE_INDEX", "WRAPPER_CONFIG")


class Route(NamedTuple):
    """One of a step's two pipelines. Each build stage has one action, of the same name."""

    name: str
    plan: str
    apply: str
    is_destroy: bool

    @property
    def stages(self) -> tuple[str, ...]:
        return self.plan, APPROVE, self.apply


def route(step: str, destroy: bool) -> Route:
    if destroy:
        return Route(f"{step}-destroy", "Destroy", "ApplyDestroy", True)
    return Route(step, "Plan", "Apply", False)


def _stage(stage: str, action: str, category: str, provider: str, **more: Any) -> dict[str, Any]:
    kind = {"category": category, "owner": "AWS", "provider": provider, "version": "1"}
    return {"name": stage, "actions": [{"name": action, "actionTypeId": kind, **more}]}


def _text(listed: Variables) -> str:
    return json.dumps(listed, separators=(",", ":"))


def _build(stage: str, project: str, own: Variables, inputs: list[str], outputs: list[str]) -> dict[str, Any]:
    return _stage(
        stage,
        stage,
        "Build",
        "CodeBuild",
        inputArtifacts=[{"name": name} for name in ("source_output", *inputs)],
        outputArtifacts=[{"name": name} for name in outputs],
        configuration={"ProjectName": project, "PrimarySource": "source_output", _ENVIRONMENT: _text(own)},
    )


def _pipeline(names: Names, name: str, *stages: dict[str, Any]) -> Declaration:
    place = {"S3Bucket": names.bucket, "S3ObjectKey": SOURCE, "PollForSourceChanges": "false"}
    output = [{"name": "source_output"}]
    return {
        "name": name,
        "roleArn": names.role_arn("pipeline"),
        "artifactStore": {"type": "S3", "location": names.bucket},
        "stages": [
            _stage("Source", "Source", "Source", "S3", configuration=place, outputArtifacts=output),
            *stages,
        ],
    }


def step(names: Names, build: Build, way: Route, logins: Variables) -> Declaration:
    shared = {"TF_VAR_prefix": build.name, "INFRALIB_BUCKET": names.bucket, **build.variables}
    shared.pop("PROJECT_NAME", None)  # the project has it
    plan, apply = (
        variables({"COMMAND": command, **shared}) + logins
        for command in (build.command("plan", way.is_destroy), build.command("apply", way.is_destroy))
    )
    return _pipeline(
        names,
        way.name,
        _build(way.plan, build.name, plan, [], ["Plan"]),
        _stage(APPROVE, APPROVAL, "Approval", "Manual"),
        _build(way.apply, build.name, apply, ["Plan"], []),
    ) | {"pipelineType": "V2"}


def agent(names: Names, command: str) -> Declaration:
    name, own = names.agent(command), variables({"AWS_PREFIX": names.prefix})
    return _pipeline(names, name, _build("AgentRun", name, own, [], []))


def is_ours(names: Names, found: Declaration) -> bool:
    """Its name alone could also be that of a longer prefix."""
    store = found.get("artifactStore", {}).get("location")
    return bool(found["name"].startswith(f"{names.prefix}-") and store == names.bucket)


def draft(wanted: Declaration) -> Declaration:
    """With the same stages, but no build in them."""
    source, *others = wanted["stages"]
    return wanted | {
        "stages": [source, *(_stage(one["name"], _HOLD, "Approval", "Manual") for one in others)]
    }


def is_draft(found: Declaration) -> bool:
    return all(action["name"] == _HOLD for stage in found["stages"][1:] for action in stage["actions"])


def _builds(declaration: Declaration) -> dict[tuple[str, str], dict[str, str]]:
    """The configuration of each, by stage and action."""
    return {
        (stage["name"], action["name"]): action["configuration"]
        for stage in declaration["stages"]
        for action in stage["actions"]
        if action["actionTypeId"]["provider"] == "CodeBuild"
    }


def _merged(old: str, new: str) -> str:
    """``old`` itself, if it means the same."""
    try:
        found = by_name(before := json.loads(old))
    except (ValueError, TypeError, KeyError):
        return new

    def is_kept(name: str) -> bool:
        if name.startswith("GIT_AUTH_"):  # the agent gives a public module an empty login
            return found.get(f"GIT_AUTH_PASSWORD_{name.split('_', 3)[-1]}") == ("", "PLAINTEXT")
        return name in _AGENTS_OWN

    own = json.loads(new)
    after = own + [one for one in before if one["name"] not in by_name(own) and is_kept(one["name"])]
    needed = by_name(after)
    # The agent refers every step to the login of every source, which is no reason for an update.
    spare = {name for name in found if "CAMPAIGN_ID" in found and found[name][1] == "SECRETS_MANAGER"}
    is_same = needed.items() <= found.items() and found.keys() - needed <= spare
    return old if is_same else _text(after)


def revised(names: Names, found: Declaration | None, wanted: Declaration) -> Declaration:
    """Only the builds' variables change. The type, the pipeline's variables and further stages stay."""
    if found and not is_ours(names, found):
        raise EstateError(
            f"The pipeline {found['name']} does not belong to the prefix {names.prefix}, and was left alone. "
            "Rename the step."
        )
    if not found or is_draft(found):
        return wanted
    present = _builds(result := copy.deepcopy(found))
    for place, configuration in _builds(wanted).items():
        if place not in present:
            raise EstateError(
                f"The pipeline {found['name']} has no build {place[1]} in a stage {place[0]}. If it is not "
                "another step's, delete it and it is made anew."
            )
        old = present[place].get(_ENVIRONMENT, "[]")
        present[place][_ENVIRONMENT] = _merged(old, configuration[_ENVIRONMENT])
    return result


def fits(declaration: Declaration) -> bool:
    return all(len(one.get(_ENVIRONMENT, "")) <= _LONGEST_VALUE for one in _builds(declaration).values())
