"""CodeBuild projects. Of one that exists, only the image, the network and our variables are corrected."""

from __future__ import annotations

from functools import partial
from typing import Any

import yaml

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import settled
from saltext_estate.infralib.clouds.aws.names import CODE_TAGS, REGISTRY, Names
from saltext_estate.infralib.clouds.pipelines import Build

Project = dict[str, Any]
Variables = list[dict[str, str]]


def variables(values: dict[str, str]) -> Variables:
    return [{"name": name, "value": value} for name, value in values.items()]


def by_name(listed: Variables) -> dict[str, tuple[str, str]]:
    return {one["name"]: (one.get("value", ""), one.get("type", "PLAINTEXT")) for one in listed}


def _network(project: Project) -> str | None:
    if not (found := project.get("vpcConfig", {})).get("vpcId"):
        return None
    return " ".join([found["vpcId"], *sorted(found["subnets"]), *sorted(found["securityGroupIds"])])


class Projects:
    def __init__(self, api: Api, names: Names) -> None:
        self._api, self._names = api, names

    def get(self, names: list[str]) -> list[Project]:
        batches = (names[start : start + 100] for start in range(0, len(names), 100))
        answers = (self._api.call("codebuild", "batch_get_projects", one[0], names=one) for one in batches)
        return [project for answer in answers for project in answer.get("projects", [])]

    def every(self) -> list[Project]:
        pages = self._api.pages("codebuild", "list_projects", self._names.region)
        return self.get([name for page in pages for name in page.get("projects", [])])

    def is_ours(self, project: Project) -> bool:
        """Its name alone could also be that of a longer prefix."""
        found, names = by_name(project["environment"].get("environmentVariables", [])), self._names
        signs = (("INFRALIB_BUCKET", names.bucket), ("AWS_PREFIX", names.prefix))
        return project["name"].startswith(f"{names.prefix}-") and (
            project.get("serviceRole") == names.role_arn("build")
            or any(found.get(name) == (value, "PLAINTEXT") for name, value in signs)
        )

    def ensure_step(self, build: Build, logins: Variables, edits: Edits) -> None:
        own = {
            "PROJECT_NAME": build.name,
            "AWS_REGION": self._names.region,
            "COMMAND": "plan",
            "TF_VAR_prefix": build.name,
            "INFRALIB_BUCKET": self._names.bucket,
        }
        image = f"{build.image or f'{REGISTRY}/{build.default_image}'}:{build.tag}"
        wanted = self._project(build.name, "MEDIUM", image, variables(own) + logins)
        wanted["source"] = self._source("/usr/bin/entrypoint.sh", "tf.tar.gz")
        if network := build.network:
            wanted["vpcConfig"] = {
                "vpcId": network.id,
                "subnets": list(network.subnets),
                "securityGroupIds": list(network.security_groups),
            }
        self._ensure(wanted, edits)

    def ensure_agent(self, command: str, version: str, edits: Edits) -> None:
        image = f"{REGISTRY}/entigolabs/entigo-infralib-agent:{version}"
        own = variables({"AWS_PREFIX": self._names.prefix})
        wanted = self._project(self._names.agent(command), "SMALL", image, own)
        wanted["source"] = self._source(f"cd /etc/ei-agent && /usr/bin/ei-agent {command}", "**/*")
        self._ensure(wanted, edits, keeps_network=True)

    @staticmethod
    def _source(command: str, artifact: str) -> dict[str, str]:
        spec = {
            "version": 0.2,
            "phases": {"build": {"commands": [command]}},
            "artifacts": {"files": [artifact]},
        }
        return {"type": "NO_SOURCE", "buildspec": yaml.safe_dump(spec, sort_keys=False)}

    def _project(self, name: str, size: str, image: str, own: Variables) -> Project:
        names = self._names
        return {
            "name": name,
            "serviceRole": names.role_arn("build"),
            "timeoutInMinutes": 480,
            "artifacts": {"type": "NO_ARTIFACTS"},
            "environment": {
                "type": "LINUX_CONTAINER",
                "computeType": f"BUILD_GENERAL1_{size}",
                "image": image,
                "imagePullCredentialsType": "CODEBUILD",
                "environmentVariables": own,
            },
            "logsConfig": {
                "cloudWatchLogs": {"status": "ENABLED", "groupName": names.log, "streamName": names.log},
                "s3Logs": {"status": "ENABLED", "location": f"{names.bucket_arn}/build-log-{name}"},
            },
            "tags": CODE_TAGS,
        }

    def _ensure(self, wanted: Project, edits: Edits, keeps_network: bool = False) -> None:
        name = wanted["name"]
        if not (found := next(iter(self.get([name])), None)):
            taken = ("ResourceAlreadyExistsException",)
            create = partial(self._api.find, taken, "codebuild", "create_project", name, **wanted)
            edits.do(f"project {name}", None, "created", partial(settled, create))
            return
        if not self.is_ours(found):
            raise EstateError(
                f"The CodeBuild project {name} does not belong to the prefix {self._names.prefix}, and was "
                "left alone. Rename the step."
            )
        old, new = found["environment"], wanted["environment"]
        before, own = old.get("environmentVariables", []), by_name(new["environmentVariables"])
        kept = [one for one in before if one["name"] not in own and not one["name"].startswith("GIT_AUTH_")]
        after = new["environmentVariables"] + kept
        request = {"name": name, "environment": old | {"image": new["image"], "environmentVariables": after}}
        differences: dict[str, tuple[str | None, str | None]] = {}
        if old["image"] != new["image"]:
            differences["image"] = old["image"], new["image"]
        if by_name(before) != by_name(after):
            differences["variables"] = "outdated", "updated"
        if not keeps_network and _network(found) != _network(wanted):
            differences["network"] = _network(found), _network(wanted)
            request["vpcConfig"] = wanted.get("vpcConfig", {})  # to leave it out would keep the old one
        if differences and not edits.test:
            settled(partial(self._api.call, "codebuild", "update_project", name, **request))
        for what, (was, now) in differences.items():
            edits.do(f"project {name} {what}", was, now)
