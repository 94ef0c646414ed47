"""The values that the ``deployd`` SLS files use, and the work of their states."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from secrets import token_hex
from typing import Any

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.plan import context
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.redaction import Redactor

from . import changes, pillar, stage_lock
from .agent import bootstrap_grant, identity, service
from .agent_files import config_secrets, managed, rendering
from .baseline import Baseline
from .host import ROLLOUT_HOST, WHY_HELD, Host
from .package import dpkg
from .package.download import PackageCache
from .removal import leftovers, tracking

log = logging.getLogger(__name__)

Step = Callable[[Host, Recorder], str]  # the work of one state. It returns the state's comment.

# The states of Salt's that the tick watches. In a dry run, they may report a change by their result alone.
_WATCHED_STATE_IDS = ("deployd-acl-tools", "deployd-proxy", "deployd-timer")

_REPAIRS_ATTRIBUTE = "restored if its scripts change them"


def run_state(host: Host, step: Step, dry_run: bool) -> dict[str, Any]:
    """Do the work of one state, and return its ``changes``, ``comment`` and ``warnings``."""
    stage_lock.wait_until_free(host.cachedir)
    return host.new_recorder(dry_run).run(lambda recorder: step(host, recorder)).to_salt()


def sls_settings(host: Host) -> dict[str, Any]:
    """
    Return the values that the SLS files use, without secrets.

    With bad pillar, ``valid`` is false. Only the first states are then rendered, and they report the errors.
    """
    try:
        stage_lock.wait_until_free(host.cachedir)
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


def check_enrolled(host: Host, recorder: Recorder) -> str:
    """Check pillar, and that the host's identity is enrolled."""
    recorder.warnings += host.validate_pillar()
    problem = identity.enrolment_problem(host.effective_config)
    if problem:
        raise EstateError(f"{problem} Nothing was changed.")
    return f"{host.effective_config.identity} is enrolled."


def install_package(host: Host, recorder: Recorder) -> str:
    """Install the version that this job acts on. If pillar declares another, report that one as held."""
    freeze = host.get_freeze()
    if freeze.covers_all_states:
        recorder.warnings.append(freeze.reason)
        return freeze.reason
    if freeze.reason:
        comment = freeze.reason
        version = dpkg.query_installed(host.declared_config.package).version
    else:
        comment = _install_effective_version(host, recorder)
        version = host.effective_config.version
    if dpkg.is_same_release(version, host.declared_config.version):
        return comment
    warning = f"The move from {version} to {host.declared_config.version} is held: {WHY_HELD}"
    recorder.warnings.append(warning)
    return f"{comment} {warning}"


def _install_effective_version(host: Host, recorder: Recorder) -> str:
    config = host.effective_config
    name = config.package
    version = config.version
    old = dpkg.query_installed(name)
    log.debug("%s: has %s (complete: %s), needs %s", name, old.version, old.is_complete, version)
    if old.is_complete and dpkg.is_same_release(old.version, version):
        return f"{name} {old.version} is installed."
    change = changes.describe_install(recorder, config, old.version, version)
    if recorder.dry_run:
        recorder.apply(_cover_package_scripts(host, recorder, change))
        return f"Would install {name} {version}."
    recorder.apply(change, lambda: _download_and_install(host, recorder, old))
    new_version = dpkg.query_installed(name).version  # this has Debian's revision
    recorder.changes[-1] = changes.describe_install(recorder, config, old.version, new_version)
    return f"Installed {name} {new_version}."


def _cover_package_scripts(host: Host, recorder: Recorder, install: Change) -> Change:
    """
    Let a new plan undo what the package's scripts may do, which a dry run cannot see. Return the install.

    The install names the files in an attribute, and gets the fingerprints of their declared text. Deferring
    them would allow any text. A missing file needs neither, since the plan has its creation.
    """
    plan_context = context.current()
    if not (plan_context and plan_context.key and plan_context.allowed is None and host.follows_pillar):
        return install
    config = host.declared_config
    if config.transport != "proxy":
        recorder.defer("It is stopped if the package starts it.", "service", "deployd-proxy")
    fingerprints = dict(install.fingerprints)
    paths = []
    for name, file in managed.files_by_name(config).items():
        text = host.declared_text(name)
        if text is None or file.read() is None:
            continue
        # The scripts may also remove the file. A creation's fingerprints include those of an update.
        repair = changes.describe_write(recorder, Action.CREATE, file, text, {}, bind_attributes=False)
        fingerprints |= {f"{name} {label}": value for label, value in repair.fingerprints.items()}
        paths.append(str(file.path))
    repairs = {_REPAIRS_ATTRIBUTE: describe_change(None, ", ".join(paths))} if paths else {}
    return replace(install, attributes={**install.attributes, **repairs}, fingerprints=fingerprints)


