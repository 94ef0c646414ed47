"""Names an account's bucket keys, config folders and scheduled update. Most names are the agent's."""

from __future__ import annotations

CONFIG_FILE = "config.yaml"
STATE_FILE = "state.yaml"
INPUTS_FOLDER = "config/"
CERTIFICATES_FOLDER = "ca-certificates/"
CONFIG_FOLDERS = (INPUTS_FOLDER, CERTIFICATES_FOLDER)
ESTATE_FOLDER = "saltext-estate/"  # holds what the agent does not have: the lock, pending plans and approvals
NEVER_UPLOADED_SUFFIX = ".saltext-estate.yaml"  # marks the file of a source's Secret for Argo CD


def inputs_path(step_name: str, module_name: str) -> str:
    """Return the path of a module's inputs file, relative to the config."""
    return f"config/{step_name}/{module_name}.yaml"


def includes_folder(step_name: str) -> str:
    """Return the folder of a step's included files, relative to the config."""
    return f"config/{step_name}/include/"


def step_folder(prefixed_step: str) -> str:
    """Return the bucket folder that holds a step's rendered files."""
    return f"steps/{prefixed_step}/"


def outputs_key(prefixed_step: str) -> str:
    """Return the bucket key of a step's Terraform outputs."""
    return f"{prefixed_step}/terraform-output.json"


def parameter_name(module_prefix: str, key: str) -> str:
    """Return the name of the cloud parameter under which a module publishes ``key``."""
    return f"/entigo-infralib/{module_prefix}/{key}"


def is_contained(path: str) -> bool:
    """Return whether a relative path is sure to stay inside the folder that it is joined to."""
    return "\\" not in path and path.isprintable() and not {"", ".", ".."}.intersection(path.split("/"))


def schedule_name(account: str | None) -> str:
    """Return the name of an account's scheduled update, which is also the id of its state."""
    return f"infralib-{account}-update" if account else "infralib-update"
