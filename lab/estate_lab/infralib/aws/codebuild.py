"""CodeBuild in one region. Its builds run the base image's stand-in, and write to CloudWatch Logs."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import yaml

from estate_lab.infralib.base_image import BaseImage, JobResult

from . import KEYS, moto_account
from .service_models import Json, ServiceError, paginate

_LOG_PAGE_SIZE = 8


@dataclass
class SharedState:
    """What all regions share. Every method of the services is called with ``lock`` held."""

    image: BaseImage
    lock: threading.Lock
    url: str
    role_delay: float = 0  # seconds until a new role is accepted in a project or a pipeline
    policy_delay: float = 0  # seconds until a new role works in an execution
    log_delay: float = 0  # seconds until a log line can be read
    builds: list[Json] = field(default_factory=list)
    build_threads: list[threading.Thread] = field(default_factory=list)


@dataclass
class _JobBucket:
    """An S3 bucket as a build's thread uses it."""

    name: str
    lock: threading.Lock

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys under ``prefix``."""
        with self.lock:
            return moto_account.list_keys(self.name, prefix)

    def read(self, key: str) -> bytes | None:
        """Return an object's content, or None."""
        with self.lock:
            return moto_account.read_object(self.name, key)

    def write(self, key: str, data: bytes) -> None:
        """Store an object."""
        with self.lock:
            moto_account.write_object(self.name, key, data)


