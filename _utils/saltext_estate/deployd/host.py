"""One job's view of a host: what pillar declares, what was rolled out, and which changes are held."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import salt.utils.templates
from salt.exceptions import SaltRenderError

from saltext_estate.core import hashing
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import file_io, systemd
from saltext_estate.core.plan import fingerprints, ownership
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.redaction import Redactor
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered

from . import pillar
from .agent import identity, service
from .agent_files import managed, rendering
from .baseline import Baseline
from .changes import SYSTEM
from .config import AgentSettings, DeploydConfig
from .package import dpkg
from .package.download import PackageCache
from .record import HostRecord

log = logging.getLogger(__name__)

# Set while a rollout runs the formula in this process. A pillar override would do the same, but it
# travels to the master and its logs, and the states could then see a pillar newer than the checked one.
ROLLOUT_HOST: ContextVar[Host | None] = ContextVar("rollout_host", default=None)

# A change to these keys gives a rollout nothing new to do.
_KEYS_OUTSIDE_GOAL = {"rollout", "timeouts", "download_token", "gitea_token", "bootstrap_grant", "purge_data"}

WHY_HELD = "this host is in a wave, so only salt-run deployd.rollout moves it."
_NO_BASELINE = (
    "There is no record of what was rolled out to this host, so its package and files are left as they are."
)


class Freeze(NamedTuple):
    """Why highstate may not change, or even repair, the package and files. ``reason`` is empty if it may."""

    reason: str = ""
    covers_all_states: bool = False  # the ACL, grant, timer and health check are skipped too


@dataclass
class Host:
    """The minion that this job runs on. Pillar is parsed, and ``config.yaml`` rendered, at most once."""

    pillar: Pillar
    id: str
    cachedir: Path
    salt_functions: Mapping[str, Callable[..., Any]]
    saltenv: str = "base"
    minted_grant: str = ""  # from the rollout's runner, in place of pillar's
    opts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def for_job(
        cls,
        pillar_data: Pillar,
        opts: Mapping[str, Any],
        salt_functions: Mapping[str, Callable[..., Any]],
        saltenv: str | None = None,
    ) -> Host:
        """Return this job's host. A state passes the ``saltenv`` that its SLS came from."""
        rollout_host = ROLLOUT_HOST.get()
        if rollout_host:
            # A template must call the state run's functions, since the rollout step's have an old pillar.
            return replace(rollout_host, salt_functions=salt_functions, opts=opts)
        saltenv = saltenv or opts.get("saltenv") or "base"
        return cls(pillar_data, opts["id"], Path(opts["cachedir"]), salt_functions, saltenv, opts=opts)

    def new_recorder(self, dry_run: bool) -> Recorder:
        """Return a recorder for this host's changes."""
        return Recorder(SYSTEM, self.id, dry_run)

    def resolve_sdb(self, address: str) -> Any:
        """Return the value at an ``sdb://`` address."""
        return self.salt_functions["sdb.get"](address)

    @cached_property
    def declared_config(self) -> DeploydConfig:
        """The settings that pillar declares. Raises InputError if they are wrong."""
        return pillar.load(self.pillar)

    @cached_property
    def package_cache(self) -> PackageCache:
        """The downloaded packages of this host."""
        return PackageCache(self.declared_config, self.cachedir, self.resolve_sdb)

    @cached_property
    def rollout_lock(self) -> filelock.BaseFileLock:
        """The lock that each step of a rollout holds while it runs."""
        return filelock.FileLock(self.cachedir / "estate-deployd.lock")

    @cached_property
    def goal(self) -> str:
        """
        The version and a digest of the settings and template, which identify what a rollout installs.

        The settings may hold secrets and the digest has no key, so it must not be in a job unless sealed.
        """
        template = self.declared_config.config_template
        digest_input = [
            self.declared_config.model_dump(exclude=_KEYS_OUTSIDE_GOAL, exclude_defaults=True),
            template and self.salt_functions["cp.hash_file"](template, self.saltenv),
        ]
        digest = hashing.sha256_of_json(digest_input, sort_keys=False)
        return f"{self.declared_config.version}@{digest[:16]}"

    @cached_property
    def keyed_goal(self) -> str:
        """What stands for ``goal`` in jobs. Only this host can compute it."""
        digest = fingerprints.keyed_digest(
            fingerprints.load_or_create_key(self.cachedir), ["goal", self.goal]
        )
        return f"{self.declared_config.version}@{digest[:16]}"

    @property
    def in_wave(self) -> bool:
        """Whether the host's own pillar names it in a wave."""
        rollout = self.declared_config.rollout
        return bool(rollout and rollout.includes_host(self.id))

    @property
    def record(self) -> HostRecord:
        """The host's ``record.json``."""
        return HostRecord(self.declared_config)

    def open_ownership(self, dry_run: bool) -> ownership.OwnershipRecord:
        """Return the record of what pillar has added to this host."""
        return ownership.open_file(self.opts, SYSTEM, self.id, dry_run)

    @property
    def follows_pillar(self) -> bool:
        """Whether this job may apply what pillar declares: it is a rollout, or the host is in no wave."""
        return ROLLOUT_HOST.get() is not None or not self.in_wave

    @property
    def baseline(self) -> Baseline | None:
        """The baseline to keep the host at. None if this job follows pillar, or if none is recorded."""
        return None if self.follows_pillar else self.record.baseline()

    @property
    def effective_config(self) -> DeploydConfig:
        """The settings that this job acts on: those of the baseline if it has one, and otherwise pillar's."""
        baseline = self.baseline
        return baseline.override(self.declared_config) if baseline else self.declared_config

    def agent_settings(self) -> AgentSettings:
        """Return the settings that locate the installed agent, even while other keys of pillar are wrong."""
        try:
            return self.effective_config
        except InputError:
            log.debug("Pillar deployd has errors, so only the keys that locate the agent are read")
            return pillar.load_agent_settings(self.pillar)

    @cached_property
    def rendered_config(self) -> rendering.RenderedConfig:
        """The ``config.yaml`` that pillar declares."""
        return rendering.render_config(self.declared_config, self.resolve_sdb, self._render_template)

    def _render_template(self, config_data: dict[str, Any]) -> str:
        """Render ``config_template`` with the variables that ``file.managed`` gives a template."""
        config = self.declared_config
        source = config.config_template
        cached_path = self.salt_functions["cp.cache_file"](source, self.saltenv)
        if not cached_path:
            raise InputError(f"pillar deployd:config_template: {source} was not found.")
        variables = {
            "name": config.config_file,
            "source": source,
            "user": "root",
            "group": config.group or config.user,
            "mode": "0640",
            "grains": self.opts["grains"],
            "pillar": validation.to_plain_data(self.pillar),
            "opts": self.opts,
            "saltenv": self.saltenv,
        }
        try:
            # Sort the keys as Jinja's json filter does. Another order would change the files that hosts have.
            variables["config"] = json.loads(json.dumps(config_data, sort_keys=True))
            rendered = salt.utils.templates.JINJA(
                cached_path, to_str=True, salt=self.salt_functions, **variables
            )
        except (SaltRenderError, TypeError) as error:
            log_failure(error)
            rendered = {"result": False, "data": str(error)}
        if not rendered["result"]:
            redactor = Redactor()
            redactor.add_resolved(pillar.config_yaml_data(config), config_data)
            cause = redactor.mask_text(rendered["data"]).strip().splitlines()[0]
            raise InputError(f"pillar deployd:config_template: {source} failed to render: {cause}")
        return str(rendered["data"])

    def pillar_grant(self) -> str:
        """Return pillar's ``bootstrap_grant``, looked up if it is an address, or "" if there is none."""
        return validation.parse_argument(
            "pillar deployd:bootstrap_grant",
            lambda value: secrets.read_token(value, self.resolve_sdb),
            self.declared_config.bootstrap_grant,
        )

    def _is_rollout_running(self) -> bool:
        try:
            with self.rollout_lock.acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True

    def get_freeze(self) -> Freeze:
        """Return whether, and why, this job must leave the host's package and files alone."""
        if self.follows_pillar:
            return Freeze()
        if self._is_rollout_running():
            log.debug("Leaving the agent alone: a rollout step holds the lock")
            return Freeze("A rollout is changing this host now.", covers_all_states=True)
        if self.baseline:
            return Freeze()
        if not dpkg.query_installed(self.declared_config.package).is_complete:
            log.debug("Leaving the agent alone: the host is in a wave and has no agent yet")
            reason = f"The install of {self.declared_config.version} is held: {WHY_HELD}"
            return Freeze(reason, covers_all_states=True)
        log.debug("Leaving the package and files alone: the host is in a wave and has no baseline")
        return Freeze(_NO_BASELINE)

    def held_changes(self) -> dict[str, Any]:
        """Return what pillar declares but has not been rolled out to this host, by step of the formula."""
        baseline = self.record.baseline()
        if baseline:
            return self.changes_since(baseline)
        log.debug("There is no baseline, so pillar is compared with the host itself")
        config = self.declared_config
        changes_by_step: dict[str, Any] = {}
        version = dpkg.query_installed(config.package).version
        if not dpkg.is_same_release(version, config.version):
            changes_by_step["package"] = {config.package: describe_change(version, config.version)}
        for name, file in managed.files_by_name(config).items():
            changes = file.compare(self.declared_text(name), self._secret_keys())
            changes_by_step[managed.step_name(name)] = changes
        is_proxy_active = systemd.unit_properties(config.proxy_unit)[0]["ActiveState"] == "active"
        if is_proxy_active != (config.transport == "proxy"):
            changes_by_step["proxy"] = {
                config.proxy_unit: describe_change(is_proxy_active, not is_proxy_active)
            }
        if not identity.find_user(config):
            changes_by_step["user"] = {config.user: describe_change(None, "present")}
        return {step: changes for step, changes in changes_by_step.items() if changes}

    def changes_since(self, baseline: Baseline) -> dict[str, Any]:
        """Return how pillar differs from ``baseline``, by step of the formula."""
        declared_baseline = Baseline.from_config(self.declared_config, self.rendered_config, baseline.salt)
        return baseline.changes_to(declared_baseline, self._secret_keys())

    def _secret_keys(self) -> set[str]:
        return self.record.sdb_keys() | self.rendered_config.sdb_keys

    def declared_text(self, file_name: str) -> str | None:
        """Return the text that pillar declares for one of the agent's files, or None if it declares none."""
        if file_name == "config":
            return self.rendered_config.text
        return rendering.render_ca_and_units(self.declared_config)[file_name]

    def validate_pillar(self) -> list[str]:
        """Check pillar, its secrets and its template. Return the warnings, or raise all of the errors."""
        diagnostics = Diagnostics()
        pillar.check(require_rendered(self.pillar, "deployd"), diagnostics, self.resolve_sdb)
        diagnostics.raise_errors()
        template = self.declared_config.config_template
        cached_path = template and self.salt_functions["cp.cache_file"](template, self.saltenv)
        if cached_path:
            file_io.read_utf8(Path(cached_path), f"pillar deployd:config_template: {template}")
        return diagnostics.warnings

    def get_status(self) -> dict[str, Any]:
        """Return the agent's status, with the ``pinned`` version and whether any change is ``held``."""
        status = {**service.get_status(self.agent_settings()), "pinned": None, "held": False}
        try:
            status["pinned"] = self.declared_config.version
            status["held"] = self.in_wave and (
                self.get_freeze().covers_all_states or bool(self.held_changes())
            )
        except EstateError as error:  # the agent's health does not depend on the rest of pillar
            log_failure(error)
        return status
