"""Reads and writes each step's Terraform outputs, which the tags of later steps refer to."""

from __future__ import annotations

import json
import logging
import re
import threading
from typing import Any

from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud

from . import records

log = logging.getLogger(__name__)

Outputs = dict[str, dict[str, Any]]  # as ``terraform output -json`` prints them

ANY_OUTPUT_NAME = "*"
# Stands for the outputs of a step that a dry run could not plan: any name may exist, and none has a value.
UNKNOWN_OUTPUTS: Outputs = {ANY_OUTPUT_NAME: {"sensitive": False}}


def read_outputs(cloud: Cloud, prefixed_step: str) -> Outputs:
    """Return a step's outputs from the bucket. A step that was never applied has none."""
    key = layout.outputs_key(prefixed_step)
    try:
        stored = cloud.get(key)
        return dict(json.loads(stored.data)) if stored else {}
    except (ValueError, TypeError) as error:
        raise records.make_damaged_error(cloud, key) from error


def list_steps(cloud: Cloud, prefix: str) -> list[str]:
    """Return the steps, configured or not, that have outputs in the bucket."""
    pattern = re.compile(layout.outputs_key(rf"{re.escape(prefix)}-([\w-]+)"))
    return [match[1] for match in map(pattern.fullmatch, cloud.list_objects(f"{prefix}-")) if match]


class OutputStore:
    """The outputs of all steps during one command: the bucket's, until it plans or applies newer ones."""

    def __init__(self, cloud: Cloud, prefix: str) -> None:
        self._cloud = cloud
        self._prefix = prefix
        self._lock = threading.Lock()
        self._outputs_by_step: dict[str, Outputs] = {}

    def get(self, step_name: str) -> Outputs:
        """Return a step's outputs, which are read from the bucket only once."""
        with self._lock:
            if step_name not in self._outputs_by_step:
                self._outputs_by_step[step_name] = read_outputs(self._cloud, f"{self._prefix}-{step_name}")
            return self._outputs_by_step[step_name]

    def put(self, step_name: str, outputs: Outputs, dry_run: bool) -> None:
        """Replace a step's outputs. A dry run keeps them only in memory, for the steps that follow."""
        prefixed_step = f"{self._prefix}-{step_name}"
        if not dry_run and read_outputs(self._cloud, prefixed_step) != outputs:
            log.debug("Step %s: storing %d outputs, which have changed", step_name, len(outputs))
            text = json.dumps(outputs, indent=2, sort_keys=True)
            self._cloud.put(layout.outputs_key(prefixed_step), text.encode() + b"\n")
        with self._lock:
            self._outputs_by_step[step_name] = outputs
