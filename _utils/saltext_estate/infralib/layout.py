"""The agent's keys in the bucket, and its folders beside a config."""

from __future__ import annotations

CONFIG, STATE = "config.yaml", "state.yaml"
CERTIFICATES = "ca-certificates/"
FOLDERS = ("config/", CERTIFICATES)
NEVER_STORED = ".saltext-estate.yaml"  # ends the name of a step's file that holds a password
OURS = "saltext-estate/"  # the lock, pending plans and approvals


def inputs(step: str, module: str) -> str:
    return f"config/{step}/{module}.yaml"


def includes(step: str) -> str:
    return f"config/{step}/include/"


def step_folder(name: str) -> str:
    """``name`` is the step's with the prefix."""
    return f"steps/{name}/"


def outputs_key(name: str) -> str:
    return f"{name}/terraform-output.json"


def parameter_name(module_prefix: str, key: str) -> str:
    return f"/entigo-infralib/{module_prefix}/{key}"


def is_contained(path: str) -> bool:
    """Whether a relative path stays in its folder."""
    return "\\" not in path and path.isprintable() and not {"", ".", ".."}.intersection(path.split("/"))
