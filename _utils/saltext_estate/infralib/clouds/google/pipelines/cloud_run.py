"""Creates, updates and starts Cloud Run jobs, and waits for their executions."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds.google.project import (
    LABELS,
    Project,
    Resource,
    retry_on_conflict,
    short_name,
)
from saltext_estate.infralib.clouds.polling import poll_for, still_running_error
from saltext_estate.infralib.clouds.resource_changes import CloudResource

log = logging.getLogger(__name__)

JOBS = "run.v2.projects.locations.jobs"
_EXECUTIONS = f"{JOBS}.executions"
MAX_NAME_AND_TOKEN_LENGTH = 62  # of a job's name and a start token together
MISSING_EXECUTION_SECONDS = 120.0  # after this long, an execution that cannot be found counts as deleted
# What a write sends back. The last execution's start token is not among them.
_WRITABLE_FIELDS = ("labels", "annotations", "launchStage", "binaryAuthorization", "template", "etag")
_AGENT_VARIABLE = "WRAPPER_CONFIG"  # the agent sets it for its notifications


def job_path(project: Project, job: str) -> str:
    """Return a job's full resource name."""
    return f"{project.location_path}/jobs/{job}"


def find_job(project: Project, job: str) -> Resource | None:
    """Return the job with this short name, or None."""
    return project.find(JOBS, job_path(project, job))


def task_of(job: Resource) -> Resource:
    """Return a job's task template, which holds its containers, volumes and service account."""
    return dict(job["template"]["template"])


def plain_variables(task: Resource) -> dict[str, str]:
    """Return the environment variables that have a value of their own, rather than a secret's."""
    variables = task["containers"][0].get("env", ())
    return {variable["name"]: variable["value"] for variable in variables if variable.get("value")}


def secret_variables(task: Resource) -> dict[str, str]:
    """Return the id of the secret behind each environment variable that refers to one."""
    return {
        variable["name"]: short_name(variable["valueSource"]["secretKeyRef"]["secret"])
        for container in task["containers"]
        for variable in container.get("env", ())
        if "valueSource" in variable and variable["name"] != _AGENT_VARIABLE
    }


def _managed_settings(task: Resource) -> Resource:
    """Return what we manage of a task, without the order and the defaults that the agent and server add."""
    container = task["containers"][0]
    limits = container.get("resources", {}).get("limits", {})
    return {
        "image": container["image"],
        "variables": plain_variables(task),
        "logins": secret_variables(task),
        "resources": (limits.get("cpu", "").removesuffix("000m"), limits.get("memory")),
        "volumes": [
            (volume["name"], volume.get("emptyDir", {}).get("sizeLimit"))
            for volume in task.get("volumes", ())
        ],
        "network": task.get("vpcAccess") or None,
        **{key: task.get(key) for key in ("serviceAccount", "maxRetries", "timeout")},
    }


def _patch_job(project: Project, job: str, body: Resource, may_create: bool = False) -> None:
    jobs = project.api.collection(JOBS)
    project.run_operation(jobs.patch(name=job_path(project, job), allowMissing=may_create, body=body), job)


def _writable_fields(job: Resource) -> Resource:
    return {field: job[field] for field in _WRITABLE_FIELDS if field in job}


def put_job(project: Project, job: str, task: Resource) -> None:
    """Create a job, or replace its whole task, which also detaches a network that ``task`` lacks."""

    def read_and_write() -> None:
        body = _writable_fields(find_job(project, job) or {"labels": LABELS})
        body["template"] = body.get("template", {}) | {"template": task}
        _patch_job(project, job, body, may_create=True)

    project.retry_while_propagating(lambda: retry_on_conflict(read_and_write))


