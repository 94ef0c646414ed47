"""CodeBuild projects. In one that exists, only the image, the network and our variables are corrected."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

import yaml

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import retry_while_propagating
from saltext_estate.infralib.clouds.aws.names import LOWERCASE_TAGS, REGISTRY, ResourceNames
from saltext_estate.infralib.clouds.pipelines import Build
from saltext_estate.infralib.clouds.resource_changes import CloudResource

log = logging.getLogger(__name__)

Project = dict[str, Any]
Variables = list[dict[str, str]]  # each with a name, a value and optionally a type

_BATCH_SIZE = 100  # the most names that BatchGetProjects takes


def to_variables(values: dict[str, str]) -> Variables:
    """Return plain-text environment variables in CodeBuild's form."""
    return [{"name": name, "value": value} for name, value in values.items()]


def variables_by_name(variables: Variables) -> dict[str, tuple[str, str]]:
    """Return each variable's value and type, with defaults filled in so that they can be compared."""
    return {
        variable["name"]: (variable.get("value", ""), variable.get("type", "PLAINTEXT"))
        for variable in variables
    }


def _describe_network(project: Project) -> str | None:
    vpc = project.get("vpcConfig", {})
    if not vpc.get("vpcId"):
        return None
    return " ".join([vpc["vpcId"], *sorted(vpc["subnets"]), *sorted(vpc["securityGroupIds"])])


def _inline_buildspec(command: str, artifact_pattern: str) -> dict[str, str]:
    """Return a project's ``source`` that only runs ``command``."""
    buildspec = {
        "version": 0.2,
        "phases": {"build": {"commands": [command]}},
        "artifacts": {"files": [artifact_pattern]},
    }
    return {"type": "NO_SOURCE", "buildspec": yaml.safe_dump(buildspec, sort_keys=False)}


