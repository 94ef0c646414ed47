"""Renders a Skaffold bundle into a Cloud Run job."""

from __future__ import annotations

import io
import json
import posixpath
import tarfile

import yaml

from .common import Resource
from .discovery import ViolationError, check_schema


class RenderError(Exception):
    """A release cannot be rendered. The message becomes its ``failureMessage``."""


def _variable_to_v2(variable: Resource) -> Resource:
    reference = variable.get("valueFrom", {}).get("secretKeyRef")
    if not reference:
        return variable
    return {
        "name": variable["name"],
        "valueSource": {"secretKeyRef": {"secret": reference["name"], "version": reference["key"]}},
    }


def _manifest_to_v2(manifest: Resource) -> Resource:
    execution_template = manifest["spec"]["template"]
    task = dict(execution_template["spec"]["template"]["spec"])
    task["serviceAccount"] = task.pop("serviceAccountName")
    task["timeout"] = f"{task.pop('timeoutSeconds')}s"
    task["containers"] = [
        container | {"env": list(map(_variable_to_v2, container["env"]))} for container in task["containers"]
    ]
    annotations = execution_template.get("metadata", {}).get("annotations", {})
    interfaces = annotations.get("run.googleapis.com/network-interfaces")
    if interfaces:
        egress = annotations["run.googleapis.com/vpc-access-egress"].upper().replace("-", "_")
        task["vpcAccess"] = {"egress": egress, "networkInterfaces": json.loads(interfaces)}
    return {"labels": manifest["metadata"].get("labels", {}), "template": {"template": task}}


def _read_archive(bundle: bytes) -> dict[str, bytes]:
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(bundle), mode="r:gz") as archive:
        for entry in archive:
            file = archive.extractfile(entry)
            if file:
                contents[entry.name] = file.read()
    return contents


def render_job(bundle: bytes, config_path: str, profiles: list[str]) -> tuple[str, Resource]:
    """Return the name of the job that ``profiles`` select, and the job in the form of the v2 API."""
    try:
        contents = _read_archive(bundle)
        config = yaml.safe_load(contents[config_path])
        if config["kind"] != "Config" or not config["apiVersion"].startswith("skaffold/"):
            raise RenderError(f"{config_path} is not a Skaffold config.")
        if "cloudrun" not in config["deploy"]:
            raise RenderError(f"{config_path} does not deploy to Cloud Run.")
        (manifest_name,) = (
            file_name
            for profile in config["profiles"]
            if profile["name"] in profiles
            for file_name in profile["manifests"]["rawYaml"]
        )
        manifest = yaml.safe_load(contents[posixpath.join(posixpath.dirname(config_path), manifest_name)])
        if (manifest["apiVersion"], manifest["kind"]) != ("run.googleapis.com/v1", "Job"):
            raise RenderError(f"{manifest_name} is not a Cloud Run job.")
        check_schema(("run", "v1"), "Job", manifest)
        return manifest["metadata"]["name"], _manifest_to_v2(manifest)
    except (tarfile.TarError, yaml.YAMLError, LookupError, TypeError, ValueError, ViolationError) as error:
        raise RenderError(f"The bundle cannot be read: {error!r}") from error