class CodeBuild:
    """Answers CodeBuild's operations with methods named as in boto3, and runs builds for CodePipeline."""

    def __init__(self, shared: SharedState, region: str) -> None:
        self._shared = shared
        self._region = region
        self.projects: dict[str, Json] = {}

    def _validate_and_store(self, project: Json) -> Json:
        role_arn = project["serviceRole"]
        if not moto_account.can_assume("codebuild", role_arn, self._shared.role_delay):
            message = f"CodeBuild is not authorized to perform: sts:AssumeRole on {role_arn}"
            raise ServiceError("InvalidInputException", message)
        if project["source"]["type"] == "NO_SOURCE" and not project["source"].get("buildspec"):
            raise ServiceError("InvalidInputException", "Invalid project source: buildspec must be provided")
        vpc = project.get("vpcConfig")
        if not vpc:
            project.pop("vpcConfig", None)
        elif not all(map(vpc.get, ("vpcId", "subnets", "securityGroupIds"))):
            raise ServiceError("InvalidInputException", "Invalid vpc config: it is incomplete")
        for variable in project["environment"].setdefault("environmentVariables", []):
            variable.setdefault("type", "PLAINTEXT")
        self.projects[project["name"]] = project
        return {"project": project}

    def create_project(self, request: Json) -> Json:
        """Validate and store a project whose name is still free."""
        if request["name"] in self.projects:
            raise ServiceError("ResourceAlreadyExistsException")
        return self._validate_and_store(request)

    def update_project(self, request: Json) -> Json:
        """Replace the fields that the request has, and keep the others."""
        if request["name"] not in self.projects:
            raise ServiceError("ResourceNotFoundException")
        return self._validate_and_store(self.projects[request["name"]] | request)

    def delete_project(self, request: Json) -> None:
        """Delete a project. As on AWS, a missing one is no error."""
        self.projects.pop(request["name"], None)

    def batch_get_projects(self, request: Json) -> Json:
        """Return the named projects, and separately the names that do not exist."""
        missing = [name for name in request["names"] if name not in self.projects]
        projects = [self.projects[name] for name in request["names"] if name in self.projects]
        return {"projects": projects, **({"projectsNotFound": missing} if missing else {})}

    def list_projects(self, request: Json) -> Json:
        """Return a page of project names. Without any, the key is left out."""
        return paginate("projects", sorted(self.projects), request) if self.projects else {}

    def run_in_background(
        self,
        project_name: str,
        variable_overrides: list[Json],
        artifact: bytes | None,
        on_finished: Callable[[JobResult], None],
    ) -> str:
        """Start a build and return its id. As on AWS, abandoning its action does not stop it."""
        project = self.projects[project_name]
        build_uuid = str(uuid.uuid4())
        variables = {
            variable["name"]: self._resolve_value(variable)
            for variable in (*project["environment"]["environmentVariables"], *variable_overrides)
        }
        self._shared.builds.append(
            {
                "project": project_name,
                "image": project["environment"]["image"],
                "network": project.get("vpcConfig"),
                "variables": variables,
            }
        )
        log_config = project["logsConfig"]["cloudWatchLogs"]

        def write_log(line: str) -> None:
            stream = f"{log_config['streamName']}/{build_uuid}"
            with self._shared.lock:
                moto_account.append_log_line(self._region, log_config["groupName"], stream, line)

        def run_build() -> None:
            result = JobResult(1)
            try:
                write_log(f"[Container] {time.strftime('%Y/%m/%d %X')} Entering phase BUILD")
                result = self._run_buildspec(project, variables, artifact, write_log)
            finally:
                state = "FAILED" if result.exit_code else "SUCCEEDED"
                write_log(f"[Container] {time.strftime('%Y/%m/%d %X')} Phase complete: BUILD State: {state}")
                with self._shared.lock:
                    on_finished(result)

        thread = threading.Thread(target=run_build, daemon=True)
        self._shared.build_threads.append(thread)
        thread.start()
        return f"{project_name}:{build_uuid}"

    def _resolve_value(self, variable: Json) -> str | None:
        if variable.get("type") == "SECRETS_MANAGER":
            return moto_account.read_secret(self._region, variable["value"])
        return str(variable["value"])

    def _run_buildspec(
        self, project: Json, variables: Json, artifact: bytes | None, write_log: Callable[[str], None]
    ) -> JobResult:
        """Run the base image's entry point. The agent's command succeeds without doing anything."""
        if None in variables.values():
            write_log("Secrets Manager can't find the specified secret.")
            return JobResult(1)
        buildspec = yaml.safe_load(project["source"]["buildspec"])
        commands = buildspec["phases"]["build"]["commands"]
        if commands != ["/usr/bin/entrypoint.sh"]:
            return JobResult(0 if "/usr/bin/ei-agent " in commands[0] else 127)
        cloud_access = {name.upper(): value for name, value in KEYS.items()}
        cloud_access |= {"AWS_ENDPOINT_URL": self._shared.url, "AWS_EC2_METADATA_DISABLED": "true"}
        bucket = _JobBucket(variables.get("INFRALIB_BUCKET", ""), self._shared.lock)
        result = self._shared.image.run(variables, cloud_access, bucket, write_log, artifact)
        return result if "tf.tar.gz" in buildspec["artifacts"]["files"] else JobResult(result.exit_code)

    def get_log_events(self, request: Json) -> Json:
        """Answer in moto's place while logs are delayed. Pages are short, and every other one is empty."""
        events = moto_account.get_log_events(self._region, request["logGroupName"], request["logStreamName"])
        cutoff = (time.time() - self._shared.log_delay) * 1000
        arrived = [event for event in events if event.timestamp <= cutoff]
        if not arrived:
            raise ServiceError("ResourceNotFoundException", "The specified log stream does not exist.")
        first_index = 0 if request.get("startFromHead") else len(arrived) - 1
        # A token is f/INDEX/HAS_EVENTS, and HAS_EVENTS alternates between 0 and 1 until the end.
        start, has_events = map(int, request.get("nextToken", f"f/{first_index}/0").split("/")[1:])
        page = arrived[start : start + _LOG_PAGE_SIZE] if has_events else []
        next_has_events = int(not has_events) if arrived[start:] else has_events
        return {
            "events": [{"timestamp": event.timestamp, "message": event.message} for event in page],
            "nextForwardToken": f"f/{start + len(page)}/{next_has_events}",
        }
