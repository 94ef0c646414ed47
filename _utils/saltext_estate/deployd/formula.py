"""The values that the ``deployd`` formula places, and the work of its states."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from secrets import token_hex
from typing import Any

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.output.results import Outcome, build_outcome, describe_change
from saltext_estate.core.redaction import Redactor
from saltext_estate.deployd.package.download import Packages

from . import pillar
from .agent import bootstrap_grant, identity, service
from .agent_files import config_secrets, managed, rendering
from .baseline import Baseline
from .host import MOVING, WHY_HELD, Host
from .package import dpkg


def settings(host: Host) -> dict[str, Any]:
    """Return the formula's values, without secrets. With bad pillar only the first states render."""
    try:
        target = host.target
        frozen, wholly = host.frozen()
    except EstateError:
        return {"valid": False, "active": False}
    baseline = host.baseline
    texts = baseline.texts if baseline else rendering.other_texts(target)
    unit_files = {}
    for name, file in managed.files_of(target).items():
        if name in managed.UNITS and (texts[name] or file.is_marked()):
            unit_files[name] = {"path": str(file.path), "present": bool(texts[name])}
    return {
        **target.model_dump(include={"user", "purge_data"}),
        **target.model_dump(include={"config_file", "ca_file", "grant_file", "data_dir", "timer_unit"}),
        "valid": True,
        "active": not wholly,
        "held": bool(frozen),
        "create_user": target.create_user and not frozen,
        "group": target.group or target.user,
        "needs_acl": not commands.find_program("setfacl"),
        "config": Redactor().mask_data(pillar.agent_config(host.wanted)),
        "config_template": host.wanted.config_template,
        "bao_ca_pem": texts["ca"],
        "proxy": target.transport == "proxy",
        "proxy_unit": target.proxy_unit,
        "unit_files": unit_files,
    }


def enrolled(host: Host) -> Outcome:
    """Check pillar and the host's identity."""
    warnings = host.validate_pillar()
    if reason := identity.why_not_enrolled(host.target):
        raise EstateError(f"{reason} Nothing was changed.")
    return build_outcome(f"{host.target.identity} is enrolled.", None, *warnings)


def install(host: Host, test: bool) -> Outcome:
    """Ensure the target's version, and report a move to pillar's as held."""
    frozen, wholly = host.frozen()
    if wholly:
        return build_outcome(frozen, None, frozen)
    if frozen:
        result = build_outcome(frozen)
        version = dpkg.installed(host.wanted.package).version
    else:
        result = _install_target(host, test)
        version = host.target.version
    if dpkg.same(version, host.wanted.version):
        return result
    warning = f"The move from {version} to {host.wanted.version} is held: {WHY_HELD}"
    return build_outcome(f"{result['comment']} {warning}", result["changes"], warning)


def _install_target(host: Host, test: bool) -> Outcome:
    target = host.target
    name = target.package
    version = target.version
    old = dpkg.installed(name)
    if old.whole and dpkg.same(old.version, version):
        return build_outcome(f"{name} {old.version} is installed.")
    if test:
        return build_outcome(
            f"Would install {name} {version}.", {name: describe_change(old.version, version)}
        )
    # Pillar's version stays in these settings, because a checksum that stands alone is that version's.
    packages = Packages(host.wanted.model_copy(update={"package": name}), host.cachedir, host.resolve)
    file = packages.fetch(version)
    _begin_change(host)
    try:
        dpkg.install(target, file)
    except EstateError as err:
        if not MOVING.get():  # the release may be mended and uploaded again
            file.unlink(missing_ok=True)
        new = dpkg.installed(name)
        raise EstateError(
            str(err), changes={name: describe_change(old.version, new.version)} if new != old else {}
        ) from None
    new = dpkg.installed(name)
    changes = {name: describe_change(old.version, new.version)}
    if not (new.whole and dpkg.same(new.version, version)):
        raise EstateError(f"apt reported success, but {name} {version} is not installed.", changes=changes)
    if host.follows_pillar and not MOVING.get():  # a rollout still needs its way back
        packages.prune([version])
    return build_outcome(f"Installed {name} {new.version}.", changes)


