"""Finds the ids that are Nodegrids, and renders their pillar."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import salt.utils.data
import salt.utils.minions

from saltext_estate.core.runtime.pillar_loader import Pillar, source_errors
from saltext_estate.core.runtime.salt_internals.pillar_compiler import PillarCompiler
from saltext_estate.nodegrid.inventory import external_pillar
from saltext_estate.nodegrid.memory import DeviceMemory
from saltext_estate.nodegrid.provider import DEVICES

GATEWAY_PILLAR_KEY = "nodegrid_gateway"  # also the name of the external pillar that sets it


class DeviceCatalog:
    """The Nodegrids that the master knows of, with their grains and pillar. No daemon has to be running."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        # The gateway pillar is built from this catalog, so the catalog must not render it.
        entries = [entry for entry in opts.get("ext_pillar") or () if GATEWAY_PILLAR_KEY not in entry]
        ext_pillars = [external_pillar.resolve_paths(opts, entry) for entry in entries]
        self.opts = {**opts, "ext_pillar": ext_pillars}
        self.compiler = PillarCompiler(self.opts, id_only_ext_pillars=["nodegrid"])
        self._minion_matcher = salt.utils.minions.CkMinions(self.opts)
        self._pillars: dict[str, Pillar] = {}

    @cached_property
    def _proxy_grains(self) -> dict[str, dict[str, Any]]:
        """The grains in the master's cache of each device that has a proxy minion."""
        proxy_ids = self._minion_matcher.check_minions("nodegrid:model:*", "grain", greedy=False)["minions"]
        return {
            proxy_id: salt.utils.minions.get_minion_data(proxy_id, self.opts)[1] or {}
            for proxy_id in proxy_ids
        }

    @cached_property
    def _inventory_and_proxy_ids(self) -> set[str]:
        return {*external_pillar.device_ids(self.opts), *self._proxy_grains}

    @cached_property
    def candidate_ids(self) -> list[str]:
        """The ids in a top file, in an inventory or with a proxy. Pillar decides which are devices."""
        return sorted({*self.compiler.literal_ids, *self._inventory_and_proxy_ids})

    def mark_named(self, device_id: str) -> None:
        """Record that the operator targeted this exact id, so that its gateway may receive its pillar."""
        if device_id not in self.candidate_ids:
            DeviceMemory(self.opts["cachedir"], device_id).put("named", {"by": "runner"})

    def is_known_id(self, minion_id: str) -> bool:
        """
        Return whether the id is a candidate, or was recorded by ``mark_named``.

        A pattern in the top file gives pillar to any id, so a gateway must not be able to invent one.
        """
        if minion_id in self.candidate_ids:
            return True
        return bool(DeviceMemory(self.opts["cachedir"], minion_id).get("named"))

    def cached_facts(self, device_id: str) -> dict[str, str]:
        """Return the ``nodegrid`` grains that the runner last collected, or else those of the proxy."""
        facts = DeviceMemory(self.opts["cachedir"], device_id).get("facts")
        return facts or dict(self._proxy_grains.get(device_id, {}).get("nodegrid", {}))

    @contextmanager
    def restoring_facts(self, device_ids: Iterable[str]) -> Iterator[None]:
        """Put back the grains of each id for which the block reaches another unit, as a branch may."""
        earlier_facts = {device_id: self.cached_facts(device_id) for device_id in device_ids}
        try:
            yield
        finally:
            for device_id, facts in earlier_facts.items():
                if facts and facts.get("serial_number") != self.cached_facts(device_id).get("serial_number"):
                    DeviceMemory(self.opts["cachedir"], device_id).put("facts", facts)

    def get_grains(self, device_id: str) -> dict[str, Any]:
        """Return the grains that a device's pillar is rendered with."""
        facts = self.cached_facts(device_id)
        grains = {**self._proxy_grains.get(device_id, {}), "id": device_id}
        if facts:
            grains["nodegrid"] = facts
        return grains

    def get_pillar(self, device_id: str) -> Pillar:
        """Return a device's pillar, which is rendered on first use and may hold ``_errors``."""
        if device_id not in self._pillars:
            self._pillars[device_id] = self.compiler.render(device_id, self.get_grains(device_id))
        return self._pillars[device_id]

    def invalidate_pillar(self, device_ids: Iterable[str]) -> None:
        """Render these devices' pillar again on next use. Call this when their grains have changed."""
        for device_id in device_ids:
            self._pillars.pop(device_id, None)

    def filter_devices(self, minion_ids: Iterable[str]) -> list[str]:
        """Return the ids that are Nodegrids, and those that may be but whose pillar is broken."""
        return [
            minion_id
            for minion_id in minion_ids
            if DEVICES.applies(self.get_pillar(minion_id)) or self.may_be_broken_device(minion_id)
        ]

    def filter_accepted(self, minion_ids: list[str]) -> list[str]:
        """Return the ids that have an accepted key."""
        return self._minion_matcher.check_minions(minion_ids, "list")["minions"] if minion_ids else []

    def may_be_broken_device(self, minion_id: str) -> bool:
        """Return whether the id's pillar has errors, and nothing shows that it is another kind of minion."""
        minion_pillar = self.get_pillar(minion_id)
        if source_errors(minion_pillar, "proxy"):  # for example, the key "proxy" is misspelt
            return True
        if not minion_pillar.get("_errors") or minion_id == self.opts["id"]:
            return False
        if self.cached_facts(minion_id):
            return True
        return not self.filter_accepted([minion_id]) or minion_id in self._inventory_and_proxy_ids
