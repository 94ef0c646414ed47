"""The values that the ``deployd`` SLS files use, and the work of their states."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from secrets import token_hex
from typing import Any

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.output.results import Outcome, build_outcome
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.redaction import Redactor

from . import pillar
from .agent import bootstrap_grant, identity, service
from .agent_files import config_secrets, managed, rendering
from .baseline import Baseline
from .host import ROLLOUT_HOST, WHY_HELD, Host
from .package import dpkg
from .package.download import PackageCache

log = logging.getLogger(__name__)


def sls_settings(host: Host) -> dict[str, Any]:
    """
    Return the values that the SLS files use, without secrets.

    With bad pillar, ``valid`` is false. Only the first states are then rendered, and they report the errors.
    """
    try:
        config = host.effective_config
        freeze = host.get_freeze()
    except EstateError as error:
        log_failure(error)
        return {"valid": False, "active": False}
    baseline = host.baseline
    texts = baseline.texts if baseline else rendering.render_ca_and_units(config)
    unit_files = {}
    for name, file in managed.files_by_name(config).items():
        if name in managed.UNIT_FILE_NAMES and (texts[name] or file.has_managed_header()):
            unit_files[name] = {"path": str(file.path), "present": bool(texts[name])}
    return {
        **config.model_dump(include={"user", "purge_data"}),
        **config.model_dump(include={"config_file", "ca_file", "grant_file", "data_dir", "timer_unit"}),
        "valid": True,
        "active": not freeze.covers_all_states,
        "held": bool(freeze.reason),
        "create_user": config.create_user and not freeze.reason,
        "group": config.group or config.user,
        "needs_acl": not commands.find_program("setfacl"),
        "config": Redactor().mask_data(pillar.config_yaml_data(host.declared_config)),
        "config_template": host.declared_config.config_template,
        "bao_ca_pem": texts["ca"],
        "proxy": config.transport == "proxy",
        "proxy_unit": config.proxy_unit,
        "unit_files": unit_files,
    }


def check_enrolled(host: Host) -> Outcome:
    """Check pillar, and that the host's identity is enrolled."""
    warnings = host.validate_pillar()
    problem = identity.enrolment_problem(host.effective_config)
    if problem:
        raise EstateError(f"{problem} Nothing was changed.")
    return build_outcome(f"{host.effective_config.identity} is enrolled.", None, *warnings)


def install_package(host: Host, test: bool) -> Outcome:
    """Install the version that this job acts on. If pillar declares another, report that one as held."""
    freeze = host.get_freeze()
    if freeze.covers_all_states:
        return build_outcome(freeze.reason, None, freeze.reason)
    if freeze.reason:
        outcome = build_outcome(freeze.reason)
        version = dpkg.query_installed(host.declared_config.package).version
    else:
        outcome = _install_effective_version(host, test)
        version = host.effective_config.version
    if dpkg.is_same_release(version, host.declared_config.version):
        return outcome
    warning = f"The move from {version} to {host.declared_config.version} is held: {WHY_HELD}"
    return build_outcome(f"{outcome['comment']} {warning}", outcome["changes"], warning)


def _install_effective_version(host: Host, test: bool) -> Outcome:
    config = host.effective_config
    name = config.package
    version = config.version
    old = dpkg.query_installed(name)
    log.debug("%s: has %s (complete: %s), needs %s", name, old.version, old.is_complete, version)
    if old.is_complete and dpkg.is_same_release(old.version, version):
        return build_outcome(f"{name} {old.version} is installed.")
    if test:
        changes = {name: describe_change(old.version, version)}
        return build_outcome(f"Would install {name} {version}.", changes)
    # These settings keep pillar's version, because a single checksum in pillar belongs to that version.
    download_config = host.declared_config.model_copy(update={"package": name})
    package_cache = PackageCache(download_config, host.cachedir, host.resolve_sdb)
    deb_file = package_cache.fetch(version)
    _record_change_started(host)
    try:
        dpkg.install(config, deb_file)
    except EstateError as error:
        if not ROLLOUT_HOST.get():  # a corrected package may be uploaded under the same version
            deb_file.unlink(missing_ok=True)
        new = dpkg.query_installed(name)
        changes = {name: describe_change(old.version, new.version)} if new != old else {}
        raise EstateError(str(error), changes=changes) from error
    new = dpkg.query_installed(name)
    changes = {name: describe_change(old.version, new.version)}
    if not (new.is_complete and dpkg.is_same_release(new.version, version)):
        raise EstateError(f"apt reported success, but {name} {version} is not installed.", changes=changes)
    if host.follows_pillar and not ROLLOUT_HOST.get():  # a rollout may still roll back to the old package
        package_cache.prune([version])
    return build_outcome(f"Installed {name} {new.version}.", changes)


