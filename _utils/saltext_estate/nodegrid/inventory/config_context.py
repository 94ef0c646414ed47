"""Takes from a NetBox config context only what describes the device itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets

from . import yaml_reader
from .model import PillarFragment

# Whoever edits NetBox need not be trusted with the master. Any other key chooses a file, a program, a
# secret or a host of ours, or turns off the check of host keys. A new pillar key starts out refused.
_ALLOWED = {
    "proxy": ("proxytype", "host", "port", "username", "password", "timeouts", "previous", "multiprocessing"),
    "nodegrid": (
        "settings",
        "absent",
        "prune",
        "licenses",
        "rollback_timeout",
        "allow_unprotected_access_changes",
    ),
}


def extract_pillar(context: Mapping[str, Any]) -> PillarFragment:
    """Return the context's ``proxy`` and ``nodegrid``. Raises ``ValueError`` for what NetBox may not set."""
    piece = yaml_reader.parse_fragment({key: context[key] for key in _ALLOWED if key in context})
    refused = []
    for section, values in piece.items():
        for key, value in values.items():
            if key not in _ALLOWED[section]:
                refused.append(f"{section}:{key}")
            elif secrets.SDB_PREFIX in json.dumps(value):
                refused.append(f"the {secrets.SDB_PREFIX} address in {section}:{key}")
    if refused:
        raise ValueError(
            f"{', '.join(refused)} cannot come from a config context. Use groups_file or pillar."
        )
    return piece
