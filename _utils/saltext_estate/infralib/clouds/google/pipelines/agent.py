"""The jobs that run the Infralib agent's own image, and the schedule that the agent creates for itself."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.google.project import Project, Resource
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from . import cloud_run, job_templates

SCHEDULES = "cloudscheduler.v1.projects.locations.jobs"
_IMAGE = "europe-north1-docker.pkg.dev/entigo-infralib2/entigolabs/entigo-infralib-agent"
COMMANDS = ("run", "update")


def job_name(project: Project, command: str) -> str:
    """Return the name of the job that runs the agent's ``run`` or ``update``."""
    return f"{project.prefix}-agent-{command}"


def _new_task(project: Project, command: str, image: str) -> Resource:
    variables = {
        "AWS_PREFIX": project.prefix,
        "PROJECT_ID": project.id,
        "LOCATION": project.location,
        "ZONE": project.api.settings.zone,
        "TERRAFORM_CACHE": str(project.api.settings.terraform_cache).lower(),
    }
    container = {
        "name": "agent",
        "image": image,
        "args": ["ei-agent", command],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    volumes = [{"name": "tmp", "emptyDir": {"sizeLimit": "100Mi"}}]
    return job_templates.task_template(project, container, volumes)


def _ensure_job(project: Project, command: str, image: str, recorder: Recorder) -> bool:
    """Create a job, or update only the image of one that exists. Return whether it changes."""
    job = job_name(project, command)
    current = cloud_run.find_job(project, job)
    old_image = None
    if current:
        task = cloud_run.task_of(current)
        old_image = task["containers"][0]["image"]
        if old_image == image:
            return False
        task["containers"][0]["image"] = image
    else:
        task = _new_task(project, command, image)
    change = CloudResource(recorder, "job", job).describe(
        Action.UPDATE if current else Action.CREATE, old_image, image
    )
    recorder.apply(change, partial(cloud_run.put_job, project, job, task))
    return True


def ensure_jobs(project: Project, version: str, recorder: Recorder) -> None:
    """Create or update both jobs at ``version``, and start the run job if either has changed."""
    has_changed = [_ensure_job(project, command, f"{_IMAGE}:{version}", recorder) for command in COMMANDS]
    if any(has_changed):
        job = job_name(project, "run")
        request = project.api.collection(cloud_run.JOBS).run(name=cloud_run.job_path(project, job), body={})
        # The operation is not awaited, since it lasts as long as the agent runs.
        # A request that may have taken effect is not repeated, since that would start a second agent.
        start = partial(project.api.call, request, job, retry=False)
        execution = CloudResource(recorder, "execution", job, f"execution of {job}")
        execution.create(lambda: project.retry_while_propagating(start), new="started")


def find_schedules(project: Project) -> list[Resource]:
    """
    Return the Cloud Scheduler jobs that start the agent's update job.

    If our location has no Cloud Scheduler, the agent uses another one, so all locations are searched.
    """
    locations = project.list_all("cloudscheduler.v1.projects.locations", "locations", name=project.path)
    location_ids = [location["locationId"] for location in locations]
    job = job_name(project, "update")
    target_suffix = f"/locations/{project.location}/jobs/{job}:run"
    schedules = []
    for location_id in [project.location] if project.location in location_ids else location_ids:
        schedule = project.find(SCHEDULES, f"{project.path}/locations/{location_id}/jobs/{job}")
        if schedule and schedule.get("httpTarget", {}).get("uri", "").endswith(target_suffix):
            schedules.append(schedule)
    return schedules
