"""Cloud Run's jobs and executions."""

from __future__ import annotations

import copy
import re
import secrets
import threading
from collections.abc import Callable

from .common import Operations, Resource, below, invalid, last, named, now, page
from .discovery import Call, Failure, Violation
from .iam import Iam
from .logs import Logging
from .secret_manager import SecretManager

Container = Callable[[dict[str, str], Callable[[str], None]], int]  # from variables and a log to the status


class Run:
    def __init__(
        self, operations: Operations, iam: Iam, store: SecretManager, logging: Logging, container: Container
    ) -> None:
        self._operations, self._iam, self._store = operations, iam, store
        self._logging, self._container = logging, container
        self.jobs: dict[str, Resource] = {}  # by full name, as are the executions
        self.executions: dict[str, Resource] = {}
        self.threads: list[threading.Thread] = []
        self.projects_locations_operations_get = operations.get

    def task(self, job: str) -> Resource:
        """By the job's short name."""
        (found,) = (one for name, one in self.jobs.items() if last(name) == job)
        return dict(found["template"]["template"])

    def _variables(self, task: Resource) -> dict[str, str]:
        found = {}
        for one in task["containers"][0].get("env", ()):
            if not (source := one.get("valueSource")):
                found[one["name"]] = one.get("value", "")
            elif versions := self._store.secrets.get(last(source["secretKeyRef"]["secret"])):
                found[one["name"]] = versions[-1].decode()
            else:
                raise invalid(f"Secret {source['secretKeyRef']['secret']} was not found.")
        return found

    def put(self, name: str, body: Resource) -> None:
        """Replaces the job, and adds the defaults that the server does."""
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", last(name)):
            raise Violation(f"{last(name)} cannot name a job.")
        job = copy.deepcopy(body)
        task = job["template"]["template"]
        if task.get("serviceAccount") not in self._iam.accounts:
            raise Failure(403, "PERMISSION_DENIED", "Permission 'iam.serviceaccounts.actAs' denied.")
        self._variables(task)
        job["template"].setdefault("taskCount", 1)
        task.setdefault("maxRetries", 3)
        task.setdefault("executionEnvironment", "EXECUTION_ENVIRONMENT_GEN2")
        limits = task["containers"][0].setdefault("resources", {}).setdefault("limits", {})
        limits["cpu"] = re.sub(r"^(\d+)$", r"\g<1>000m", limits.get("cpu", "1"))
        self.jobs[name] = job | {
            "name": name,
            "etag": secrets.token_hex(8),
            "terminalCondition": {"type": "Ready", "state": "CONDITION_SUCCEEDED"},
            **{
                key: value
                for key, value in self.jobs.get(name, {}).items()
                if key == "latestCreatedExecution"
            },
        }

    def start(self, job: str, suffix: str) -> None:
        if (name := f"{job}/executions/{last(job)}-{suffix}") in self.executions:
            return
        task = self.jobs[job]["template"]["template"]
        variables, may_work = self._variables(task), self._iam.may_work(task["serviceAccount"])
        begun = {"name": name, "createTime": now(), "logUri": f"https://console.invalid/{last(name)}"}
        reference = self.jobs[job]["latestCreatedExecution"] = {"name": last(name), "completionTime": None}
        self.executions[name] = begun | {"runningCount": 1}

        def work() -> None:
            status = 1
            try:
                if task["containers"][0].get("name") == "agent":
                    status = 0
                elif may_work:
                    status = self._container(variables, lambda line: self._logging.write(name, line))
            finally:
                self._logging.write(name, f"Container called exit({status}).", "varlog/system")
                condition = {"type": "Completed", "state": "CONDITION_SUCCEEDED"}
                if status:
                    condition |= {
                        "state": "CONDITION_FAILED",
                        "message": f"Task failed with exit code: {status}.",
                    }
                count = "failedCount" if status else "succeededCount"
                reference["completionTime"] = now()
                self.executions[name] = begun | {"completionTime": now(), count: 1, "conditions": [condition]}

        self.threads.append(thread := threading.Thread(target=work, daemon=True))
        thread.start()

    def projects_locations_jobs_get(self, call: Call) -> Resource:
        return named(self.jobs, call.parameters["name"])

    def projects_locations_jobs_list(self, call: Call) -> Resource:
        return page(call, "jobs", below(self.jobs, call.parameters["parent"]))

    def projects_locations_jobs_patch(self, call: Call) -> Resource:
        name, token = call.parameters["name"], call.body.get("startExecutionToken")
        old = (
            self.jobs.get(name, {})
            if call.parameters.get("allowMissing") == "true"
            else named(self.jobs, name)
        )
        if call.body.get("etag", old.get("etag")) != old.get("etag"):
            raise Failure(409, "ABORTED", "The job was changed meanwhile.")
        if token and (len(last(name) + token) >= 63 or not re.fullmatch(r"[a-z0-9]+", token)):
            raise Violation("The job's name and the token cannot name an execution.")
        self.put(name, call.body)
        if token:
            self.start(name, token)
        return self._operations.begin(name)

    def projects_locations_jobs_run(self, call: Call) -> Resource:
        named(self.jobs, name := call.parameters["name"])
        self.start(name, secrets.token_hex(3)[:5])
        return self._operations.begin(name)

    def projects_locations_jobs_delete(self, call: Call) -> Resource:
        named(self.jobs, name := call.parameters["name"])
        del self.jobs[name]
        for one in below(dict(self.executions), name):
            del self.executions[one["name"]]
        return self._operations.begin(name)

    def projects_locations_jobs_executions_get(self, call: Call) -> Resource:
        return named(self.executions, call.parameters["name"])
