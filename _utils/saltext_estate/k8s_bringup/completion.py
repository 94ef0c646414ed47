"""The steps that write the last-config file and the completed flag, which tell how the last run ended."""

from __future__ import annotations

from saltext_estate.core.plan.edits import Edits

from . import last_config, plan
from .cluster import control_plane
from .host.context import Host


def _has_changes(host: Host) -> bool:
    return control_plane.will_be_created(host) or bool(plan.changes_since_last_run(host))


def clear_completed_flag(host: Host, edits: Edits) -> None:
    """Remove the flag if this run has something to change. The playbook removes it on every run."""
    flag = last_config.completed_flag_path(host)
    if flag.exists() and _has_changes(host):
        edits.do(str(flag), "present", None, flag.unlink)


def save_last_config(host: Host, edits: Edits) -> None:
    """Save this run's inputs. Only root may read the file, since a proxy's URL can hold a password."""
    path = last_config.file_path(host)
    text = last_config.dump(last_config.build_content(host))
    changes = {
        key: {"old": change["old"], "new": change["new"]}
        for key, change in plan.changes_since_last_run(host).items()
    }
    existed = path.exists()
    if edits.file(path, text, 0o600, show=False):
        edits.do(str(path), "the last run's" if existed else None, "this run's")
    edits.changes.update(changes)
    if not edits.test:
        host.record.put(start_index=host.config.start_index, settings=plan.settings_digests(host))


def set_completed_flag(host: Host, edits: Edits) -> None:
    """Create the flag. A dry run also reports this change if the step ``begun`` would have removed it."""
    flag = last_config.completed_flag_path(host)
    if not flag.exists() or (edits.test and _has_changes(host)):
        edits.file(flag, b"", 0o644)
        edits.do(str(flag), None, "present")
