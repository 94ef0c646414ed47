"""
Removes from a host what has left its pillar, in two parts.

What a rollback can restore goes before the tick, so that the health check shows whether the agent needed it.
The rest goes last: in a rollout, only once the upgrade is confirmed.
"""

from __future__ import annotations

import grp
import pwd
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from saltext_estate.core.host import systemd
from saltext_estate.core.plan import context, diff, file_changes, removals
from saltext_estate.core.plan.ownership import Key, Leftover, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.deployd import pillar
from saltext_estate.deployd.agent import identity
from saltext_estate.deployd.changes import PACKAGE
from saltext_estate.deployd.config import DeploydConfig
from saltext_estate.deployd.host import Host

from . import resources
from .resources import ACL, GRANT, GROUP, SERVICE, USER

Declared = dict[Key, Collection[str]]


def remove_reversible(host: Host, recorder: Recorder) -> None:
    """Stop the units, and remove the ACL entries and files, that have left pillar."""
    record = host.open_ownership(recorder.dry_run)
    with _removal_context(host):
        _remove(host, recorder, record, _declared_things(host), [SERVICE, ACL])
        file_changes.remove_former_files(recorder, record, _declared_paths(host))
    if recorder.changes and not recorder.dry_run:
        systemd.systemctl("daemon-reload")


def remove_irreversible(host: Host, recorder: Recorder) -> None:
    """Remove the grants, packages, users and groups that have left pillar."""
    record = host.open_ownership(recorder.dry_run)
    declared = _declared_things(host)
    if record.leftovers(declared, [USER, GROUP]):
        declared = _accounts_in_use(host, record, declared) | declared
    with _removal_context(host):
        _remove(host, recorder, record, declared, [GRANT, PACKAGE, USER, GROUP])


def _removal_context(host: Host) -> AbstractContextManager[None]:
    """Return a block in which a host outside its wave's turn only notes its leftovers, even under a plan."""
    return nullcontext() if host.follows_pillar else context.activate(context.PlanContext())


def _configs(host: Host) -> list[DeploydConfig]:
    """Return what was rolled out and what pillar declares. A held host has lost nothing that either has."""
    return [host.effective_config, host.declared_config]


def _declared_things(host: Host) -> Declared:
    declared: Declared = {}
    for config in _configs(host):
        declared[PACKAGE, config.package] = ()
        declared[SERVICE, config.timer_unit] = ()
        declared[SERVICE, config.proxy_unit] = ()  # with transport sdk, the formula itself stops it
        declared[GROUP, config.group or config.user] = ()
        declared.setdefault((USER, config.user), ())
        if config.create_user:
            declared[USER, config.user] = ["shell"]
        if config.bootstrap_grant:
            declared[GRANT, config.grant_file] = ()
        for path in identity.required_rights(config):
            declared[ACL, resources.acl_name(path, config.user)] = ["rights"]
    return declared


def _declared_paths(host: Host) -> list[str]:
    """Return the files that the formula manages, and any that pillar only refers to, such as the CA."""
    paths = []
    for config in _configs(host):
        paths += [config.config_file, config.interval_file, config.proxy_file]
        values = [value for _, value in diff.iter_leaves(pillar.config_yaml_data(config))]
        values += [config.registry_ca_file, config.bao_ca_pem and config.ca_file]
        paths += [value for value in values if isinstance(value, str) and value.startswith("/")]
    baseline = host.baseline
    if baseline and baseline.texts["ca"]:
        paths.append(baseline.settings["ca_file"])
    return paths


def _accounts_in_use(host: Host, record: OwnershipRecord, declared: Declared) -> Declared:
    """Return the user that the packaged tick runs as, and the groups of the users who stay."""
    tick_unit = host.effective_config.tick_unit
    tick_user = systemd.systemctl("show", "--property=User", "--value", "--", tick_unit).stdout.strip()
    leaving_users = {
        leftover.name
        for leftover in record.leftovers(declared, [USER])
        if leftover.is_whole and leftover.entry.origin == "created" and leftover.name != tick_user
    }
    primary_gids = {user.pw_gid for user in pwd.getpwall() if user.pw_name not in leaving_users}
    in_use: Declared = {(USER, tick_user): ()}
    for group in grp.getgrall():
        if group.gr_gid in primary_gids or set(group.gr_mem) - leaving_users:
            in_use[GROUP, group.gr_name] = ()
    return in_use


def _remove(
    host: Host, recorder: Recorder, record: OwnershipRecord, declared: Declared, kinds: list[str]
) -> None:
    for kind in kinds:
        for leftover in record.leftovers(declared, [kind]):
            _remove_leftover(host, recorder, record, leftover)


def _remove_leftover(host: Host, recorder: Recorder, record: OwnershipRecord, leftover: Leftover) -> None:
    kind, name, entry, is_whole = leftover
    resource = resources.find(host.effective_config, kind, name, entry.details)
    removal = removals.plan_removal(
        recorder,
        record,
        leftover,
        resource.values if resource else None,
        identity=resource and resource.identity,
        path=(f"{kind} {name}",),
        disruptive=kind in (SERVICE, PACKAGE),
    )
    if removal and resource:
        is_deletion = is_whole and entry.origin == "created"
        removal.apply(resource.delete if is_deletion else partial(resource.restore, **removal.values))
