"""Take from a NetBox config context only the pillar that describes the device itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets

from . import yaml_reader
from .model import PillarFragment

# Someone who may edit NetBox is not necessarily trusted with the master. Every other key selects a file,
# program, secret or host on the Salt side, or turns off host key checking. A new pillar key is refused
# until it is added here.
_ALLOWED_KEYS = {
    "proxy": ("proxytype", "host", "port", "username", "password", "timeouts", "previous", "multiprocessing"),
    "nodegrid": (
        "settings",
        "ports",
        "console",
        "absent",
        "prune",
        "licenses",
        "rollback_timeout",
        "allow_unprotected_access_changes",
    ),
}


def extract_pillar(context: Mapping[str, Any]) -> PillarFragment:
    """Return the context's ``proxy`` and ``nodegrid``. Raise ValueError for anything NetBox may not set."""
    fragment = yaml_reader.parse_fragment({key: context[key] for key in _ALLOWED_KEYS if key in context})
    refused = []
    for top_key, values in fragment.items():
        for key, value in values.items():
            if key not in _ALLOWED_KEYS[top_key]:
                refused.append(f"{top_key}:{key}")
            elif secrets.SDB_PREFIX in json.dumps(value):
                refused.append(f"the {secrets.SDB_PREFIX} address in {top_key}:{key}")
    if refused:
        raise ValueError(
            f"{', '.join(refused)} cannot come from a config context. Use groups_file or pillar."
        )
    return fragment
