"""What a step's jobs are called and run, in the form of Cloud Run's v2 API and as v1 manifests."""

from __future__ import annotations

import json
from typing import Literal

from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource
from saltext_estate.infralib.clouds.pipelines import Build

from . import git_logins

Stage = Literal["plan", "apply"]
STAGES: tuple[Stage, Stage] = ("plan", "apply")
DAY = 86400  # seconds
_CONTAINER = {
    "name": "infralib",
    "resources": {"limits": {"cpu": "8", "memory": "8Gi"}},
    "volumeMounts": [{"name": "project", "mountPath": "/project"}],
}
_VOLUMES = [{"name": "project", "emptyDir": {"sizeLimit": "6Gi"}}]


def job(build: Build, stage: Stage, destroy: bool) -> str:
    """A destroy job's name does not tell the step's type."""
    return f"{build.name}-{stage}-destroy" if destroy else f"{build.name}-{build.command(stage, False)}"


def place(project: Project) -> dict[str, str]:
    return {
        "GOOGLE_PROJECT": project.id,
        "GOOGLE_REGION": project.location,
        "GOOGLE_ZONE": str(project.api.settings.zone),
        "INFRALIB_BUCKET": project.objects.bucket,
    }


def _container(project: Project, build: Build, stage: Stage, destroy: bool) -> Resource:
    variables = {
        **build.variables,
        **place(project),
        "COMMAND": build.command(stage, destroy),
        "PROJECT_NAME": job(build, stage, destroy) if destroy else build.name,
    }
    env: list[Resource] = [{"name": name, "value": value} for name, value in sorted(variables.items())]
    references = {name: secret for one in build.logins for name, secret in git_logins.references(one).items()}
    for name, secret in references.items():
        if destroy:
            env.append(
                {"name": name, "valueSource": {"secretKeyRef": {"secret": secret, "version": "latest"}}}
            )
        else:
            env.append({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": "latest"}}})
    image = build.image or f"docker.io/{build.default_image}"
    return {**_CONTAINER, "image": f"{image}:{build.tag}", "env": env}


def _interfaces(build: Build) -> list[dict[str, str]]:
    if not (network := build.network):
        return []
    return [{"network": network.id, **({"subnetwork": network.subnets[0]} if network.subnets else {})}]


def template(project: Project, container: Resource, volumes: list[Resource]) -> Resource:
    return {
        "containers": [container],
        "volumes": volumes,
        "maxRetries": 0,
        "timeout": f"{DAY}s",
        "serviceAccount": project.agent_account,
    }


def destroying(project: Project, build: Build, stage: Stage) -> Resource:
    task = template(project, _container(project, build, stage, True), _VOLUMES)
    if interfaces := _interfaces(build):
        task["vpcAccess"] = {"egress": "PRIVATE_RANGES_ONLY", "networkInterfaces": interfaces}
    return task


def manifest(project: Project, build: Build, stage: Stage) -> Resource:
    task = {
        "containers": [_container(project, build, stage, False)],
        "volumes": _VOLUMES,
        "maxRetries": 0,
        "timeoutSeconds": str(DAY),
        "serviceAccountName": project.agent_account,
    }
    execution: Resource = {"spec": {"template": {"spec": task}}}
    if interfaces := _interfaces(build):
        annotations = {
            "run.googleapis.com/vpc-access-egress": "private-ranges-only",
            "run.googleapis.com/network-interfaces": json.dumps(interfaces),
        }
        execution["metadata"] = {"annotations": annotations}
    return {
        "apiVersion": "run.googleapis.com/v1",
        "kind": "Job",
        "metadata": {"name": job(build, stage, False), "labels": LABELS},
        "spec": {"template": execution},
    }
