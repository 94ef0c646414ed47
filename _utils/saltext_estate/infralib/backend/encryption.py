"""Finds the keys of the config's ``kms`` module, which encrypt what Infralib itself stores on AWS."""

from __future__ import annotations

from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config.definitions import Definition

from .step_outputs import OutputStore

MODULE_TYPE = "kms"
CONFIG_KEY = "config_alias_arn"  # the output for the bucket, parameters and secrets
LOG_KEY = "telemetry_alias_arn"


def find_key(definition: Definition, output_store: OutputStore, output_name: str) -> str | None:
    """Return one of the module's keys, or None if there is no such module, or it has not been applied."""
    target = definition.module_index.find_default(MODULE_TYPE)
    outputs = output_store.get(target.step.name) if target else {}
    key: str | None = target and outputs.get(f"{target.module.name}__{output_name}", {}).get("value")
    return key


def encrypt_new_secrets(cloud: Cloud, definition: Definition, output_store: OutputStore) -> None:
    """Have the cloud's client use the module's key for the secrets that it writes, if there is that key."""
    key = find_key(definition, output_store, CONFIG_KEY)
    if key:
        cloud.encrypt_secrets_with(key)