def _record_change_started(host: Host) -> None:
    """Record that the host is leaving its baseline, so that an interrupted change is not half undone."""
    if host.follows_pillar:
        host.record.put(changing=True)


def write_file(host: Host, name: str, test: bool) -> Outcome:
    """Ensure that the file ``name`` is as pillar declares it or, in a wave, as it was rolled out."""
    file = managed.files_by_name(host.effective_config).get(name)
    if file is None:
        raise InputError("name: need config, ca, interval or proxy.")
    freeze = host.get_freeze()
    if freeze.reason:
        return build_outcome(freeze.reason)
    baseline = host.baseline
    secret_keys = host.record.sdb_keys()
    if baseline:
        text = _baseline_text(host, file, baseline)
    else:
        text = host.declared_text(name)
        if name == "config":
            secret_keys |= host.rendered_config.sdb_keys
    changes = file.compare(text, secret_keys)
    log.debug(
        "%s differs from %s in %d places", file.path, "the baseline" if baseline else "pillar", len(changes)
    )
    desired_state = "as it was rolled out" if baseline else "as declared"
    if not changes:
        return build_outcome(f"{file.path} is {desired_state}.")
    if test:
        return build_outcome(f"{file.path} would be made {desired_state}.", changes)
    host.record.add_sdb_keys(secret_keys)
    _record_change_started(host)
    file.write(text)
    return build_outcome(f"{file.path} is now {desired_state}.", changes)


def _baseline_text(host: Host, file: managed.ManagedFile, baseline: Baseline) -> str | None:
    """Return a file's text in the baseline, with its secrets taken from the file itself or from pillar."""
    concealed_text = baseline.texts[file.name]
    if concealed_text is None:
        return None

    def candidate_texts() -> Iterator[str]:
        yield file.read() or ""
        yield host.rendered_config.text

    text = config_secrets.reveal(concealed_text, baseline.salt, candidate_texts())
    if text is None:
        raise EstateError(
            f"{file.path} was edited, and cannot be repaired: a secret that was rolled out is in neither "
            "the file nor pillar any more. The file was left as it is. Run salt-run deployd.rollout."
        )
    return text


def record_baseline(host: Host, test: bool) -> Outcome:
    """Record that the host has what pillar declares, or report the changes that are held."""
    freeze = host.get_freeze()
    if freeze.covers_all_states:
        return build_outcome(freeze.reason)
    if not host.follows_pillar:
        held_changes = host.held_changes()
        if held_changes:
            log.debug("Holding the changes to %s until a rollout", ", ".join(held_changes))
            return _report_held_changes(held_changes, freeze.reason)
    previous = host.record.last_baseline()
    # A rollout must also visit a host whose files match pillar while its baseline does not.
    changes = host.changes_since(previous) if previous and ROLLOUT_HOST.get() else {}
    if not test:
        digest_salt = previous.salt if previous else token_hex(16)
        baseline = Baseline.from_config(host.declared_config, host.rendered_config, digest_salt)
        host.record.add_sdb_keys(host.rendered_config.sdb_keys)
        host.record.put(baseline=asdict(baseline), changing=None)
    return build_outcome("Nothing is held.", changes)


def _report_held_changes(changes_by_step: Mapping[str, Any], freeze_reason: str) -> Outcome:
    """List each held change in the comment, and their steps in a warning."""
    warning = f"Changes to {', '.join(changes_by_step)} are held: {WHY_HELD} {freeze_reason}".strip()
    lines = [warning]
    for step, changes in changes_by_step.items():
        lines += [f"{step}: {key}: {change['old']!r} -> {change['new']!r}" for key, change in changes.items()]
    return build_outcome("\n".join(lines), None, warning)


def remove_package(host: Host, test: bool) -> Outcome:
    """Remove the package, and forget what was rolled out."""
    config = host.effective_config
    name = config.package
    version = dpkg.query_installed(name).version
    if not test:  # before the removal, or highstate would reinstall the baseline
        host.record.put(baseline=None, checkpoint=None)
    if version is None:
        return build_outcome(f"{name} is not installed.")
    if not test:
        dpkg.remove(config, purge=config.purge_data)
        host.package_cache.prune([])
    changes = {name: describe_change(version, None)}
    return build_outcome(f"{'Would remove' if test else 'Removed'} {name}.", changes)


def deliver_grant(host: Host, test: bool) -> Outcome:
    """Deliver the grant that the rollout minted, or else the one in pillar."""
    return bootstrap_grant.deliver(host.effective_config, host.minted_grant or host.pillar_grant(), test)


def run_tick(host: Host, test: bool) -> Outcome:
    """Run the agent once, and report that as a change."""
    if not test:
        service.run_tick(host.effective_config)
    changes = {host.effective_config.tick_unit: describe_change("idle", "ran")}
    return build_outcome("Would run a tick." if test else "Ran a tick.", changes)
