"""Implements ``add_custom``, ``get_custom``, ``list_custom`` and ``delete_custom``."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.clouds.resource_changes import CloudResource
from saltext_estate.infralib.engine.reports import build_report

from . import custom_values


def _parse_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w/-]{1,255}", name, re.ASCII):
        raise InputError("name: need letters, digits, _, - and /, as a tag can name no others.")
    return name


def read_value(account: Account, source: Any, sealed: str | None) -> str:
    """Return the value that the runner has sealed, or else the one at ``source`` on this minion."""
    if sealed:
        return SealedReceiver(account.opts["cachedir"]).unseal(sealed, custom_values.SEALING_PURPOSE)
    return custom_values.read(source, account.resolve_sdb)


def add(account: Account, name: Any, value: str, overwrite: bool, dry_run: bool) -> dict[str, Any]:
    """Store a secure parameter. Another value under that name is replaced only with ``overwrite``."""
    name = _parse_name(name)
    account.redactor.add(value)
    cloud = account.cloud
    old = cloud.get_parameter(name)
    recorder = account.new_recorder(dry_run)
    if not old or old.value != value:
        if old and not overwrite:
            raise InputError(f"The parameter {name} has another value. To replace it, pass overwrite=True.")
        if cloud.name == "google":  # in a new project, Secret Manager is off
            cloud.ensure_prerequisites(recorder)
        account.encrypt_new_secrets()
        write = partial(cloud.put_secret, name, value)
        CloudResource(recorder, "parameter", name).store_secret(write, bool(old), value)
    return build_report({}, recorder.changes, dry_run, f"its tag is {{{{ .output-custom.{name} }}}}")


def get(account: Account, name: Any, reveal: bool) -> dict[str, Any]:
    """Return a parameter's ``value``, which is masked unless it is revealed."""
    parameter = account.cloud.get_parameter(_parse_name(name))
    if not parameter:
        raise InputError(f"name: there is no parameter {name}.")
    return {"name": name, "value": parameter.value if reveal else secrets.MASK}


def list_all(account: Account) -> dict[str, Any]:
    """Return the names of the ``parameters`` that this pack or the agent has stored."""
    return {"parameters": account.cloud.list_secrets()}


def delete(account: Account, name: Any, dry_run: bool) -> dict[str, Any]:
    """Delete a parameter that ``list_all`` has. Any other may belong to a module, or to somebody else."""
    name = _parse_name(name)
    cloud = account.cloud
    recorder = account.new_recorder(dry_run)
    if not cloud.get_parameter(name):
        return build_report({}, [], dry_run, f"there is no parameter {name}")
    # SSM lists a name without a folder as it was written, and Secret Manager has dashes for slashes.
    if {name, name.lstrip("/"), name.lstrip("/").replace("/", "-")}.isdisjoint(cloud.list_secrets()):
        raise InputError(f"name: Infralib did not store {name}, so it does not delete it.")
    CloudResource(recorder, "parameter", name).delete(partial(cloud.delete_secret, name))
    return build_report({}, recorder.changes, dry_run, f"{name} {'would be' if dry_run else 'is'} deleted")