def _download_and_install(host: Host, recorder: Recorder, old: dpkg.InstalledPackage) -> None:
    config = host.effective_config
    name = config.package
    version = config.version
    # These settings keep pillar's version, because a single checksum in pillar belongs to that version.
    download_config = host.declared_config.model_copy(update={"package": name})
    package_cache = PackageCache(download_config, host.cachedir, host.resolve_sdb)
    deb_file = package_cache.fetch(version)
    missing_files = [file.name for file in managed.files_by_name(config).values() if file.read() is None]
    _record_change_started(host, installing={"missing_files": missing_files})
    try:
        dpkg.install(config, deb_file)
    except EstateError as error:
        if not ROLLOUT_HOST.get():  # a corrected package may be uploaded under the same version
            deb_file.unlink(missing_ok=True)
        new = dpkg.query_installed(name)
        change = changes.describe_install(recorder, config, old.version, new.version)
        raise EstateError(str(error), changes=[change] if new != old else []) from error
    new = dpkg.query_installed(name)
    if not (new.is_complete and dpkg.is_same_release(new.version, version)):
        change = changes.describe_install(recorder, config, old.version, new.version)
        raise EstateError(f"apt reported success, but {name} {version} is not installed.", changes=[change])
    if host.follows_pillar and not ROLLOUT_HOST.get():  # a rollout may still roll back to the old package
        package_cache.prune([version])


def _record_change_started(host: Host, **details: Any) -> None:
    """Record that the host is leaving its baseline, so that an interrupted change is not half undone."""
    if host.follows_pillar:
        host.record.put(changing=True, **details)
    _record_tick_due(host)


def _record_tick_due(host: Host) -> None:
    """Have the next run start the tick if this one is interrupted. In a wave, the checkpoint does that."""
    if not host.in_wave:
        host.record.put(tick_due=True)


def write_file(host: Host, name: str, recorder: Recorder) -> str:
    """Ensure that the file ``name`` is as pillar declares it or, in a wave, as it was rolled out."""
    file = managed.files_by_name(host.effective_config).get(name)
    if file is None:
        raise InputError("name: need config, ca, interval or proxy.")
    freeze = host.get_freeze()
    if freeze.reason:
        return freeze.reason
    baseline = host.baseline
    secret_keys = host.record.sdb_keys()
    if baseline:
        text = _baseline_text(host, file, baseline)
    else:
        text = host.declared_text(name)
        if name == "config":
            secret_keys |= host.rendered_config.sdb_keys
    tracking.track_file(host, recorder, file, text)
    diffs = file.compare(text, secret_keys)
    log.debug(
        "%s differs from %s in %d places", file.path, "the baseline" if baseline else "pillar", len(diffs)
    )
    desired_state = "as it was rolled out" if baseline else "as declared"
    if not diffs:
        return f"{file.path} is {desired_state}."

    def write() -> None:
        host.record.add_sdb_keys(secret_keys)
        _record_change_started(host)
        file.write(text)

    if text is None:
        recorder.delete("file", str(file.path), diffs, write, identity=file.read())
    else:
        # No plan could know if the package brings this file, or which keys its scripts change.
        install = host.record.get("installing", {})
        is_new = file.read() is None or name in install.get("missing_files", ())
        action = Action.CREATE if is_new else Action.UPDATE
        change = changes.describe_write(recorder, action, file, text, diffs, bind_attributes=not install)
        recorder.apply(change, write)
    return f"{file.path} {'would be made' if recorder.dry_run else 'is now'} {desired_state}."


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


def record_baseline(host: Host, recorder: Recorder) -> str:
    """Record that the host has what pillar declares, or report the changes that are held."""
    freeze = host.get_freeze()
    if freeze.covers_all_states:
        return freeze.reason
    if not host.follows_pillar:
        held_changes = host.held_changes()
        if held_changes:
            log.debug("Holding the changes to %s until a rollout", ", ".join(held_changes))
            return _report_held_changes(recorder, held_changes, freeze.reason)
    previous = host.record.last_baseline()

    def write() -> None:
        digest_salt = previous.salt if previous else token_hex(16)
        baseline = Baseline.from_config(host.declared_config, host.rendered_config, digest_salt)
        host.record.add_sdb_keys(host.rendered_config.sdb_keys)
        host.record.put(baseline=asdict(baseline), changing=None, installing=None)

    # A rollout must also visit a host whose files match pillar while its baseline does not.
    is_rollout = ROLLOUT_HOST.get() is not None
    recorder.apply_all(
        _describe_new_baseline(host, recorder, previous) if previous and is_rollout else [], write
    )
    return "Nothing is held."


