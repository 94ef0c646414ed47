"""The jobs that run the agent's own image, and the schedule that the agent makes for itself."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.google.project import Project, Resource

from . import cloud_run, job_templates

SCHEDULES = "cloudscheduler.v1.projects.locations.jobs"
_IMAGE = "europe-north1-docker.pkg.dev/entigo-infralib2/entigolabs/entigo-infralib-agent"
_COMMANDS = ("run", "update")


def job_names(project: Project) -> list[str]:
    return [f"{project.prefix}-agent-{command}" for command in _COMMANDS]


def _task(project: Project, command: str, image: str) -> Resource:
    variables = {
        "AWS_PREFIX": project.prefix,
        "PROJECT_ID": project.id,
        "LOCATION": project.location,
        "ZONE": project.api.settings.zone,
        "TERRAFORM_CACHE": "true",
    }
    container = {
        "name": "agent",
        "image": image,
        "args": ["ei-agent", command],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    return job_templates.template(project, container, [{"name": "tmp", "emptyDir": {"sizeLimit": "100Mi"}}])


def _ensure_job(project: Project, job: str, command: str, image: str, edits: Edits) -> bool:
    """Whether it changes. Of one that exists, only the image is ours."""
    old = None
    if found := cloud_run.find(project, job):
        task = cloud_run.task_of(found)
        if (old := task["containers"][0]["image"]) == image:
            return False
        task["containers"][0]["image"] = image
    else:
        task = _task(project, command, image)
    edits.do(f"job {job}", old, image, partial(cloud_run.put, project, job, task))
    return True


def ensure_jobs(project: Project, version: str, edits: Edits) -> None:
    names, image = job_names(project), f"{_IMAGE}:{version}"
    changed = [_ensure_job(project, *pair, image, edits) for pair in zip(names, _COMMANDS, strict=True)]
    if any(changed):
        # Its operation lasts as long as the agent runs, and a repeated request would start a second agent.
        request = project.api.resource(cloud_run.JOBS).run(name=cloud_run.name(project, names[0]), body={})
        start = partial(project.api.call, request, names[0], once=True)
        edits.do(f"execution of {names[0]}", None, "started", lambda: project.settled(start))


def schedules(project: Project) -> list[Resource]:
    """Where Cloud Scheduler is not offered, the agent uses another region."""
    listed = project.listing("cloudscheduler.v1.projects.locations", "locations", name=project.name)
    offered, job = [one["locationId"] for one in listed], job_names(project)[1]
    found = (
        project.get(SCHEDULES, f"{project.name}/locations/{place}/jobs/{job}")
        for place in ([project.location] if project.location in offered else offered)
    )
    end = f"/locations/{project.location}/jobs/{job}:run"
    return [one for one in found if one and one.get("httpTarget", {}).get("uri", "").endswith(end)]
