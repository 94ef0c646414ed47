"""One job's view of a host: what it should be, whether a rollout holds it, and the formula's values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Any

import filelock
import salt.utils.templates
from salt.exceptions import SaltRenderError

from ..core import commands, config, digests, files, secrets, systemd
from ..core.errors import EstateError, InputError
from ..core.findings import Findings
from ..core.pillars import Pillar, whole
from ..core.redaction import Redactor
from ..core.results import Outcome, change, outcome
from . import agent, content, document, grant, identity, managed, package, pillar
from .baseline import Baseline
from .config import Agent, DeploydConfig
from .download import Packages
from .record import Record

# Set while a rollout runs the formula in this process. A pillar override would do the same, but it
# travels to the master and its logs, and the states could then see a pillar newer than the checked one.
MOVING: ContextVar[Host | None] = ContextVar("moving", default=None)

_NOT_OF_THE_GOAL = {"rollout", "timeouts", "download_token", "gitea_token", "bootstrap_grant", "purge_data"}

_WHY_HELD = "this host is in a wave, so only salt-run deployd.rollout moves it."
_NO_BASELINE = (
    "There is no record of what was rolled out to this host, so its package and files are left as they are."
)


@dataclass
class Host:
    pillar: Pillar
    id: str
    cachedir: Path
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"
    minted: str = ""
    opts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Pillar, opts: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Host:
        moving = MOVING.get()
        if moving:  # a template must call the state run's functions: the rollout step's have an old pillar
            return replace(moving, functions=functions, opts=opts)
        saltenv = opts.get("saltenv") or "base"
        return cls(data, opts["id"], Path(opts["cachedir"]), functions, saltenv, opts=opts)

    def resolve(self, address: str) -> Any:
        return self.functions["sdb.get"](address)

    @cached_property
    def wanted(self) -> DeploydConfig:
        return pillar.load(self.pillar)

    @cached_property
    def packages(self) -> Packages:
        return Packages(self.wanted, self.cachedir, self.resolve)

    @cached_property
    def lock(self) -> filelock.BaseFileLock:
        """Held by a step of the rollout."""
        return filelock.FileLock(self.cachedir / "estate-deployd.lock")

    @cached_property
    def goal(self) -> str:
        template = self.wanted.config_template
        parts = [
            self.wanted.model_dump(exclude=_NOT_OF_THE_GOAL, exclude_defaults=True),
            template and self.functions["cp.hash_file"](template, self.saltenv),
        ]
        digest = digests.of_json(parts, sort_keys=False)
        return f"{self.wanted.version}@{digest[:16]}"

    @property
    def in_wave(self) -> bool:
        return bool(self.wanted.rollout and self.wanted.rollout.takes(self.id))

    @property
    def record(self) -> Record:
        return Record(self.wanted)

    @property
    def follows_pillar(self) -> bool:
        """Whether this job may give the host what pillar declares."""
        return MOVING.get() is not None or not self.in_wave

    @property
    def baseline(self) -> Baseline | None:
        """What this job must keep the host at, if it is in a wave and that is known."""
        return None if self.follows_pillar else self.record.baseline()

    @property
    def target(self) -> DeploydConfig:
        """The settings that this job acts on: pillar's, or those last rolled out."""
        baseline = self.baseline
        return baseline.applied_to(self.wanted) if baseline else self.wanted

    def running_agent(self) -> Agent:
        """Return where the agent is now. It can be examined while other keys of pillar are wrong."""
        try:
            return self.target
        except InputError:
            return pillar.load_agent(self.pillar)

    @cached_property
    def _config(self) -> content.ConfigText:
        return content.config_text(self.wanted, self.resolve, self._render_template)

    def _render_template(self, data: dict[str, Any]) -> str:
        """Render ``config_template`` with the variables that ``file.managed`` gives a template."""
        source = self.wanted.config_template
        cached = self.functions["cp.cache_file"](source, self.saltenv)
        if not cached:
            raise InputError(f"pillar deployd:config_template: {source} was not found.")
        variables = {
            "config": data,
            "name": self.wanted.config_file,
            "source": source,
            "user": "root",
            "group": self.wanted.group or self.wanted.user,
            "mode": "0640",
            "grains": self.opts["grains"],
            "pillar": config.plain(self.pillar),
            "opts": self.opts,
            "saltenv": self.saltenv,
        }
        try:
            rendered = salt.utils.templates.JINJA(cached, to_str=True, salt=self.functions, **variables)
        except SaltRenderError as err:
            rendered = {"result": False, "data": str(err)}
        if not rendered["result"]:
            redactor = Redactor()
            redactor.add_resolved(pillar.agent_config(self.wanted), data)
            cause = redactor.text(rendered["data"]).strip().splitlines()[0]
            raise InputError(f"pillar deployd:config_template: {source} failed to render: {cause}")
        return str(rendered["data"])

    def pillar_grant(self) -> str:
        given = self.wanted.bootstrap_grant
        return config.argument(
            "pillar deployd:bootstrap_grant", lambda one: secrets.token(one, self.resolve), given
        )

    def _is_being_moved(self) -> bool:
        try:
            with self.lock.acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True

    def frozen(self) -> tuple[str, bool]:
        """Return why the package and files may not even be repaired, and whether that goes for the rest."""
        if self.follows_pillar:
            return "", False
        if self._is_being_moved():
            return "A rollout is changing this host now.", True
        if self.baseline:
            return "", False
        if not package.installed(self.wanted.package).whole:
            return f"The install of {self.wanted.version} is held: {_WHY_HELD}", True
        return _NO_BASELINE, False

    def pending(self) -> dict[str, Any]:
        """Return what pillar declares and has not been rolled out to this host, by step."""
        baseline = self.record.baseline()
        if baseline:
            return self._changes_since(baseline)
        wanted = self.wanted
        steps: dict[str, Any] = {}
        version = package.installed(wanted.package).version
        if not package.same(version, wanted.version):
            steps["package"] = {wanted.package: change(version, wanted.version)}
        for name, file in managed.files_of(wanted).items():
            steps[managed.step_of(name)] = file.changes(self._declared_text(name), self._secret_keys())
        proxy_runs = systemd.show(wanted.proxy_unit)[0]["ActiveState"] == "active"
        if proxy_runs != (wanted.transport == "proxy"):
            steps["proxy"] = {wanted.proxy_unit: change(proxy_runs, not proxy_runs)}
        if not identity.account(wanted):
            steps["user"] = {wanted.user: change(None, "present")}
        return {step: changes for step, changes in steps.items() if changes}

    def _changes_since(self, baseline: Baseline) -> dict[str, Any]:
        return baseline.changes_to(Baseline.of(self.wanted, self._config, baseline.salt), self._secret_keys())

    def _secret_keys(self) -> set[str]:
        return self.record.sdb_keys() | self._config.sdb_keys

    def _declared_text(self, name: str) -> str | None:
        return self._config.text if name == "config" else content.other_texts(self.wanted)[name]

    def validate(self) -> list[str]:
        """Raises every error of the pillar, with its secrets looked up. Returns the warnings."""
        findings = Findings()
        pillar.check(whole(self.pillar, "deployd"), findings, self.resolve)
        findings.raise_errors()
        template = self.wanted.config_template
        if template and (cached := self.functions["cp.cache_file"](template, self.saltenv)):
            files.read_utf8(Path(cached), f"pillar deployd:config_template: {template}")
        return findings.warnings

    # The formula

    def settings(self) -> dict[str, Any]:
        """No secret is among them. With bad pillar only the first states render, and they say why."""
        try:
            target = self.target
            frozen, wholly = self.frozen()
        except EstateError:
            return {"valid": False, "active": False}
        baseline = self.baseline
        texts = baseline.texts if baseline else content.other_texts(target)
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
            "needs_acl": not commands.find("setfacl"),
            "config": Redactor().data(pillar.agent_config(self.wanted)),
            "has_ca": bool(texts["ca"]),
            "proxy": target.transport == "proxy",
            "proxy_unit": target.proxy_unit,
            "unit_files": unit_files,
        }

    def enrolled(self) -> Outcome:
        warnings = self.validate()
        if reason := identity.why_not_enrolled(self.target):
            raise EstateError(f"{reason} Nothing was changed.")
        return outcome(f"{self.target.identity} is enrolled.", None, *warnings)

    def install(self, test: bool) -> Outcome:
        """Ensure the target's version, and report a move to pillar's as held."""
        frozen, wholly = self.frozen()
        if wholly:
            return outcome(frozen, None, frozen)
        if frozen:
            result = outcome(frozen)
            version = package.installed(self.wanted.package).version
        else:
            result = self._install_target(test)
            version = self.target.version
        if package.same(version, self.wanted.version):
            return result
        warning = f"The move from {version} to {self.wanted.version} is held: {_WHY_HELD}"
        return outcome(f"{result['comment']} {warning}", result["changes"], warning)

    def _install_target(self, test: bool) -> Outcome:
        target = self.target
        name = target.package
        version = target.version
        old = package.installed(name)
        if old.whole and package.same(old.version, version):
            return outcome(f"{name} {old.version} is installed.")
        if test:
            return outcome(f"Would install {name} {version}.", {name: change(old.version, version)})
        # Pillar's version stays in these settings, because a checksum that stands alone is that version's.
        packages = Packages(self.wanted.model_copy(update={"package": name}), self.cachedir, self.resolve)
        file = packages.fetch(version)
        self._begin_change()
        try:
            package.install(target, file)
        except EstateError as err:
            if not MOVING.get():  # the release may be mended and uploaded again
                file.unlink(missing_ok=True)
            new = package.installed(name)
            raise EstateError(
                str(err), changes={name: change(old.version, new.version)} if new != old else {}
            ) from None
        new = package.installed(name)
        changes = {name: change(old.version, new.version)}
        if not (new.whole and package.same(new.version, version)):
            raise EstateError(
                f"apt reported success, but {name} {version} is not installed.", changes=changes
            )
        if self.follows_pillar and not MOVING.get():  # a rollout still needs its way back
            packages.prune([version])
        return outcome(f"Installed {name} {new.version}.", changes)

    def _begin_change(self) -> None:
        """Note that the host leaves its baseline, so that a change that is cut off is not half undone."""
        if self.follows_pillar:
            self.record.put(changing=True)

    def write_file(self, name: str, test: bool) -> Outcome:
        """Ensure that the file ``name`` is as pillar declares it or, in a wave, as it was rolled out."""
        file = managed.files_of(self.target).get(name)
        if file is None:
            raise InputError("name: need config, ca, interval or proxy.")
        frozen = self.frozen()[0]
        if frozen:
            return outcome(frozen)
        baseline = self.baseline
        secret_keys = self.record.sdb_keys()
        if baseline:
            text = self._rolled_out_text(file, baseline)
        else:
            text = self._declared_text(name)
            if name == "config":
                secret_keys |= self._config.sdb_keys
        changes = file.changes(text, secret_keys)
        state = "as it was rolled out" if baseline else "as declared"
        if not changes:
            return outcome(f"{file.path} is {state}.")
        if test:
            return outcome(f"{file.path} would be made {state}.", changes)
        self.record.add_sdb_keys(secret_keys)
        self._begin_change()
        file.write(text)
        return outcome(f"{file.path} is now {state}.", changes)

    def _rolled_out_text(self, file: managed.ManagedFile, baseline: Baseline) -> str | None:
        """Return a file's text in the baseline, with its secrets taken from the file itself or pillar."""
        stored = baseline.texts[file.name]
        if stored is None:
            return None

        def sources() -> Iterator[str]:
            yield file.read() or ""
            yield self._config.text

        text = document.reveal(stored, baseline.salt, sources())
        if text is None:
            raise EstateError(
                f"{file.path} was edited, and cannot be repaired: a secret that was rolled out is in neither "
                "the file nor pillar any more. The file was left as it is. Run salt-run deployd.rollout."
            )
        return text

    def record_baseline(self, test: bool) -> Outcome:
        """Record that the host has what pillar declares, or report what it holds back."""
        frozen, wholly = self.frozen()
        if wholly:
            return outcome(frozen)
        if not self.follows_pillar:
            pending = self.pending()
            if pending:
                return _held_report(pending, frozen)
        previous = self.record.last_baseline()
        # A rollout must also visit a host whose files match pillar while its baseline does not.
        changes = self._changes_since(previous) if previous and MOVING.get() else {}
        if not test:
            baseline = Baseline.of(self.wanted, self._config, previous.salt if previous else token_hex(16))
            self.record.add_sdb_keys(self._config.sdb_keys)
            self.record.put(baseline=asdict(baseline), changing=None)
        return outcome("Nothing is held.", changes)

    def remove(self, test: bool) -> Outcome:
        target = self.target
        name = target.package
        version = package.installed(name).version
        if not test:  # first, or highstate would put back what is removed
            self.record.put(baseline=None, checkpoint=None)
        if version is None:
            return outcome(f"{name} is not installed.")
        if not test:
            package.remove(target, purge=target.purge_data)
            self.packages.prune([])
        return outcome(f"{'Would remove' if test else 'Removed'} {name}.", {name: change(version, None)})

    def deliver_grant(self, test: bool) -> Outcome:
        return grant.deliver(self.target, self.minted or self.pillar_grant(), test)

    def tick(self, test: bool) -> Outcome:
        if not test:
            agent.tick(self.target)
        changes = {self.target.tick_unit: change("idle", "ran")}
        return outcome("Would run a tick." if test else "Ran a tick.", changes)

    def status(self) -> dict[str, Any]:
        status = {**agent.status(self.running_agent()), "pinned": None, "held": False}
        with suppress(EstateError):  # the agent's health does not depend on the rest of pillar
            status["pinned"] = self.wanted.version
            status["held"] = self.in_wave and (self.frozen()[1] or bool(self.pending()))
        return status


def _held_report(pending: Mapping[str, Any], frozen: str) -> Outcome:
    """List each held change in the comment, and their steps in a warning."""
    warning = f"Changes to {', '.join(pending)} are held: {_WHY_HELD} {frozen}".strip()
    lines = [warning]
    for step, changes in pending.items():
        lines += [f"{step}: {key}: {sides['old']!r} -> {sides['new']!r}" for key, sides in changes.items()]
    return outcome("\n".join(lines), None, warning)
