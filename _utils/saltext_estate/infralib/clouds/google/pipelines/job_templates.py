"""
The names and the content of a step's Cloud Run jobs.

We create the destroy jobs ourselves, through Cloud Run's v2 API. Cloud Deploy creates the plan and apply
jobs from v1 manifests, which spell the same settings differently.
"""

from __future__ import annotations

import json
from typing import Literal

from saltext_estate.infralib.clouds.google.project import LABELS, Project, Resource
from saltext_estate.infralib.clouds.pipelines import Build

from . import git_logins

Stage = Literal["plan", "apply"]
STAGES: tuple[Stage, Stage] = ("plan", "apply")
JOB_TIMEOUT_SECONDS = 86400
_CONTAINER = {
    "name": "infralib",
    "resources": {"limits": {"cpu": "8", "memory": "8Gi"}},
    "volumeMounts": [{"name": "project", "mountPath": "/project"}],
}
_VOLUMES = [{"name": "project", "emptyDir": {"sizeLimit": "6Gi"}}]


def job_name(build: Build, stage: Stage, destroy: bool) -> str:
    """Return the name of one of a step's four jobs. A destroy job's name is the same for any type of step."""
    return f"{build.name}-{stage}-destroy" if destroy else f"{build.name}-{build.command(stage, False)}"


def _container(project: Project, build: Build, stage: Stage, destroy: bool) -> Resource:
    """Return a job's container: in the v2 form for a destroy job, and otherwise in the v1 form."""
    variables = {
        **build.variables,
        "GOOGLE_PROJECT": project.id,
        "GOOGLE_REGION": project.location,
        "GOOGLE_ZONE": str(project.api.settings.zone),
        "INFRALIB_BUCKET": project.objects.bucket,
        "COMMAND": build.command(stage, destroy),
        "PROJECT_NAME": job_name(build, stage, destroy) if destroy else build.name,
    }
    env: list[Resource] = [{"name": name, "value": value} for name, value in sorted(variables.items())]
    secret_variables: dict[str, str] = {}
    for login in build.logins:
        secret_variables |= git_logins.secret_variables(login)
    for name, secret_id in secret_variables.items():
        if destroy:
            source = {"valueSource": {"secretKeyRef": {"secret": secret_id, "version": "latest"}}}
        else:
            source = {"valueFrom": {"secretKeyRef": {"name": secret_id, "key": "latest"}}}
        env.append({"name": name, **source})
    repository = build.image or f"docker.io/{build.default_image}"
    return {**_CONTAINER, "image": f"{repository}:{build.tag}", "env": env}


def _network_interfaces(build: Build) -> list[dict[str, str]]:
    network = build.network
    if not network:
        return []
    return [{"network": network.id, **({"subnetwork": network.subnets[0]} if network.subnets else {})}]


def task_template(project: Project, container: Resource, volumes: list[Resource]) -> Resource:
    """Return a v2 task that runs one container once, under the agent's service account."""
    return {
        "containers": [container],
        "volumes": volumes,
        "maxRetries": 0,
        "timeout": f"{JOB_TIMEOUT_SECONDS}s",
        "serviceAccount": project.agent_email,
    }


def destroy_task(project: Project, build: Build, stage: Stage) -> Resource:
    """Return the v2 task of the job that plans or applies a step's destroy."""
    task = task_template(project, _container(project, build, stage, destroy=True), _VOLUMES)
    interfaces = _network_interfaces(build)
    if interfaces:
        task["vpcAccess"] = {"egress": "PRIVATE_RANGES_ONLY", "networkInterfaces": interfaces}
    return task


def job_manifest(project: Project, build: Build, stage: Stage) -> Resource:
    """Return the v1 manifest of a step's plan or apply job."""
    task = {
        "containers": [_container(project, build, stage, destroy=False)],
        "volumes": _VOLUMES,
        "maxRetries": 0,
        "timeoutSeconds": str(JOB_TIMEOUT_SECONDS),
        "serviceAccountName": project.agent_email,
    }
    execution_template: Resource = {"spec": {"template": {"spec": task}}}
    interfaces = _network_interfaces(build)
    if interfaces:
        annotations = {
            "run.googleapis.com/vpc-access-egress": "private-ranges-only",
            "run.googleapis.com/network-interfaces": json.dumps(interfaces),
        }
        execution_template["metadata"] = {"annotations": annotations}
    return {
        "apiVersion": "run.googleapis.com/v1",
        "kind": "Job",
        "metadata": {"name": job_name(build, stage, destroy=False), "labels": LABELS},
        "spec": {"template": execution_template},
    }
