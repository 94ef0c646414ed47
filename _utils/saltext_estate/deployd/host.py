"""One job's view of a host: what pillar declares, what was rolled out, and what is held."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import salt.utils.templates
from salt.exceptions import SaltRenderError

from saltext_estate.core import hashing
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io, systemd
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.redaction import Redactor
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered
from saltext_estate.deployd.package.download import Packages

from . import pillar
from .agent import identity, service
from .agent_files import managed, rendering
from .baseline import Baseline
from .config import Agent, DeploydConfig
from .package import dpkg
from .record import Record

# Set while a rollout runs the formula in this process. A pillar override would do the same, but it
# travels to the master and its logs, and the states could then see a pillar newer than the checked one.
MOVING: ContextVar[Host | None] = ContextVar("moving", default=None)

_NOT_OF_THE_GOAL = {"rollout", "timeouts", "download_token", "gitea_token", "bootstrap_grant", "purge_data"}

WHY_HELD = "this host is in a wave, so only salt-run deployd.rollout moves it."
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
    def of(
        cls,
        data: Pillar,
        opts: Mapping[str, Any],
        functions: Mapping[str, Callable[..., Any]],
        saltenv: str | None = None,
    ) -> Host:
        """Return this job's host. A state passes the ``saltenv`` that its SLS came from."""
        moving = MOVING.get()
        if moving:  # a template must call the state run's functions: the rollout step's have an old pillar
            return replace(moving, functions=functions, opts=opts)
        saltenv = saltenv or opts.get("saltenv") or "base"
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
        digest = hashing.sha256_of_json(parts, sort_keys=False)
        return f"{self.wanted.version}@{digest[:16]}"

    @property
    def in_wave(self) -> bool:
        return bool(self.wanted.rollout and self.wanted.rollout.includes_host(self.id))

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
    def config_text(self) -> rendering.ConfigText:
        return rendering.config_text(self.wanted, self.resolve, self._render_template)

    def _render_template(self, data: dict[str, Any]) -> str:
        """Render ``config_template`` with the variables that ``file.managed`` gives a template."""
        source = self.wanted.config_template
        cached = self.functions["cp.cache_file"](source, self.saltenv)
        if not cached:
            raise InputError(f"pillar deployd:config_template: {source} was not found.")
        variables = {
            "name": self.wanted.config_file,
            "source": source,
            "user": "root",
            "group": self.wanted.group or self.wanted.user,
            "mode": "0640",
            "grains": self.opts["grains"],
            "pillar": validation.to_plain_data(self.pillar),
            "opts": self.opts,
            "saltenv": self.saltenv,
        }
        try:
            # As through Jinja's json filter: another order of keys would change the files that hosts have.
            variables["config"] = json.loads(json.dumps(data, sort_keys=True))
            rendered = salt.utils.templates.JINJA(cached, to_str=True, salt=self.functions, **variables)
        except (SaltRenderError, TypeError) as err:
            rendered = {"result": False, "data": str(err)}
        if not rendered["result"]:
            redactor = Redactor()
            redactor.add_resolved(pillar.agent_config(self.wanted), data)
            cause = redactor.mask_text(rendered["data"]).strip().splitlines()[0]
            raise InputError(f"pillar deployd:config_template: {source} failed to render: {cause}")
        return str(rendered["data"])

    def pillar_grant(self) -> str:
        given = self.wanted.bootstrap_grant
        return validation.parse_argument(
            "pillar deployd:bootstrap_grant", lambda one: secrets.read_token(one, self.resolve), given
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
        if not dpkg.installed(self.wanted.package).whole:
            return f"The install of {self.wanted.version} is held: {WHY_HELD}", True
        return _NO_BASELINE, False

    def pending(self) -> dict[str, Any]:
        """Return what pillar declares and has not been rolled out to this host, by step."""
        baseline = self.record.baseline()
        if baseline:
            return self.changes_since(baseline)
        wanted = self.wanted
        steps: dict[str, Any] = {}
        version = dpkg.installed(wanted.package).version
        if not dpkg.same(version, wanted.version):
            steps["package"] = {wanted.package: describe_change(version, wanted.version)}
        for name, file in managed.files_of(wanted).items():
            steps[managed.step_of(name)] = file.changes(self.declared_text(name), self._secret_keys())
        proxy_runs = systemd.unit_properties(wanted.proxy_unit)[0]["ActiveState"] == "active"
        if proxy_runs != (wanted.transport == "proxy"):
            steps["proxy"] = {wanted.proxy_unit: describe_change(proxy_runs, not proxy_runs)}
        if not identity.account(wanted):
            steps["user"] = {wanted.user: describe_change(None, "present")}
        return {step: changes for step, changes in steps.items() if changes}

    def changes_since(self, baseline: Baseline) -> dict[str, Any]:
        return baseline.changes_to(
            Baseline.of(self.wanted, self.config_text, baseline.salt), self._secret_keys()
        )

    def _secret_keys(self) -> set[str]:
        return self.record.sdb_keys() | self.config_text.sdb_keys

    def declared_text(self, name: str) -> str | None:
        return self.config_text.text if name == "config" else rendering.other_texts(self.wanted)[name]

    def validate_pillar(self) -> list[str]:
        """Raises every error of the pillar, with its secrets looked up. Returns the warnings."""
        findings = Diagnostics()
        pillar.check(require_rendered(self.pillar, "deployd"), findings, self.resolve)
        findings.raise_errors()
        template = self.wanted.config_template
        if template and (cached := self.functions["cp.cache_file"](template, self.saltenv)):
            file_io.read_utf8(Path(cached), f"pillar deployd:config_template: {template}")
        return findings.warnings

    def status(self) -> dict[str, Any]:
        status = {**service.status(self.running_agent()), "pinned": None, "held": False}
        with suppress(EstateError):  # the agent's health does not depend on the rest of pillar
            status["pinned"] = self.wanted.version
            status["held"] = self.in_wave and (self.frozen()[1] or bool(self.pending()))
        return status