class BuildProjects:
    """Creates and updates the projects of a prefix's steps and of its agent."""

    def __init__(self, api: Api, names: ResourceNames) -> None:
        self._api = api
        self._names = names

    def _get(self, project_names: list[str]) -> list[Project]:
        projects: list[Project] = []
        for start in range(0, len(project_names), _BATCH_SIZE):
            batch = project_names[start : start + _BATCH_SIZE]
            response = self._api.call("codebuild", "batch_get_projects", batch[0], names=batch)
            projects += response.get("projects", [])
        return projects

    def list_all(self) -> list[Project]:
        """Return every project in the region, whichever prefix it belongs to."""
        pages = self._api.get_pages("codebuild", "list_projects", self._names.region)
        return self._get([name for page in pages for name in page.get("projects", [])])

    def belongs_to_prefix(self, project: Project) -> bool:
        """Return whether a project is this prefix's. Its name alone could also be that of a longer prefix."""
        names = self._names
        variables = variables_by_name(project["environment"].get("environmentVariables", []))
        return project["name"].startswith(f"{names.prefix}-") and (
            project.get("serviceRole") == names.role_arn("build")
            or variables.get("INFRALIB_BUCKET") == (names.bucket, "PLAINTEXT")
            or variables.get("AWS_PREFIX") == (names.prefix, "PLAINTEXT")
        )

    def ensure_step_project(self, build: Build, login_variables: Variables, recorder: Recorder) -> None:
        """Create or update the project that runs a step on the base image."""
        values = {
            "PROJECT_NAME": build.name,
            "AWS_REGION": self._names.region,
            "COMMAND": "plan",
            "TF_VAR_prefix": build.name,
            "INFRALIB_BUCKET": self._names.bucket,
        }
        repository = build.image or f"{REGISTRY}/{build.default_image}"
        variables = to_variables(values) + login_variables
        desired = self._declare(build.name, "MEDIUM", f"{repository}:{build.tag}", variables)
        desired["source"] = _inline_buildspec("/usr/bin/entrypoint.sh", "tf.tar.gz")
        if build.network:
            desired["vpcConfig"] = {
                "vpcId": build.network.id,
                "subnets": list(build.network.subnets),
                "securityGroupIds": list(build.network.security_groups),
            }
        self._ensure(desired, recorder)

    def ensure_agent_project(self, command: str, version: str, recorder: Recorder) -> None:
        """Create or update the project that runs the agent's ``run`` or ``update``. Its network stays."""
        image = f"{REGISTRY}/entigolabs/entigo-infralib-agent:{version}"
        uses_cache = str(self._api.settings.terraform_cache).lower()
        variables = to_variables({"AWS_PREFIX": self._names.prefix, "TERRAFORM_CACHE": uses_cache})
        desired = self._declare(self._names.agent_job(command), "SMALL", image, variables)
        desired["source"] = _inline_buildspec(f"cd /etc/ei-agent && /usr/bin/ei-agent {command}", "**/*")
        self._ensure(desired, recorder, keep_network=True)

    def _declare(self, name: str, compute_size: str, image: str, variables: Variables) -> Project:
        names = self._names
        return {
            "name": name,
            "serviceRole": names.role_arn("build"),
            "timeoutInMinutes": 480,
            "artifacts": {"type": "NO_ARTIFACTS"},
            "environment": {
                "type": "LINUX_CONTAINER",
                "computeType": f"BUILD_GENERAL1_{compute_size}",
                "image": image,
                "imagePullCredentialsType": "CODEBUILD",
                "environmentVariables": variables,
            },
            "logsConfig": {
                "cloudWatchLogs": {
                    "status": "ENABLED",
                    "groupName": names.log_group,
                    "streamName": names.log_group,
                },
                "s3Logs": {"status": "ENABLED", "location": f"{names.bucket_arn}/build-log-{name}"},
            },
            "tags": LOWERCASE_TAGS,
        }

    def _ensure(self, desired: Project, recorder: Recorder, keep_network: bool = False) -> None:
        name = desired["name"]
        current = next(iter(self._get([name])), None)
        if not current:
            already_exists = ("ResourceAlreadyExistsException",)
            create = partial(
                self._api.call_ignoring, already_exists, "codebuild", "create_project", name, **desired
            )
            CloudResource(recorder, "project", name).create(partial(retry_while_propagating, create))
        elif self.belongs_to_prefix(current):
            self._update(current, desired, recorder, keep_network)
        else:
            raise EstateError(
                f"The CodeBuild project {name} does not belong to the prefix {self._names.prefix}, and was "
                "left alone. Rename the step."
            )

    def _update(self, current: Project, desired: Project, recorder: Recorder, keep_network: bool) -> None:
        name = desired["name"]
        current_image = current["environment"]["image"]
        desired_image = desired["environment"]["image"]
        current_variables = current["environment"].get("environmentVariables", [])
        desired_variables = desired["environment"]["environmentVariables"]
        desired_names = variables_by_name(desired_variables).keys()
        merged_variables = desired_variables + [
            variable
            for variable in current_variables
            if variable["name"] not in desired_names and not variable["name"].startswith("GIT_AUTH_")
        ]
        environment_changes = {"image": desired_image, "environmentVariables": merged_variables}
        request = {"name": name, "environment": current["environment"] | environment_changes}
        differences: dict[str, tuple[str | None, str | None]] = {}
        if current_image != desired_image:
            differences["image"] = (current_image, desired_image)
        if variables_by_name(current_variables) != variables_by_name(merged_variables):
            differences["variables"] = ("outdated", "updated")
        if not keep_network and _describe_network(current) != _describe_network(desired):
            differences["network"] = (_describe_network(current), _describe_network(desired))
            request["vpcConfig"] = desired.get("vpcConfig", {})  # leaving it out would keep the old one
        log.debug("The CodeBuild project %s differs in: %s", name, ", ".join(differences) or "nothing")
        project = CloudResource(recorder, "project", name)
        bound_values = {"variables": {"variables": desired_variables}}
        changes = [
            project.describe(Action.UPDATE, old_value, new_value, setting, bound_values.get(setting))
            for setting, (old_value, new_value) in differences.items()
        ]
        if changes:
            update = partial(self._api.call, "codebuild", "update_project", name, **request)
            recorder.apply_all(changes, partial(retry_while_propagating, update))
