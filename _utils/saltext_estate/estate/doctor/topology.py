"""Checks for more than one master. Locks, journals and records are files on the master that ran a runner."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import salt.config

from .findings import Finding

_CHECK = "masters"


def check_master(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """Check this master's place among syndics, or in a cluster of masters."""
    if opts.get("order_masters"):
        problem = (
            "This master has syndics. Their minions' keys are not here, so its plans can leave them out."
        )
        yield Finding("warning", _CHECK, problem, "Run the runners on each syndic's own master instead.")
    if opts.get("cluster_id") and not opts.get("estate_state_dir"):
        problem = "Each master of this cluster keeps its own record of what pillar has driven."
        advice = "Set estate_state_dir to a folder that they share, or run the runners on only one of them."
        yield Finding("warning", _CHECK, problem, advice)


def check_minion(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """Check that only one master can send this minion jobs."""
    # The files are read again, because the opts of a job name only the master that sent it.
    read_config = salt.config.proxy_config if opts.get("proxyid") else salt.config.minion_config
    masters = read_config(opts["conf_file"], minion_id=opts["id"]).get("master")
    if isinstance(masters, list) and len(masters) > 1:
        problem = (
            f"It has {len(masters)} masters, whose runs know nothing of each other's locks, waves and gates."
        )
        yield Finding("warning", _CHECK, problem, "Run the runners and their schedules on only one master.")
