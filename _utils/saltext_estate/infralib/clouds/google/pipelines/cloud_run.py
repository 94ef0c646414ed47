"""Cloud Run jobs and their executions."""

from __future__ import annotations

from collections.abc import Callable

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource, last, uncontested

JOBS = "run.v2.projects.locations.jobs"
_EXECUTIONS = f"{JOBS}.executions"
NAME_AND_TOKEN = 62  # characters, at most
UNSEEN = 120.0  # seconds, after which an execution that cannot be found is gone
_KEPT = ("labels", "annotations", "launchStage", "binaryAuthorization", "template", "etag")
_AGENTS_OWN = "WRAPPER_CONFIG"  # a variable for its notifications


def name(project: Project, job: str) -> str:
    return f"{project.parent}/jobs/{job}"


def find(project: Project, job: str) -> Resource | None:
    return project.get(JOBS, name(project, job))


def task_of(job: Resource) -> Resource:
    return dict(job["template"]["template"])


def variables(task: Resource) -> dict[str, str]:
    return {one["name"]: one["value"] for one in task["containers"][0].get("env", ()) if one.get("value")}


def references(task: Resource) -> dict[str, str]:
    """The secret of each variable that has one."""
    return {
        one["name"]: last(one["valueSource"]["secretKeyRef"]["secret"])
        for container in task["containers"]
        for one in container.get("env", ())
        if "valueSource" in one and one["name"] != _AGENTS_OWN
    }


def _essence(task: Resource) -> Resource:
    """What we decide, without the order and the defaults that the agent and the server add."""
    container = task["containers"][0]
    limits = container.get("resources", {}).get("limits", {})
    return {
        "image": container["image"],
        "variables": variables(task),
        "logins": references(task),
        "resources": (limits.get("cpu", "").removesuffix("000m"), limits.get("memory")),
        "volumes": [
            (one["name"], one.get("emptyDir", {}).get("sizeLimit")) for one in task.get("volumes", ())
        ],
        "network": task.get("vpcAccess") or None,
        **{key: task.get(key) for key in ("serviceAccount", "maxRetries", "timeout")},
    }


def _write(project: Project, job: str, body: Resource, may_create: bool = False) -> None:
    request = project.api.resource(JOBS).patch(name=name(project, job), allowMissing=may_create, body=body)
    project.operate(request, job)


def _writable(found: Resource) -> Resource:
    """Without the token of the last execution."""
    return {key: found[key] for key in _KEPT if key in found}


def put(project: Project, job: str, task: Resource) -> None:
    """The task is replaced whole, so a network that it lacks is detached."""

    def attempt() -> None:
        body = _writable(find(project, job) or {"labels": LABELS})
        _write(project, job, body | {"template": body.get("template", {}) | {"template": task}}, True)

    project.settled(lambda: uncontested(attempt))


def ensure(project: Project, job: str, task: Resource, edits: Edits) -> None:
    if not (found := find(project, job)):
        edits.do(f"job {job}", None, "created", lambda: put(project, job, task))
        return
    old, new = _essence(task_of(found)), _essence(task)
    # Only names are shown, since the agent leaves passwords in the variables.
    differing = [key for key in new if old[key] != new[key]]
    if not differing and found.get("terminalCondition", {}).get("state") == "CONDITION_FAILED":
        differing = [] if found.get("startExecutionToken") else ["readiness"]
    if differing:
        edits.do(f"job {job}", "present", f"updated: {', '.join(differing)}", lambda: put(project, job, task))


def _suffix(job: str, token: str) -> str:
    return token[: NAME_AND_TOKEN - len(job)]


def execution(project: Project, job: str, token: str) -> Resource | None:
    return project.get(_EXECUTIONS, f"{name(project, job)}/executions/{job}-{_suffix(job, token)}")


def start(project: Project, job: str, token: str) -> None:
    """The token names the execution, so however often this is asked, Cloud Run makes only one."""

    def attempt() -> None:
        found = project.api.call(project.api.resource(JOBS).get(name=name(project, job)), job)
        if not execution(project, job, token):
            _write(project, job, _writable(found) | {"startExecutionToken": _suffix(job, token)})

    project.settled(lambda: uncontested(attempt))


def _completion(found: Resource) -> Resource:
    return next((one for one in found.get("conditions", ()) if one.get("type") == "Completed"), {})


def has_ended(found: Resource) -> bool:
    """One that could not start has no time of completion."""
    return bool(found.get("completionTime")) or _completion(found).get("state") == "CONDITION_FAILED"


def failure(found: Resource) -> str | None:
    """Of an execution that has ended."""
    if found.get("succeededCount"):
        return None
    said = _completion(found).get("message") or "It was cancelled, or gave no reason."
    return f"The execution {last(found['name'])} failed: {said} Its log: {found.get('logUri', 'none')}"


def wait(project: Project, job: str, token: str, meanwhile: Callable[[Resource], None]) -> Resource:
    unseen = Deadline(UNSEEN)
    for _ in polling.polls(project.timeout):
        if found := execution(project, job, token):
            if has_ended(found):
                return found
            meanwhile(found)
            unseen = Deadline(UNSEEN)
        elif not unseen.remaining:
            raise EstateError(f"The execution of the job {job} is gone, and its outcome unknown. Run again.")
    raise polling.overdue(f"The job {job}", project.timeout)


def wait_until_idle(project: Project, job: str) -> None:
    """Whoever has started it."""
    latest = (find(project, job) or {}).get("latestCreatedExecution")
    if not latest or latest.get("completionTime"):
        return
    for _ in polling.polls(project.timeout):
        found = project.get(_EXECUTIONS, f"{name(project, job)}/executions/{last(latest['name'])}")
        if not found or has_ended(found):
            return
    raise polling.overdue(f"An earlier execution of the job {job}", project.timeout)
