"""Reads the steps' Terraform state files from the bucket. Only Terraform itself writes them."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, NamedTuple

from saltext_estate.core import hashing
from saltext_estate.infralib.clouds import Cloud

TERRAFORM = "Terraform"
OPENTOFU = "OpenTofu"


class Resource(NamedTuple):
    """One instance of a resource that a state manages."""

    address: str
    type: str
    id: str  # for a resource without one, all its attributes, which may hold a secret


def read_state(cloud: Cloud, prefixed_step: str) -> bytes:
    """Return a step's state file, or empty bytes if it has none."""
    stored = cloud.get(cloud.state_key(prefixed_step))
    return stored.data if stored else b""


def read_digest(cloud: Cloud, prefixed_step: str) -> str:
    """Return a digest of a step's state file, to tell later whether the state has changed."""
    return hashing.sha256_hex(read_state(cloud, prefixed_step))


def read_outputs(state: bytes) -> dict[str, Any] | None:
    """Return a state's outputs as ``output -json`` has them, or None if it is empty or encrypted."""
    with suppress(ValueError, LookupError):
        content = json.loads(state)
        if content["version"] == 4:
            return {name: {"sensitive": False, **output} for name, output in content["outputs"].items()}
    return None


def find_writer(state: bytes) -> str | None:
    """Return the tool that wrote a state, by the registry of its providers, or None if that does not tell."""
    with suppress(ValueError, LookupError, TypeError):
        content = json.loads(state)
        if "encrypted_data" in content:  # only OpenTofu encrypts
            return OPENTOFU
        registries = {
            resource["provider"].partition('"')[2].partition("/")[0] for resource in content["resources"]
        }
        for tool in (OPENTOFU, TERRAFORM):
            if any(registry.startswith(f"registry.{tool.lower()}.") for registry in registries):
                return tool
    return None


def list_resources(state: bytes) -> list[Resource]:
    """Return a state's resources. An encrypted or damaged state counts as a single resource."""
    resources = []
    try:
        for resource in json.loads(state)["resources"] if state else ():
            if resource["mode"] == "data":
                continue
            name = ".".join(filter(None, (resource.get("module"), resource["type"], resource["name"])))
            for instance in resource["instances"]:
                index = (
                    f"[{json.dumps(instance['index_key'], ensure_ascii=False)}]"
                    if "index_key" in instance
                    else ""
                )
                attributes = instance.get("attributes") or {}
                resource_id = str(attributes.get("id") or json.dumps(attributes, sort_keys=True))
                resources.append(Resource(name + index, resource["type"], resource_id))
    except (ValueError, LookupError, TypeError, AttributeError):
        return [Resource("all of its state, which cannot be listed", "", hashing.sha256_hex(state))]
    return resources


def list_steps_with_resources(cloud: Cloud, prefix: str) -> list[str]:
    """Return the steps, configured or not, whose state has resources. An unreadable state counts too."""
    step_names = []
    for key in cloud.list_objects(f"{prefix}-"):
        stored = cloud.get(key) if key.endswith(".tfstate") else None
        if stored and list_resources(stored.data):
            step_names.append(key.partition("/")[0].removeprefix(f"{prefix}-"))
    return step_names
