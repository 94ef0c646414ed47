"""Cloud Deploy's two targets, and each step's delivery pipeline."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.google.client.api import TAKEN
from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource, moment
from saltext_estate.infralib.clouds.pipelines import Build

from . import job_templates

TARGETS = "clouddeploy.v1.projects.locations.targets"
PIPELINES = "clouddeploy.v1.projects.locations.deliveryPipelines"


def target(project: Project, stage: job_templates.Stage) -> str:
    return f"{project.prefix}-{stage}"


def pipeline(project: Project, name: str) -> str:
    return f"{project.parent}/deliveryPipelines/{name}"


def _stages(found: Resource) -> list[Resource]:
    return list(found.get("serialPipeline", {}).get("stages", ()))


def _is_ours(project: Project, found: Resource) -> bool:
    """The name cannot tell, since one prefix may begin with another."""
    return [one.get("targetId") for one in _stages(found)] == [
        target(project, one) for one in job_templates.STAGES
    ]


def pipelines(project: Project) -> list[Resource]:
    found = project.listing(PIPELINES, "deliveryPipelines", parent=project.parent, pageSize=1000)
    return [one for one in found if _is_ours(project, one)]


def ensure_target(project: Project, stage: job_templates.Stage, edits: Edits) -> None:
    name, targets = target(project, stage), project.api.resource(TARGETS)
    config = {
        "usages": ["RENDER", "DEPLOY"],
        "serviceAccount": project.agent_account,
        "executionTimeout": f"{job_templates.DAY}s",
    }
    wanted = {
        "requireApproval": stage == "apply",
        "run": {"location": project.parent},
        "executionConfigs": [config],
    }
    if not (found := project.get(TARGETS, path := f"{project.parent}/targets/{name}")):
        request = targets.create(parent=project.parent, targetId=name, body=wanted | {"labels": LABELS})
        create = partial(project.operate, request, name, TAKEN)
        edits.do(f"target {name}", None, "created", lambda: project.settled(create))
        return
    project.unsettle(moment(found["createTime"]))  # the account is as new, if another run has just made both
    accounts = {
        (one.get("defaultPool") or one.get("privatePool") or {}).get("serviceAccount")
        or one.get("serviceAccount")
        for one in found.get("executionConfigs", ())
    }
    matches = {
        "requireApproval": found.get("requireApproval", False) == wanted["requireApproval"],
        "executionConfigs": accounts == {project.agent_account},
    }
    if wrong := [key for key, is_right in matches.items() if not is_right]:
        request = targets.patch(
            name=path, updateMask=",".join(wrong), body={key: wanted[key] for key in wrong}
        )
        edits.do(
            f"target {name}",
            "present",
            f"updated: {', '.join(wrong)}",
            lambda: project.operate(request, name),
        )


def ensure_pipeline(project: Project, build: Build, edits: Edits) -> None:
    name, methods = build.name, project.api.resource(PIPELINES)
    stages = [
        {"targetId": target(project, stage), "profiles": [build.command(stage, False)]}
        for stage in job_templates.STAGES
    ]
    body = {"serialPipeline": {"stages": stages}}
    if not (found := project.get(PIPELINES, pipeline(project, name))):
        request = methods.create(
            parent=project.parent, deliveryPipelineId=name, body=body | {"labels": LABELS}
        )
        create = partial(project.operate, request, name, TAKEN)
        edits.do(f"delivery pipeline {name}", None, "created", lambda: project.settled(create))
    elif not _is_ours(project, found):
        raise InputError(
            f"The delivery pipeline {name} exists, but not for the prefix {project.prefix}. Rename the step."
        )
    elif [one.get("profiles") for one in _stages(found)] != [one["profiles"] for one in stages]:
        request = methods.patch(name=pipeline(project, name), updateMask="serialPipeline", body=body)
        edits.do(
            f"delivery pipeline {name}",
            "present",
            "updated: profiles",
            lambda: project.operate(request, name),
        )
