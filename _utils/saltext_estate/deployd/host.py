"""One job's view of a host: what it should be, whether a rollout holds it, and the formula's values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import yaml

from ..core import commands, config, digests, files, secrets, systemd
from ..core.errors import EstateError
from ..core.findings import Findings
from ..core.pillars import Pillar, whole
from ..core.results import Outcome, change, outcome
from . import agent, grant, identity, package, pillar
from .config import DeploydConfig
from .download import Packages
from .record import Record

MARK = "# Written by saltext-estate.\n"

# Set while a rollout runs the formula in this process. A pillar override would do the same, but it
# travels to the master and its logs, and the states could then see a pillar newer than the checked one.
MOVING: ContextVar[Host | None] = ContextVar("moving", default=None)

_NOT_OF_THE_GOAL = {"rollout", "timeouts", "download_token", "gitea_token", "bootstrap_grant", "purge_data"}


@dataclass
class Host:
    pillar: Pillar
    id: str
    cachedir: Path
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"
    minted: str = ""

    @classmethod
    def of(cls, data: Pillar, opts: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Host:
        return MOVING.get() or cls(
            data, opts["id"], Path(opts["cachedir"]), functions, opts.get("saltenv") or "base"
        )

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

    def held(self) -> tuple[str, bool]:
        """Why the package and its configuration must stay as they are, and whether the rest must too."""
        if MOVING.get() or not self.in_wave:
            return "", False
        if self._is_being_moved():
            return "A rollout is changing this host now.", True
        now, wanted = package.installed(self.wanted.package), self.wanted.version
        how = "this host is in a wave, so only salt-run deployd.rollout moves it."
        if not now.whole:
            return f"The install of {wanted} is held: {how}", True
        if not package.same(now.version, wanted):
            return f"The move from {now.version} to {wanted} is held, with its configuration: {how}", False
        if (rejected := Record(self.wanted).get("rejected")) and rejected == self.goal:
            return f"This configuration was rolled back, and is held: {how}", False
        return "", False

    def validate(self) -> list[str]:
        """Raises every error of the pillar, with its secrets looked up. Returns the warnings."""
        findings = Findings()
        pillar.check(whole(self.pillar), findings, self.resolve)
        findings.raise_errors()
        template = self.wanted.config_template
        if template and (cached := self.functions["cp.cache_file"](template, self.saltenv)):
            files.read_utf8(Path(cached), f"pillar deployd:config_template: {template}")
        return findings.warnings

    # The formula

    def settings(self) -> dict[str, Any]:
        """No secret is among them. With bad pillar only the first states render, and they say why."""
        try:
            wanted, (held, wholly) = self.wanted, self.held()
        except EstateError:
            return {"valid": False, "active": False}
        content = pillar.agent_config(wanted)
        return {
            **wanted.model_dump(
                include={"user", "create_user", "config_template", "bao_ca_pem", "purge_data"}
            ),
            **wanted.model_dump(include={"config_file", "ca_file", "grant_file", "data_dir", "timer_unit"}),
            "valid": True,
            "active": not wholly,
            "held": bool(held),
            "group": wanted.group or wanted.user,
            "needs_acl": not commands.find("setfacl"),
            "config": content,
            "config_text": MARK + yaml.safe_dump(content, sort_keys=False, allow_unicode=True),
            "proxy": wanted.transport == "proxy",
            "proxy_unit": wanted.proxy_unit,
            "unit_files": _unit_files(wanted),
        }

    def enrolled(self) -> Outcome:
        warnings = self.validate()
        if reason := identity.why_not_enrolled(self.wanted):
            raise EstateError(f"{reason} Nothing was changed.")
        return outcome(f"{self.wanted.identity} is enrolled.", None, *warnings)

    def install(self, test: bool) -> Outcome:
        if reason := self.held()[0]:
            return outcome(reason, None, reason)
        name, version = self.wanted.package, self.wanted.version
        old = package.installed(name)
        if old.whole and package.same(old.version, version):
            return outcome(f"{name} {old.version} is installed.")
        if test:
            return outcome(f"Would install {name} {version}.", {name: change(old.version, version)})
        file = self.packages.fetch(version)
        try:
            package.install(self.wanted, file)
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
        if not MOVING.get():  # a rollout still needs its way back
            self.packages.prune([version])
        return outcome(f"Installed {name} {new.version}.", changes)

    def remove(self, test: bool) -> Outcome:
        name = self.wanted.package
        if (version := package.installed(name).version) is None:
            return outcome(f"{name} is not installed.")
        if not test:
            package.remove(self.wanted, purge=self.wanted.purge_data)
            self.packages.prune([])
            Record(self.wanted).put(checkpoint=None, rejected=None)
        return outcome(f"{'Would remove' if test else 'Removed'} {name}.", {name: change(version, None)})

    def deliver_grant(self, test: bool) -> Outcome:
        return grant.deliver(self.wanted, self.minted or self.pillar_grant(), test)

    def tick(self, test: bool) -> Outcome:
        if not test:
            agent.tick(self.wanted)
        changes = {self.wanted.tick_unit: change("idle", "ran")}
        return outcome("Would run a tick." if test else "Ran a tick.", changes)

    def status(self) -> dict[str, Any]:
        found = agent.status(pillar.load_agent(self.pillar))
        try:
            return {**found, "pinned": self.wanted.version, "held": bool(self.held()[0])}
        except EstateError:
            return {**found, "pinned": None, "held": False}


def _unit_files(wanted: DeploydConfig) -> dict[str, dict[str, str | None]]:
    """Those to write, and with no text those to remove. One that somebody else wrote is left alone."""
    texts = {
        "interval": (wanted.interval_file, _interval(wanted)),
        "proxy": (wanted.proxy_file, _proxy_unit(wanted)),
    }
    return {
        name: {"path": path, "text": text}
        for name, (path, text) in texts.items()
        if text or (Path(path).is_file() and Path(path).read_bytes().startswith(MARK.encode()))
    }


def _interval(wanted: DeploydConfig) -> str | None:
    """The empty assignment clears the packaged schedule. Without OnActiveSec, the timer would never begin."""
    if not wanted.interval:
        return None
    every = f"{wanted.interval:g}s"
    return f"{MARK}[Timer]\nOnCalendar=\nOnActiveSec={every}\nOnUnitActiveSec={every}\n"


def _proxy_unit(wanted: DeploydConfig) -> str | None:
    if not wanted.proxy_command:
        return None
    return (
        f"{MARK}[Unit]\nDescription=Proxy for {wanted.package}\nAfter=network-online.target\n\n"
        f"[Service]\nUser={wanted.user}\nExecStart={systemd.command_line(wanted.proxy_command)}\n"
        "Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    )
