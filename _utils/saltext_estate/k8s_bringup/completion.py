"""The last-config file and the completed flag, which tell the next run how this one ended."""

from __future__ import annotations

from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.host.context import Host

from . import last_config, plan
from .cluster import control_plane


def _has_work(host: Host) -> bool:
    return control_plane.will_be_created(host) or bool(plan.changes_since_last_run(host))


def clear_completed_flag(host: Host, edits: Edits) -> None:
    """Unlike the playbook, a replay with nothing to do keeps the flag."""
    flag = last_config.completed_flag_path(host)
    if flag.exists() and _has_work(host):
        edits.do(str(flag), "present", None, flag.unlink)


def save_last_config(host: Host, edits: Edits) -> None:
    """Only root may read it, since a proxy's URL can hold a password."""
    path, text = last_config.file_path(host), last_config.dump(last_config.build_content(host))
    found = {
        key: {"old": one["old"], "new": one["new"]} for key, one in plan.changes_since_last_run(host).items()
    }
    existed = path.exists()
    if edits.file(path, text, 0o600, show=False):
        edits.do(str(path), "the last run's" if existed else None, "this run's")
    edits.changes.update(found)
    if not edits.test:
        host.record.put(start_index=host.config.start_index, settings=plan.settings_digests(host))


def set_completed_flag(host: Host, edits: Edits) -> None:
    flag = last_config.completed_flag_path(host)
    if not flag.exists() or (edits.test and _has_work(host)):
        edits.file(flag, b"", 0o644)
        edits.do(str(flag), None, "present")