def _begin_change(host: Host) -> None:
    """Note that the host leaves its baseline, so that a change that is cut off is not half undone."""
    if host.follows_pillar:
        host.record.put(changing=True)


def write_file(host: Host, name: str, test: bool) -> Outcome:
    """Ensure that the file ``name`` is as pillar declares it or, in a wave, as it was rolled out."""
    file = managed.files_of(host.target).get(name)
    if file is None:
        raise InputError("name: need config, ca, interval or proxy.")
    frozen = host.frozen()[0]
    if frozen:
        return build_outcome(frozen)
    baseline = host.baseline
    secret_keys = host.record.sdb_keys()
    if baseline:
        text = _rolled_out_text(host, file, baseline)
    else:
        text = host.declared_text(name)
        if name == "config":
            secret_keys |= host.config_text.sdb_keys
    changes = file.changes(text, secret_keys)
    state = "as it was rolled out" if baseline else "as declared"
    if not changes:
        return build_outcome(f"{file.path} is {state}.")
    if test:
        return build_outcome(f"{file.path} would be made {state}.", changes)
    host.record.add_sdb_keys(secret_keys)
    _begin_change(host)
    file.write(text)
    return build_outcome(f"{file.path} is now {state}.", changes)


def _rolled_out_text(host: Host, file: managed.ManagedFile, baseline: Baseline) -> str | None:
    """Return a file's text in the baseline, with its secrets taken from the file itself or pillar."""
    stored = baseline.texts[file.name]
    if stored is None:
        return None

    def sources() -> Iterator[str]:
        yield file.read() or ""
        yield host.config_text.text

    text = config_secrets.reveal(stored, baseline.salt, sources())
    if text is None:
        raise EstateError(
            f"{file.path} was edited, and cannot be repaired: a secret that was rolled out is in neither "
            "the file nor pillar any more. The file was left as it is. Run salt-run deployd.rollout."
        )
    return text


def record_baseline(host: Host, test: bool) -> Outcome:
    """Record that the host has what pillar declares, or report what it holds back."""
    frozen, wholly = host.frozen()
    if wholly:
        return build_outcome(frozen)
    if not host.follows_pillar:
        pending = host.pending()
        if pending:
            return _held_report(pending, frozen)
    previous = host.record.last_baseline()
    # A rollout must also visit a host whose files match pillar while its baseline does not.
    changes = host.changes_since(previous) if previous and MOVING.get() else {}
    if not test:
        baseline = Baseline.of(host.wanted, host.config_text, previous.salt if previous else token_hex(16))
        host.record.add_sdb_keys(host.config_text.sdb_keys)
        host.record.put(baseline=asdict(baseline), changing=None)
    return build_outcome("Nothing is held.", changes)


def remove(host: Host, test: bool) -> Outcome:
    """Remove the package, and forget what was rolled out."""
    target = host.target
    name = target.package
    version = dpkg.installed(name).version
    if not test:  # first, or highstate would put back what is removed
        host.record.put(baseline=None, checkpoint=None)
    if version is None:
        return build_outcome(f"{name} is not installed.")
    if not test:
        dpkg.remove(target, purge=target.purge_data)
        host.packages.prune([])
    return build_outcome(
        f"{'Would remove' if test else 'Removed'} {name}.", {name: describe_change(version, None)}
    )


def deliver_grant(host: Host, test: bool) -> Outcome:
    return bootstrap_grant.deliver(host.target, host.minted or host.pillar_grant(), test)


def tick(host: Host, test: bool) -> Outcome:
    if not test:
        service.tick(host.target)
    changes = {host.target.tick_unit: describe_change("idle", "ran")}
    return build_outcome("Would run a tick." if test else "Ran a tick.", changes)


def _held_report(pending: Mapping[str, Any], frozen: str) -> Outcome:
    """List each held change in the comment, and their steps in a warning."""
    warning = f"Changes to {', '.join(pending)} are held: {WHY_HELD} {frozen}".strip()
    lines = [warning]
    for step, changes in pending.items():
        lines += [f"{step}: {key}: {sides['old']!r} -> {sides['new']!r}" for key, sides in changes.items()]
    return build_outcome("\n".join(lines), None, warning)
