"""The last-config file and the completed flag, which tell the next run how this one ended."""

from __future__ import annotations

from ..core.edits import Edits
from . import cluster, last_config, plan
from .host import Host


def _has_work(host: Host) -> bool:
    return cluster.is_to_come(host) or bool(plan.changes(host))


def begin(host: Host, edits: Edits) -> None:
    """Unlike the playbook, a replay with nothing to do keeps the flag."""
    flag = last_config.flag(host)
    if flag.exists() and _has_work(host):
        edits.do(str(flag), "present", None, flag.unlink)


def record(host: Host, edits: Edits) -> None:
    """Only root may read it, since a proxy's URL can hold a password."""
    path, text = last_config.path(host), last_config.dump(last_config.stored(host))
    found = {key: {"old": one["old"], "new": one["new"]} for key, one in plan.changes(host).items()}
    existed = path.exists()
    if edits.file(path, text, 0o600, show=False):
        edits.do(str(path), "the last run's" if existed else None, "this run's")
    edits.changes.update(found)
    if not edits.test:
        host.record.put(start_index=host.wanted.start_index, settings=plan.settings(host))


def complete(host: Host, edits: Edits) -> None:
    flag = last_config.flag(host)
    if not flag.exists() or (edits.test and _has_work(host)):
        edits.file(flag, b"", 0o644)
        edits.do(str(flag), None, "present")
