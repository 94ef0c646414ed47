"""The freshly rendered pillar of every id that the master knows, and the systems that each declares."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

import salt.utils.data
import salt.utils.minions

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.validation import ModelT
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.runtime import pillar_loader, salt_jobs
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.runtime.salt_internals import git_pillar
from saltext_estate.nodegrid.fleet.catalog import DeviceCatalog
from saltext_estate.nodegrid.provider import DEVICES

from . import config
from .pillar_checks.validate import declared_systems, validate_pillar
from .plan import branch
from .targets import Targets

log = logging.getLogger(__name__)


def _fetch(opts: Mapping[str, Any], pillarenv: str | None) -> list[str]:
    """Fetch ``git_pillar``, and return warnings. Live pillar may be out of date, but never partial."""
    if pillarenv:
        return branch.fetch(opts, pillarenv)
    try:
        git_pillar.fetch(opts)
    except EstateError as error:
        if not git_pillar.has_every_branch(opts):
            raise
        log_failure(error)
        return [f"{error} Until then, pillar is as it was last fetched."]
    return []


class PillarSnapshot:
    """
    The pillar of each accepted minion, and of each id that the top file or an inventory names.

    It is rendered on the master and contacts no minion, so a minion that is down is still included.
    """

    def __init__(
        self,
        opts: Mapping[str, Any],
        new_minions: Iterable[str] = (),
        pillarenv: str | None = None,
        *,
        fetch: bool = False,
        targets: Targets | None = None,
    ) -> None:
        """
        ``new_minions`` are further ids to render, whose machines may not exist yet.

        ``pillarenv`` must come from ``branch.parse_name``. With ``fetch``, ``git_pillar`` is fetched first,
        since the master's own fetch may be a minute behind a push.

        With ``targets``, the known Nodegrids that they leave out are not rendered, and not in ``pillars``.
        """
        self._fetch_warnings = _fetch(opts, pillarenv) if fetch else []
        if pillarenv:
            opts = {**opts, "pillarenv": pillarenv}
        self.opts = opts
        self.pillarenv = pillarenv
        self.former_scopes: dict[str, dict[str, list[str]]] = {}  # by system, and then by host
        self.devices = DeviceCatalog(opts)
        if pillarenv:
            branch.require_in_top_files(pillarenv, self.devices.compiler.top_files)
        self.accepted_minions = set(salt_jobs.expand_target(opts, "*", "glob"))
        self.planned_hosts: Mapping[str, Collection[str]] = {}  # by system, if a saved plan is being applied
        self.runner_pillar = cache(partial(pillar_loader.render_runner_pillar, opts))  # takes a pillar id
        self._minions_without_grains: set[str] = set()
        host_ids = self.accepted_minions | ({*self.devices.candidate_ids, *new_minions} - {opts["id"]})
        self._skipped_devices = self._find_untargeted_devices(host_ids, targets) if targets else set()
        host_ids -= self._skipped_devices
        self.pillars: dict[str, Pillar] = {host_id: self._render(host_id) for host_id in sorted(host_ids)}
        self._validation_results: dict[tuple[str, frozenset[str] | None], dict[str, Any]] = {}
        log.debug("Rendered %d pillars, %d of accepted minions", len(host_ids), len(self.accepted_minions))

    def _find_untargeted_devices(self, host_ids: set[str], targets: Targets) -> set[str]:
        """
        Return the Nodegrids that an earlier run has logged in to, and that ``targets`` leave out.

        Only those without an accepted key count: they can run no other system, whatever their pillar says.
        """
        return {
            host_id
            for host_id in host_ids - self.accepted_minions
            if not any(targets.selects(system, host_id) for system in all_providers())
            and self.devices.cached_facts(host_id)
        }

    def _render(self, host_id: str) -> Pillar:
        """Render a minion's pillar with its cached grains, and any other as the fleet runner would."""
        grains = None
        if host_id in self.accepted_minions:
            _, grains, _ = salt.utils.minions.get_minion_data(host_id, dict(self.opts))
            if not grains:
                self._minions_without_grains.add(host_id)
        if grains and not salt.utils.data.subdict_match(grains, "nodegrid:model:*"):
            return self.devices.compiler.render(host_id, grains)
        return self.devices.get_pillar(host_id)

    def add_ids(self, host_ids: Iterable[str]) -> bool:
        """Render the pillar of further ids, and return whether any declares a system, or may do so."""
        pillars = {host_id: self._render(host_id) for host_id in host_ids if host_id not in self.pillars}
        self.pillars |= pillars
        self._skipped_devices.difference_update(pillars)
        vars(self).pop("hosts_by_system", None)
        if pillars:  # an id may have been checked while it had no pillar here
            self._validation_results.clear()
        return any(declared_systems(pillar) or pillar.get("_errors") for pillar in pillars.values())

    def render_skipped_devices(self) -> None:
        """Render the Nodegrids that ``targets`` left out, after all."""
        self.add_ids(sorted(self._skipped_devices))

    @property
    def unrendered_ids(self) -> list[str]:
        """The ids with a pillar file that does not render, which may hide some of their systems."""
        return [host_id for host_id, pillar in self.pillars.items() if pillar.get("_errors")]

    @cached_property
    def hosts_by_system(self) -> dict[str, list[str]]:
        """The ids whose pillar declares each system."""
        hosts_by_system: dict[str, list[str]] = {}
        for host_id, pillar in self.pillars.items():
            for system in declared_systems(pillar):
                hosts_by_system.setdefault(system, []).append(host_id)
        if self._skipped_devices:
            hosts_by_system[DEVICES.name] = sorted(
                self._skipped_devices.union(hosts_by_system.get(DEVICES.name, ()))
            )
        return hosts_by_system

    def validate(self, host_id: str, pillar: Pillar, systems: Collection[str] | None) -> Diagnostics:
        """Check the keys of ``systems``, or all keys, in an id's pillar, once for all calls."""
        key = (host_id, None if systems is None else frozenset(systems))
        if key not in self._validation_results:
            self._validation_results[key] = validate_pillar(pillar, None, systems)
        result = self._validation_results[key]
        return Diagnostics(list(result["errors"]), list(result["warnings"]))

    def nodegrid_grains(self) -> list[dict[str, str]]:
        """Return the Nodegrids' cached grains. Each login renews them, and pillar may depend on them."""
        device_ids = self.hosts_by_system.get(DEVICES.name, ())
        return [self.devices.cached_facts(device_id) for device_id in device_ids if device_id in self.pillars]

    @cached_property
    def estate_config(self) -> config.EstateConfig:
        """Pillar ``estate`` of the master's id. Raises InputError if it is wrong."""
        diagnostics = Diagnostics()
        return diagnostics.value_or_raise(config.check(self.runner_pillar(self.opts["id"]), diagnostics))

    def settings_under(self, key: str, model: type[ModelT], pillar_id: str) -> ModelT | None:
        """Return the runner settings under ``key`` in the pillar of ``pillar_id``, or None if it has none."""
        return pillar_loader.load_settings_from(self.runner_pillar(pillar_id), key, model)

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Yield an id and a warning for each reason why this snapshot may not be what minions work from."""
        for host_id in sorted(self._minions_without_grains.difference(*self.hosts_by_system.values())):
            problem = (
                "the master has no grains of this minion, so any pillar that depends on them is left out."
            )
            yield host_id, f"grains: {problem}"
        for warning in self._fetch_warnings:
            yield self.opts["id"], warning
        if self.opts.get("pillar_cache"):
            problem = "minions may work from older pillar. Run pillar.clear_pillar_cache after an edit."
            yield self.opts["id"], f"pillar_cache: {problem}"
