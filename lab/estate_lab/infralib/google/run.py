"""Cloud Run's jobs and their executions, each of which runs in a thread."""

from __future__ import annotations

import copy
import re
import secrets
import threading
from collections.abc import Callable

from .common import (
    Operations,
    Resource,
    current_timestamp,
    failed_precondition,
    get_or_404,
    list_children,
    paginate,
    short_name,
)
from .discovery import ApiError, Call, ViolationError
from .iam import Iam
from .logs import CloudLogging
from .secret_manager import SecretManager

# Takes the environment and a function that writes a log line, and returns the exit code.
RunContainer = Callable[[dict[str, str], Callable[[str], None]], int]


class CloudRun:
    """Keeps jobs and executions by their full names. The agent's own job succeeds without doing anything."""

    def __init__(
        self,
        operations: Operations,
        iam: Iam,
        secret_manager: SecretManager,
        logging: CloudLogging,
        run_container: RunContainer,
    ) -> None:
        self._operations = operations
        self._iam = iam
        self._secret_manager = secret_manager
        self._logging = logging
        self._run_container = run_container
        self.jobs: dict[str, Resource] = {}
        self.executions: dict[str, Resource] = {}
        self.threads: list[threading.Thread] = []
        self.projects_locations_operations_get = operations.get

    def task_of(self, job_id: str) -> Resource:
        """Return the task template of the job with this short name."""
        (job,) = (job for name, job in self.jobs.items() if short_name(name) == job_id)
        return dict(job["template"]["template"])

    def _resolve_variables(self, task: Resource) -> dict[str, str]:
        """Return a task's environment with its secrets looked up. Raise if one of them is missing."""
        variables = {}
        for variable in task["containers"][0].get("env", ()):
            source = variable.get("valueSource")
            if not source:
                variables[variable["name"]] = variable.get("value", "")
                continue
            secret_name = source["secretKeyRef"]["secret"]
            versions = self._secret_manager.secrets.get(short_name(secret_name))
            if not versions:
                raise failed_precondition(f"Secret {secret_name} was not found.")
            variables[variable["name"]] = versions[-1].decode()
        return variables

    def put_job(self, name: str, body: Resource) -> None:
        """Check a job, add the defaults that Google adds, and create or replace it."""
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", short_name(name)):
            raise ViolationError(f"{short_name(name)} cannot name a job.")
        job = copy.deepcopy(body)
        task = job["template"]["template"]
        if task.get("serviceAccount") not in self._iam.accounts:
            raise ApiError(403, "PERMISSION_DENIED", "Permission 'iam.serviceaccounts.actAs' denied.")
        self._resolve_variables(task)
        job["template"].setdefault("taskCount", 1)
        task.setdefault("maxRetries", 3)
        task.setdefault("executionEnvironment", "EXECUTION_ENVIRONMENT_GEN2")
        limits = task["containers"][0].setdefault("resources", {}).setdefault("limits", {})
        limits["cpu"] = re.sub(r"^(\d+)$", r"\g<1>000m", limits.get("cpu", "1"))
        job |= {
            "name": name,
            "etag": secrets.token_hex(8),
            "terminalCondition": {"type": "Ready", "state": "CONDITION_SUCCEEDED"},
        }
        if "latestCreatedExecution" in self.jobs.get(name, {}):
            job["latestCreatedExecution"] = self.jobs[name]["latestCreatedExecution"]
        self.jobs[name] = job

    def _start_execution(self, job_name: str, suffix: str) -> None:
        """Start the job's execution with this suffix, unless it exists already."""
        name = f"{job_name}/executions/{short_name(job_name)}-{suffix}"
        if name in self.executions:
            return
        task = self.jobs[job_name]["template"]["template"]
        variables = self._resolve_variables(task)
        has_permissions = self._iam.is_editor(task["serviceAccount"])
        execution = {
            "name": name,
            "createTime": current_timestamp(),
            "logUri": f"https://console.invalid/{short_name(name)}",
        }
        reference = {"name": short_name(name), "completionTime": None}
        self.jobs[job_name]["latestCreatedExecution"] = reference
        self.executions[name] = execution | {"runningCount": 1}

        def run_task() -> None:
            exit_code = 1
            try:
                if task["containers"][0].get("name") == "agent":
                    exit_code = 0
                elif has_permissions:
                    exit_code = self._run_container(variables, lambda line: self._logging.write(name, line))
            finally:
                self._logging.write(name, f"Container called exit({exit_code}).", "varlog/system")
                condition = {"type": "Completed", "state": "CONDITION_SUCCEEDED"}
                if exit_code:
                    condition["state"] = "CONDITION_FAILED"
                    condition["message"] = f"Task failed with exit code: {exit_code}."
                reference["completionTime"] = current_timestamp()
                self.executions[name] = execution | {
                    "completionTime": current_timestamp(),
                    "failedCount" if exit_code else "succeededCount": 1,
                    "conditions": [condition],
                }

        thread = threading.Thread(target=run_task, daemon=True)
        self.threads.append(thread)
        thread.start()

    def projects_locations_jobs_get(self, call: Call) -> Resource:
        """Return a job."""
        return get_or_404(self.jobs, call.parameters["name"])

    def projects_locations_jobs_list(self, call: Call) -> Resource:
        """Return a page of a location's jobs."""
        return paginate(call, "jobs", list_children(self.jobs, call.parameters["parent"]))

    def projects_locations_jobs_patch(self, call: Call) -> Resource:
        """Replace a job if its etag is current, and start an execution if the body has a start token."""
        name = call.parameters["name"]
        token = call.body.get("startExecutionToken")
        may_create = call.parameters.get("allowMissing") == "true"
        current = self.jobs.get(name, {}) if may_create else get_or_404(self.jobs, name)
        if call.body.get("etag", current.get("etag")) != current.get("etag"):
            raise ApiError(409, "ABORTED", "The job was changed meanwhile.")
        if token and (len(short_name(name) + token) >= 63 or not re.fullmatch(r"[a-z0-9]+", token)):
            raise ViolationError("The job's name and the token cannot name an execution.")
        self.put_job(name, call.body)
        if token:
            self._start_execution(name, token)
        return self._operations.begin(name)

    def projects_locations_jobs_run(self, call: Call) -> Resource:
        """Start an execution with a random name, so that every request starts another."""
        name = call.parameters["name"]
        get_or_404(self.jobs, name)
        self._start_execution(name, secrets.token_hex(3)[:5])
        return self._operations.begin(name)

    def projects_locations_jobs_delete(self, call: Call) -> Resource:
        """Delete a job and its executions."""
        name = call.parameters["name"]
        get_or_404(self.jobs, name)
        del self.jobs[name]
        for execution in list_children(dict(self.executions), name):  # a copy, since threads write to it
            del self.executions[execution["name"]]
        return self._operations.begin(name)

    def projects_locations_jobs_executions_get(self, call: Call) -> Resource:
        """Return an execution."""
        return get_or_404(self.executions, call.parameters["name"])
