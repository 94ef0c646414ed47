"""The steps that write the last-config file and the completed flag, which tell how the last run ended."""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.host import file_io
from saltext_estate.core.plan.changes import Diff, describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder, Write

from . import last_config, plan
from .cluster import control_plane
from .host.context import Host


def _update_record(host: Host, recorder: Recorder, attributes: Mapping[str, Diff], write: Write) -> None:
    """Change the file or the flag. They are one thing in a plan, which binds the inputs of the run."""
    inputs = [last_config.build_content(host), plan.settings_digests(host)]
    recorder.update("record", "last-run", attributes, write, desired={"inputs": inputs})


def _has_changes(host: Host) -> bool:
    return control_plane.will_be_created(host) or bool(plan.changes_since_last_run(host))


def clear_completed_flag(host: Host, recorder: Recorder) -> None:
    """Remove the flag if this run has something to change. The playbook removes it on every run."""
    flag = last_config.completed_flag_path(host)
    if flag.exists() and _has_changes(host):
        _update_record(host, recorder, {str(flag): describe_change("present", None)}, flag.unlink)


def save_last_config(host: Host, recorder: Recorder) -> None:
    """Save this run's inputs. Only root may read the file, since a proxy's URL can hold a password."""
    path = last_config.file_path(host)
    text = last_config.dump(last_config.build_content(host))
    attributes = {}
    is_outdated = ensure_file(host.new_recorder(dry_run=True), path, text, 0o600, show=False)
    if is_outdated:
        attributes[str(path)] = describe_change("the last run's" if path.exists() else None, "this run's")
    for key, change in plan.changes_since_last_run(host).items():
        attributes[key] = describe_change(change["old"], change["new"])

    def save() -> None:
        if is_outdated:
            file_io.rewrite_system_file(path, text.encode(), 0o600, None)
        host.record.put(start_index=host.config.start_index, settings=plan.settings_digests(host))

    if attributes:
        _update_record(host, recorder, attributes, save)
    elif not recorder.dry_run:
        save()


def set_completed_flag(host: Host, recorder: Recorder) -> None:
    """Create the flag. A dry run also reports this change if the step ``begun`` would have removed it."""
    flag = last_config.completed_flag_path(host)
    if not flag.exists() or (recorder.dry_run and _has_changes(host)):
        attributes = {str(flag): describe_change(None, "present")}
        _update_record(
            host, recorder, attributes, lambda: file_io.rewrite_system_file(flag, b"", 0o644, None)
        )
