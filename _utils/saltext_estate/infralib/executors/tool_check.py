"""Checks what will run the steps. Terraform and OpenTofu are never swapped unless that is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import tfstate
from saltext_estate.infralib.config.schema import Step

from . import tofu


def check_steps(account: Account, steps: Sequence[Step]) -> None:
    """Raise InputError if these steps of the config cannot be run where they would be."""
    if account.definition.config.use_oci_proxy and not account.runs_in_cloud:
        raise InputError(
            "use_oci_proxy: only the cloud's pipelines can log in to the proxy. "
            "Take the key out, or set pillar infralib:pipeline_type to cloud."
        )
    check_tool(account, [step.name for step in steps if not step.is_apps])


def check_tool(account: Account, step_names: Sequence[str]) -> None:
    """Raise InputError if the tool is missing, or is a default and is not the one that wrote a state."""
    config = account.definition.config
    if not step_names:
        return
    if account.runs_in_cloud:
        is_opentofu = config.uses_opentofu
        is_chosen = config.chooses_tool
    else:
        is_opentofu = Path(tofu.find_tool(account.settings, config.uses_opentofu)).name == "tofu"
        is_chosen = bool(account.settings.tool) or (
            config.chooses_tool and config.enable_opentofu == is_opentofu
        )
    if is_chosen:
        return
    tool = tfstate.OPENTOFU if is_opentofu else tfstate.TERRAFORM
    for name in step_names:
        writer = tfstate.find_writer(tfstate.read_state(account.cloud, f"{account.prefix}-{name}"))
        if writer == tfstate.OPENTOFU != tool:
            advice = "Set enable_opentofu: true in the config."
        elif writer == tfstate.TERRAFORM != tool:
            remedy = "Take out the oci:// sources" if config.uses_opentofu else "Install terraform"
            advice = f"{remedy}, or to change over, set enable_opentofu: true in the config."
        else:
            continue
        raise InputError(f"step {name}: {writer} wrote its state, and {tool} would now be used. {advice}")
