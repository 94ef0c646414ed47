"""
Puts on record what pillar declares for a host, before the formula makes it.

A dry run records only what exists. It may be a survey, long before the host's wave.
"""

from __future__ import annotations

from typing import Any

from saltext_estate.core.plan import file_changes
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.deployd.agent import bootstrap_grant, identity
from saltext_estate.deployd.agent_files import managed
from saltext_estate.deployd.changes import PACKAGE
from saltext_estate.deployd.host import Host

from . import resources
from .resources import ACL, GRANT, GROUP, SERVICE, USER


def _track(host: Host, recorder: Recorder, kind: str, name: str, **details: Any) -> None:
    record = host.open_ownership(recorder.dry_run)
    resource = resources.find(host.effective_config, kind, name, details)
    if resource and kind in (USER, GROUP):
        details["id"] = resource.identity
    entry = record.entries.get((kind, name))
    if entry and entry.details.get("id") not in (None, details.get("id")):
        record.drop(kind, name)  # it is about an earlier account with this name
    if resource:
        record.track(kind, name, "found", resource.values, **details)
    elif not recorder.dry_run:
        record.track(kind, name, "created", **details)
    record.save()


def track_accounts(host: Host, recorder: Recorder) -> None:
    """Record the user and group of ``create_user``. Once they exist, this adds their ids."""
    config = host.effective_config
    if config.create_user:
        _track(host, recorder, GROUP, config.group or config.user)
        _track(host, recorder, USER, config.user)


def track_installation(host: Host, recorder: Recorder) -> str:
    """Record the accounts, the package and the units that the formula is about to set up."""
    freeze = host.get_freeze()
    if freeze.reason:
        return freeze.reason
    config = host.effective_config
    track_accounts(host, recorder)
    _track(host, recorder, PACKAGE, config.package)
    _track(host, recorder, SERVICE, config.timer_unit)
    if config.transport == "proxy":
        if managed.files_by_name(config)["proxy"].has_managed_header():
            record = host.open_ownership(recorder.dry_run)
            record.track(SERVICE, config.proxy_unit, "created")
            record.save()
        else:
            _track(host, recorder, SERVICE, config.proxy_unit)
    return "What pillar declares is on record."


def track_acl(host: Host, recorder: Recorder) -> None:
    """Record the ACL entries of the agent's user, if that exists."""
    config = host.effective_config
    user = identity.find_user(config)
    if user:
        for path in identity.required_rights(config):
            name = resources.acl_name(path, config.user)
            _track(host, recorder, ACL, name, path=str(path.resolve()), uid=user.pw_uid)


def track_file(host: Host, recorder: Recorder, file: managed.ManagedFile, text: str | None) -> None:
    """Record a file that is to have ``text``. A unit with the pack's header counts as created by it."""
    if recorder.dry_run and (text is None or file.read() is None):
        return
    is_unit = file.name in managed.UNIT_FILE_NAMES
    if text is not None or is_unit:
        record = host.open_ownership(recorder.dry_run)
        is_marked = is_unit and file.has_managed_header()
        file_changes.track_file(record, file.path, is_wanted=text is not None, is_marked=is_marked)


def track_grant(host: Host, recorder: Recorder, grant: str) -> None:
    """Record pillar's grant if it is about to be delivered. One that the rollout minted is not pillar's."""
    config = host.effective_config
    if recorder.dry_run or not (grant and bootstrap_grant.is_new(config, grant)):
        return
    record = host.open_ownership(dry_run=False)
    if host.minted_grant:
        record.drop(GRANT, config.grant_file)
    else:
        record.track(GRANT, config.grant_file, "created")
    record.save()
