"""Renders a Skaffold bundle into a Cloud Run job."""

from __future__ import annotations

import io
import json
import posixpath
import tarfile

import yaml

from . import discovery
from .common import Resource


class Unrenderable(Exception):
    pass


def _variable(one: Resource) -> Resource:
    if not (key := one.get("valueFrom", {}).get("secretKeyRef")):
        return one
    return {
        "name": one["name"],
        "valueSource": {"secretKeyRef": {"secret": key["name"], "version": key["key"]}},
    }


def _as_v2(manifest: Resource) -> Resource:
    execution = manifest["spec"]["template"]
    task = dict(execution["spec"]["template"]["spec"])
    task["serviceAccount"], task["timeout"] = task.pop("serviceAccountName"), f"{task.pop('timeoutSeconds')}s"
    task["containers"] = [one | {"env": list(map(_variable, one["env"]))} for one in task["containers"]]
    annotations = execution.get("metadata", {}).get("annotations", {})
    if interfaces := annotations.get("run.googleapis.com/network-interfaces"):
        egress = annotations["run.googleapis.com/vpc-access-egress"].upper().replace("-", "_")
        task["vpcAccess"] = {"egress": egress, "networkInterfaces": json.loads(interfaces)}
    return {"labels": manifest["metadata"].get("labels", {}), "template": {"template": task}}


def render(bundle: bytes, path: str, profiles: list[str]) -> tuple[str, Resource]:
    """The job's name, and the job in the form of the v2 API."""
    try:
        with tarfile.open(fileobj=io.BytesIO(bundle), mode="r:gz") as archive:
            files = {one.name: file.read() for one in archive if (file := archive.extractfile(one))}
        config = yaml.safe_load(files[path])
        if config["kind"] != "Config" or not config["apiVersion"].startswith("skaffold/"):
            raise Unrenderable(f"{path} is no Skaffold config.")
        if "cloudrun" not in config["deploy"]:
            raise Unrenderable(f"{path} does not deploy to Cloud Run.")
        (file,) = (
            file
            for one in config["profiles"]
            if one["name"] in profiles
            for file in one["manifests"]["rawYaml"]
        )
        manifest = yaml.safe_load(files[posixpath.join(posixpath.dirname(path), file)])
        if (manifest["apiVersion"], manifest["kind"]) != ("run.googleapis.com/v1", "Job"):
            raise Unrenderable(f"{file} is no Cloud Run job.")
        discovery.check_schema(("run", "v1"), "Job", manifest)
        return manifest["metadata"]["name"], _as_v2(manifest)
    except (tarfile.TarError, yaml.YAMLError, LookupError, TypeError, ValueError, discovery.Violation) as err:
        raise Unrenderable(f"The bundle cannot be read: {err!r}") from None