def _describe_new_baseline(host: Host, recorder: Recorder, previous: Baseline) -> Iterator[Change]:
    """Yield how pillar differs from the baseline. Each change has its step of the formula as its path."""
    config = host.declared_config
    files_by_step = {managed.step_name(name): file for name, file in managed.files_by_name(config).items()}
    if not config.bao_ca_pem:  # the file itself is a leftover, so only the record changes here
        del files_by_step["ca"]
    for step, diffs in host.changes_since(previous).items():
        if step == "package":
            change = changes.describe_install(recorder, config, previous.version, config.version)
        elif step in files_by_step:
            file = files_by_step[step]
            text = host.declared_text(file.name)
            change = changes.describe_write(recorder, Action.UPDATE, file, text, diffs, bind_attributes=False)
        else:
            desired = config.model_dump(include=set(previous.settings))
            change = recorder.describe(Action.UPDATE, "record", step, diffs, desired=desired)
        yield change.under(step)


def _report_held_changes(recorder: Recorder, changes_by_step: Mapping[str, Any], freeze_reason: str) -> str:
    """Return a comment that lists each held change, and name their steps in a warning."""
    warning = f"Changes to {', '.join(changes_by_step)} are held: {WHY_HELD} {freeze_reason}".strip()
    recorder.warnings.append(warning)
    lines = [warning]
    for step, diffs in changes_by_step.items():
        lines += [f"{step}: {key}: {diff['old']!r} -> {diff['new']!r}" for key, diff in diffs.items()]
    return "\n".join(lines)


def remove_package(host: Host, recorder: Recorder) -> str:
    """Remove the package, and forget what was rolled out."""
    config = host.effective_config
    name = config.package
    version = dpkg.query_installed(name).version

    def forget() -> None:
        host.record.put(baseline=None, checkpoint=None)

    def remove() -> None:
        forget()  # before the removal, or highstate would reinstall the baseline
        dpkg.remove(config, purge=config.purge_data)
        host.package_cache.prune([])

    if version is None:
        recorder.apply_all([], forget)
        return f"{name} is not installed."
    attributes = {name: describe_change(version, None)}
    recorder.delete(changes.PACKAGE, name, attributes, remove, identity=version, disruptive=True)
    return f"{'Would remove' if recorder.dry_run else 'Removed'} {name}."


def allow_reading(host: Host, recorder: Recorder) -> str:
    """Let the agent's user read the identity."""
    tracking.track_acl(host, recorder)
    return identity.allow_reading(host.effective_config, recorder)


def remove_leftovers(host: Host, recorder: Recorder, final: bool) -> str:
    """Remove what has left pillar and a rollback can restore or, if ``final``, the rest."""
    freeze = host.get_freeze()
    if freeze.reason:
        return freeze.reason
    if not final:
        tracking.track_accounts(host, recorder)
        leftovers.remove_reversible(host, recorder)
        if recorder.changes and not recorder.dry_run:
            _record_tick_due(host)
    elif ROLLOUT_HOST.get() and not recorder.dry_run:
        return "This waits until the upgrade is confirmed."
    else:
        leftovers.remove_irreversible(host, recorder)
    return "" if recorder.changes else "Nothing is removed."


def deliver_grant(host: Host, recorder: Recorder) -> str:
    """Deliver the grant that the rollout minted, or else the one in pillar."""
    grant = host.minted_grant or host.pillar_grant()
    tracking.track_grant(host, recorder, grant)
    comment = bootstrap_grant.deliver(host.effective_config, recorder, grant, bool(host.minted_grant))
    if recorder.changes and not recorder.dry_run:
        _record_tick_due(host)
    return comment


def tick_if_due(host: Host, recorder: Recorder, earlier_states: Mapping[str, Any]) -> str:
    """Run a tick that Salt's ``watch`` misses: that of an interrupted run, or one that a dry run foresees."""
    is_foreseen = any(
        state["result"] is None and state.get("__id__") in _WATCHED_STATE_IDS
        for state in earlier_states.values()
    )
    if is_foreseen or (not host.in_wave and host.record.get("tick_due")):
        return run_tick(host, recorder)
    return "Nothing has changed, so no tick is needed."


def run_tick(host: Host, recorder: Recorder) -> str:
    """Run the agent once, and report that as a change."""
    config = host.effective_config

    def tick() -> None:
        try:
            service.run_tick(config)
        finally:
            host.record.put(tick_due=None)

    recorder.apply(changes.describe_tick(recorder, config), tick)
    return "Would run a tick." if recorder.dry_run else "Ran a tick."


def check_health(host: Host, recorder: Recorder, earlier_states: Mapping[str, Any]) -> str:
    """Check the agent's health, except in a dry run in which earlier states would change it."""
    has_changes = any(state["changes"] for tag, state in earlier_states.items() if tag.startswith("deployd_"))
    if recorder.dry_run and has_changes:
        return "Would be checked after the changes."
    return service.check_health(host.effective_config)