def ensure_job(project: Project, job: str, task: Resource, recorder: Recorder) -> None:
    """Create a job, or replace its task if that differs or the job has failed to become ready."""
    write = partial(put_job, project, job, task)
    current = find_job(project, job)
    if not current:
        CloudResource(recorder, "job", job).create(write, desired={"task": task})
        return
    current_settings = _managed_settings(task_of(current))
    desired_settings = _managed_settings(task)
    # Only the settings' names are shown, since the agent leaves passwords in the variables.
    differing = [name for name in desired_settings if current_settings[name] != desired_settings[name]]
    has_failed = current.get("terminalCondition", {}).get("state") == "CONDITION_FAILED"
    if not differing and has_failed and not current.get("startExecutionToken"):
        differing = ["readiness"]
    log.debug("The Cloud Run job %s differs in: %s", job, ", ".join(differing) or "nothing")
    if differing:
        summary = f"updated: {', '.join(differing)}"
        CloudResource(recorder, "job", job).update(write, "present", summary, desired={"task": task})


def _truncate_token(job: str, token: str) -> str:
    return token[: MAX_NAME_AND_TOKEN_LENGTH - len(job)]


def find_execution(project: Project, job: str, token: str) -> Resource | None:
    """Return the execution that was started with ``token``, or None."""
    execution_path = f"{job_path(project, job)}/executions/{job}-{_truncate_token(job, token)}"
    return project.find(_EXECUTIONS, execution_path)


def start_execution(project: Project, job: str, token: str) -> None:
    """Start a job. The token names the execution, so Cloud Run creates only one however often it is asked."""

    def read_and_write() -> None:
        current = project.api.call(project.api.collection(JOBS).get(name=job_path(project, job)), job)
        if not find_execution(project, job, token):
            body = _writable_fields(current) | {"startExecutionToken": _truncate_token(job, token)}
            _patch_job(project, job, body)

    project.retry_while_propagating(lambda: retry_on_conflict(read_and_write))


def _completed_condition(execution: Resource) -> Resource:
    conditions = execution.get("conditions", ())
    return next((condition for condition in conditions if condition.get("type") == "Completed"), {})


def has_ended(execution: Resource) -> bool:
    """Return whether an execution is over. One that could not start has no completion time."""
    has_failed = _completed_condition(execution).get("state") == "CONDITION_FAILED"
    return bool(execution.get("completionTime")) or has_failed


def describe_failure(execution: Resource) -> str | None:
    """Return the error message for an execution that has ended, or None if it has succeeded."""
    if execution.get("succeededCount"):
        return None
    reason = _completed_condition(execution).get("message") or "It was cancelled, or gave no reason."
    log_url = execution.get("logUri", "none")
    return f"The execution {short_name(execution['name'])} failed: {reason} Its log: {log_url}"


def wait_for_execution(
    project: Project, job: str, token: str, on_poll: Callable[[Resource], None]
) -> Resource:
    """Return an execution once it has ended. While it runs, pass it to ``on_poll`` at every poll."""
    must_appear_by = Deadline(MISSING_EXECUTION_SECONDS)
    for _ in poll_for(project.timeout):
        execution = find_execution(project, job, token)
        if execution:
            if has_ended(execution):
                return execution
            on_poll(execution)
            must_appear_by = Deadline(MISSING_EXECUTION_SECONDS)
        elif not must_appear_by.remaining:
            raise EstateError(f"The execution of the job {job} is gone, and its outcome unknown. Run again.")
    raise still_running_error(f"The job {job}", project.timeout)


def wait_until_idle(project: Project, job: str) -> None:
    """Wait for a job's latest execution to end, whoever has started it."""
    latest = (find_job(project, job) or {}).get("latestCreatedExecution")
    if not latest or latest.get("completionTime"):
        return
    log.debug("Waiting for the earlier execution %s of the job %s", latest["name"], job)
    execution_path = f"{job_path(project, job)}/executions/{short_name(latest['name'])}"
    for _ in poll_for(project.timeout):
        execution = project.find(_EXECUTIONS, execution_path)
        if not execution or has_ended(execution):
            return
    raise still_running_error(f"An earlier execution of the job {job}", project.timeout)
