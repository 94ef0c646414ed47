"""CodeBuild in one region. Its builds run the base image's stand-in, and write to CloudWatch Logs."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import yaml

from estate_lab.infralib.base_image import Done, Image

from . import KEYS, moto_account
from .service_models import Fault, Json, page


@dataclass
class Site:
    """What all regions share. Every method of the services is called with ``guard`` held."""

    image: Image
    guard: threading.Lock
    url: str
    role_delay: float = 0
    policy_delay: float = 0
    log_delay: float = 0
    builds: list[Json] = field(default_factory=list)
    threads: list[threading.Thread] = field(default_factory=list)


@dataclass
class _Bucket:
    name: str
    guard: threading.Lock

    def keys(self, prefix: str) -> list[str]:
        with self.guard:
            return moto_account.keys(self.name, prefix)

    def read(self, key: str) -> bytes | None:
        with self.guard:
            return moto_account.read(self.name, key)

    def write(self, key: str, data: bytes) -> None:
        with self.guard:
            moto_account.write(self.name, key, data)


class CodeBuild:
    def __init__(self, site: Site, region: str) -> None:
        self._site, self._region = site, region
        self.projects: dict[str, Json] = {}

    def _keep(self, project: Json) -> Json:
        if not moto_account.can_assume("codebuild", role := project["serviceRole"], self._site.role_delay):
            raise Fault(
                "InvalidInputException", f"CodeBuild is not authorized to perform: sts:AssumeRole on {role}"
            )
        if project["source"]["type"] == "NO_SOURCE" and not project["source"].get("buildspec"):
            raise Fault("InvalidInputException", "Invalid project source: buildspec must be provided")
        if not (network := project.get("vpcConfig")):
            project.pop("vpcConfig", None)
        elif not all(map(network.get, ("vpcId", "subnets", "securityGroupIds"))):
            raise Fault("InvalidInputException", "Invalid vpc config: it is incomplete")
        for variable in project["environment"].setdefault("environmentVariables", []):
            variable.setdefault("type", "PLAINTEXT")
        self.projects[project["name"]] = project
        return {"project": project}

    def create_project(self, request: Json) -> Json:
        if request["name"] in self.projects:
            raise Fault("ResourceAlreadyExistsException")
        return self._keep(request)

    def update_project(self, request: Json) -> Json:
        if request["name"] not in self.projects:
            raise Fault("ResourceNotFoundException")
        return self._keep(self.projects[request["name"]] | request)

    def delete_project(self, request: Json) -> None:
        self.projects.pop(request["name"], None)

    def batch_get_projects(self, request: Json) -> Json:
        missing = [name for name in request["names"] if name not in self.projects]
        found = [self.projects[name] for name in request["names"] if name in self.projects]
        return {"projects": found, **({"projectsNotFound": missing} if missing else {})}

    def list_projects(self, request: Json) -> Json:
        return page("projects", sorted(self.projects), request) if self.projects else {}

    def start(
        self, name: str, overrides: list[Json], artifact: bytes | None, then: Callable[[Done], None]
    ) -> str:
        """Returns the build's id. Nothing stops a build, as abandoning its action does not."""
        project, number = self.projects[name], str(uuid.uuid4())
        variables = {
            one["name"]: moto_account.secret(self._region, one["value"])
            if one.get("type") == "SECRETS_MANAGER"
            else one["value"]
            for one in (*project["environment"]["environmentVariables"], *overrides)
        }
        image, network = project["environment"]["image"], project.get("vpcConfig")
        self._site.builds.append(
            {"project": name, "image": image, "network": network, "variables": variables}
        )
        place = project["logsConfig"]["cloudWatchLogs"]

        def log(line: str) -> None:
            with self._site.guard:
                moto_account.log(self._region, place["groupName"], f"{place['streamName']}/{number}", line)

        def run() -> None:
            done = Done(1)
            try:
                log(f"[Container] {time.strftime('%Y/%m/%d %X')} Entering phase BUILD")
                done = self._run(project, variables, artifact, log)
            finally:
                state = "FAILED" if done.status else "SUCCEEDED"
                log(f"[Container] {time.strftime('%Y/%m/%d %X')} Phase complete: BUILD State: {state}")
                with self._site.guard:
                    then(done)

        self._site.threads.append(thread := threading.Thread(target=run, daemon=True))
        thread.start()
        return f"{name}:{number}"

    def _run(
        self, project: Json, variables: Json, artifact: bytes | None, log: Callable[[str], None]
    ) -> Done:
        if None in variables.values():
            log("Secrets Manager can't find the specified secret.")
            return Done(1)
        spec = yaml.safe_load(project["source"]["buildspec"])
        if (commands := spec["phases"]["build"]["commands"]) != ["/usr/bin/entrypoint.sh"]:
            return Done(0 if "/usr/bin/ei-agent " in commands[0] else 127)
        access = {name.upper(): value for name, value in KEYS.items()}
        access |= {"AWS_ENDPOINT_URL": self._site.url, "AWS_EC2_METADATA_DISABLED": "true"}
        bucket = _Bucket(variables.get("INFRALIB_BUCKET", ""), self._site.guard)
        done = self._site.image.run(variables, access, bucket, log, artifact)
        return done if "tf.tar.gz" in spec["artifacts"]["files"] else Done(done.status)

    def get_log_events(self, request: Json) -> Json:
        """Of a log that is late. Its pages are short, and every other one is empty."""
        events = moto_account.events(self._region, request["logGroupName"], request["logStreamName"])
        horizon = (time.time() - self._site.log_delay) * 1000
        if not (arrived := [event for event in events if event.timestamp <= horizon]):
            raise Fault("ResourceNotFoundException", "The specified log stream does not exist.")
        head = 0 if request.get("startFromHead") else len(arrived) - 1
        start, is_due = map(int, request.get("nextToken", f"f/{head}/0").split("/")[1:])
        shown = arrived[start : start + 8 * is_due]
        token = f"f/{start + len(shown)}/{int(not is_due) if arrived[start:] else is_due}"
        listed = [{"timestamp": event.timestamp, "message": event.message} for event in shown]
        return {"events": listed, "nextForwardToken": token}
