"""Which ids are Nodegrids, what their pillar and grains are, and which of them a target means."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import salt.utils.data
import salt.utils.minions

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import Pillar, source_errors
from saltext_estate.core.runtime.salt_internals.pillar_compiler import PillarCompiler
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.inventory import external_pillar
from saltext_estate.nodegrid.memory import DeviceMemory

GATEWAY_PILLAR_KEY = "nodegrid_gateway"

_KINDS = ("glob", "list", "pcre", "grain", "grain_pcre", "pillar", "pillar_pcre")


class DeviceCatalog:
    """On the master, which need not be running."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        external = [entry for entry in opts.get("ext_pillar") or () if GATEWAY_PILLAR_KEY not in entry]
        self._opts = {**opts, "ext_pillar": external}
        self.compiler = PillarCompiler(self._opts, id_only_ext_pillars=["nodegrid"])
        self._minions = salt.utils.minions.CkMinions(self._opts)
        self._pillars: dict[str, Pillar] = {}

    @cached_property
    def _proxies(self) -> dict[str, dict[str, Any]]:
        """The grains of the devices that have a proxy, as the master last heard them."""
        found = self._minions.check_minions("nodegrid:model:*", "grain", greedy=False)["minions"]
        return {one: salt.utils.minions.get_minion_data(one, self._opts)[1] or {} for one in found}

    @cached_property
    def _listed(self) -> set[str]:
        return {*external_pillar.device_ids(self._opts), *self._proxies}

    @cached_property
    def candidate_ids(self) -> list[str]:
        """The ids that may be devices. Only their pillar can tell."""
        return sorted({*self.compiler.literal_ids, *self._listed})

    def mark_named(self, device: str) -> None:
        """Let its gateway have the pillar of an id that the operator spelt out."""
        if device not in self.candidate_ids:
            DeviceMemory(self._opts["cachedir"], device).put("named", {"by": "runner"})

    def is_known_id(self, one: str) -> bool:
        """Patterns in the top file give pillar to any id, so a gateway must not get to make one up."""
        return one in self.candidate_ids or bool(DeviceMemory(self._opts["cachedir"], one).get("named"))

    def cached_facts(self, device: str) -> dict[str, str]:
        """The ``nodegrid`` grains that were collected last."""
        own = DeviceMemory(self._opts["cachedir"], device).get("facts")
        return own or dict(self._proxies.get(device, {}).get("nodegrid", {}))

    def get_grains(self, device: str) -> dict[str, Any]:
        facts = self.cached_facts(device)
        return {**self._proxies.get(device, {}), "id": device, **({"nodegrid": facts} if facts else {})}

    def get_pillar(self, device: str) -> Pillar:
        if device not in self._pillars:
            self._pillars[device] = self.compiler.render(device, self.get_grains(device))
        return self._pillars[device]

    def invalidate_pillar(self, devices: Iterable[str]) -> None:
        """Have their pillar rendered again, because their grains have changed."""
        for device in devices:
            self._pillars.pop(device, None)

    def filter_devices(self, ids: Iterable[str]) -> list[str]:
        """An id whose pillar fails to render counts, unless it is a minion of another kind."""
        return [one for one in ids if pillar.applies(self.get_pillar(one)) or self._in_doubt(one)]

    def _in_doubt(self, one: str) -> bool:
        if source_errors(self.get_pillar(one), "proxy"):  # as when that key is mistyped
            return True
        if not self.get_pillar(one).get("_errors") or one == self._opts["id"]:
            return False
        if self.cached_facts(one) or not self._minions.check_minions([one], "list")["minions"]:
            return True
        return one in self._listed

    def select(self, target: Any, kind: str) -> tuple[list[str], list[str]]:
        """The devices that match, and those that a grain target cannot judge."""
        if kind not in _KINDS:
            raise InputError(f"tgt_type: need one of {', '.join(_KINDS)}.")
        if kind == "list" or isinstance(target, list):
            return self._spelt_out(validation.parse_argument("tgt", validation.parse_names, target)), []
        text = validation.parse_argument("tgt", validation.parse_text, target)
        if kind == "glob" and not glob.has_magic(text):
            return self._spelt_out([text]), []
        by_grain = kind.startswith("grain")
        unknown = (
            self.filter_devices(one for one in self.candidate_ids if not self.cached_facts(one))
            if by_grain
            else []
        )
        found = self.match_target(text, kind)
        if kind.startswith("pillar"):  # a pillar that does not render may be one that matches
            found = sorted({*found, *filter(self._in_doubt, self.candidate_ids)})
        if not found:
            hint = (
                f" These have no grains yet: {format_names(unknown)}. Run nodegrid.inventory."
                if unknown
                else ""
            )
            raise InputError(f"No Nodegrid matches {text}.{hint}")
        return found, sorted(set(unknown) - set(found))

    def match_target(self, target: Any, kind: str) -> list[str]:
        """Among the candidates. A kind of target that says nothing about devices matches none."""
        if kind == "list" or isinstance(target, list):
            names = set(validation.parse_argument("tgt", validation.parse_names, target))
            try:
                names &= {*self.candidate_ids}
            except InputError:  # the inventory is broken, which each id's own pillar says
                return []
            return self.filter_devices(sorted(names))
        try:
            return (
                self.filter_devices(filter(self._test(str(target), kind), self.candidate_ids))
                if kind in _KINDS
                else []
            )
        except re.error as err:
            raise InputError(f"tgt: this is no regular expression: {err}.") from None

    def _test(self, target: str, kind: str) -> Callable[[str], object]:
        if kind in ("glob", "pcre"):
            return re.compile(fnmatch.translate(target) if kind == "glob" else target).match
        if ":" not in target:
            raise InputError(f"tgt: a {kind} target is KEY:VALUE, such as nodegrid:model:NSR.")
        data = self.get_grains if kind.startswith("grain") else self.get_pillar
        return lambda one: salt.utils.data.subdict_match(data(one), target, regex_match="pcre" in kind)

    def _spelt_out(self, ids: list[str]) -> list[str]:
        found = self.filter_devices(dict.fromkeys(ids))
        if others := sorted(set(ids) - set(found)):
            hint = did_you_mean(others[0], self.candidate_ids) if others[0] not in self.candidate_ids else ""
            if "," in others[0]:
                hint += " For several, add tgt_type=list."
            raise InputError(f"The pillar of {format_names(others)} has no proxy:proxytype nodegrid.{hint}")
        return found
