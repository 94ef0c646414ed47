"""Cloud Deploy's plan and apply targets, which all steps share, and each step's delivery pipeline."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.google.client.api import CONFLICT
from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource, parse_timestamp
from saltext_estate.infralib.clouds.pipelines import Build
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from .job_templates import JOB_TIMEOUT_SECONDS, STAGES, Stage

TARGETS = "clouddeploy.v1.projects.locations.targets"
PIPELINES = "clouddeploy.v1.projects.locations.deliveryPipelines"


def target_id(project: Project, stage: Stage) -> str:
    """Return the short name of a stage's target."""
    return f"{project.prefix}-{stage}"


def target_path(project: Project, stage: Stage) -> str:
    """Return the full resource name of a stage's target."""
    return f"{project.location_path}/targets/{target_id(project, stage)}"


def pipeline_path(project: Project, step: str) -> str:
    """Return the full resource name of a step's delivery pipeline."""
    return f"{project.location_path}/deliveryPipelines/{step}"


def _stages_of(pipeline: Resource) -> list[Resource]:
    return list(pipeline.get("serialPipeline", {}).get("stages", ()))


def _belongs_to_prefix(project: Project, pipeline: Resource) -> bool:
    """Return whether a pipeline uses this prefix's targets. Its name could be that of a longer prefix."""
    target_ids = [stage.get("targetId") for stage in _stages_of(pipeline)]
    return target_ids == [target_id(project, stage) for stage in STAGES]


def list_pipelines(project: Project) -> list[Resource]:
    """Return this prefix's delivery pipelines."""
    pipelines = project.list_all(PIPELINES, "deliveryPipelines", parent=project.location_path, pageSize=1000)
    return [pipeline for pipeline in pipelines if _belongs_to_prefix(project, pipeline)]


def _service_account_of(execution_config: Resource) -> str | None:
    pool = execution_config.get("defaultPool") or execution_config.get("privatePool") or {}
    return pool.get("serviceAccount") or execution_config.get("serviceAccount")


def ensure_target(project: Project, stage: Stage, recorder: Recorder) -> None:
    """Create a stage's target, or correct its service account and whether it needs approval."""
    name = target_id(project, stage)
    path = target_path(project, stage)
    targets = project.api.collection(TARGETS)
    execution_config = {
        "usages": ["RENDER", "DEPLOY"],
        "serviceAccount": project.agent_email,
        "executionTimeout": f"{JOB_TIMEOUT_SECONDS}s",
    }
    desired = {
        "requireApproval": stage == "apply",
        "run": {"location": project.location_path},
        "executionConfigs": [execution_config],
    }
    current = project.find(TARGETS, path)
    if not current:
        body = desired | {"labels": LABELS}
        request = targets.create(parent=project.location_path, targetId=name, body=body)
        create = partial(project.run_operation, request, name, CONFLICT)
        CloudResource(recorder, "target", name).create(lambda: project.retry_while_propagating(create))
        return
    # If another run has just created the target, the service account is just as new.
    project.expect_propagation(parse_timestamp(current["createTime"]))
    wrong_fields = []
    if current.get("requireApproval", False) != desired["requireApproval"]:
        wrong_fields.append("requireApproval")
    if set(map(_service_account_of, current.get("executionConfigs", ()))) != {project.agent_email}:
        wrong_fields.append("executionConfigs")
    if wrong_fields:
        body = {field: desired[field] for field in wrong_fields}
        request = targets.patch(name=path, updateMask=",".join(wrong_fields), body=body)
        update = partial(project.run_operation, request, name)
        summary = f"updated: {', '.join(wrong_fields)}"
        CloudResource(recorder, "target", name).update(update, "present", summary, desired=body)


def ensure_pipeline(project: Project, build: Build, recorder: Recorder) -> None:
    """Create a step's delivery pipeline, or correct its profiles. Raise if it is another prefix's."""
    name = build.name
    path = pipeline_path(project, name)
    pipelines = project.api.collection(PIPELINES)
    stages = [
        {"targetId": target_id(project, stage), "profiles": [build.command(stage, destroy=False)]}
        for stage in STAGES
    ]
    body = {"serialPipeline": {"stages": stages}}
    resource = CloudResource(recorder, "delivery pipeline", name)
    current = project.find(PIPELINES, path)
    if not current:
        request = pipelines.create(
            parent=project.location_path, deliveryPipelineId=name, body=body | {"labels": LABELS}
        )
        create = partial(project.run_operation, request, name, CONFLICT)
        resource.create(lambda: project.retry_while_propagating(create))
    elif not _belongs_to_prefix(project, current):
        raise InputError(
            f"The delivery pipeline {name} exists, but not for the prefix {project.prefix}. Rename the step."
        )
    elif [stage.get("profiles") for stage in _stages_of(current)] != [stage["profiles"] for stage in stages]:
        request = pipelines.patch(name=path, updateMask="serialPipeline", body=body)
        update = partial(project.run_operation, request, name)
        resource.update(update, "present", "updated: profiles", desired=body)
