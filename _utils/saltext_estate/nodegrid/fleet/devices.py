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

from ...core import config
from ...core.compiler import Compiler
from ...core.errors import InputError
from ...core.findings import some, suggestion
from ...core.pillars import Pillar, source_errors
from .. import inventory, pillar
from ..memory import Memory

GATEWAY_PILLAR = "nodegrid_gateway"

_KINDS = ("glob", "list", "pcre", "grain", "grain_pcre", "pillar", "pillar_pcre")


class Devices:
    """On the master, which need not be running."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        external = [entry for entry in opts.get("ext_pillar") or () if GATEWAY_PILLAR not in entry]
        self._opts = {**opts, "ext_pillar": external}
        self.compiler = Compiler(self._opts, by_id_alone=["nodegrid"])
        self._minions = salt.utils.minions.CkMinions(self._opts)
        self._pillars: dict[str, Pillar] = {}

    @cached_property
    def _proxies(self) -> dict[str, dict[str, Any]]:
        """The grains of the devices that have a proxy, as the master last heard them."""
        found = self._minions.check_minions("nodegrid:model:*", "grain", greedy=False)["minions"]
        return {one: salt.utils.minions.get_minion_data(one, self._opts)[1] or {} for one in found}

    @cached_property
    def _listed(self) -> set[str]:
        return {*inventory.ids(self._opts), *self._proxies}

    @cached_property
    def candidates(self) -> list[str]:
        """The ids that may be devices. Only their pillar can tell."""
        return sorted({*self.compiler.named, *self._listed})

    def vouch_for(self, device: str) -> None:
        """Let its gateway have the pillar of an id that the operator spelt out."""
        if device not in self.candidates:
            Memory(self._opts["cachedir"], device).put("named", {"by": "runner"})

    def is_vouched_for(self, one: str) -> bool:
        """Patterns in the top file give pillar to any id, so a gateway must not get to make one up."""
        return one in self.candidates or bool(Memory(self._opts["cachedir"], one).get("named"))

    def facts(self, device: str) -> dict[str, str]:
        """The ``nodegrid`` grains that were collected last."""
        own = Memory(self._opts["cachedir"], device).get("facts")
        return own or dict(self._proxies.get(device, {}).get("nodegrid", {}))

    def grains(self, device: str) -> dict[str, Any]:
        facts = self.facts(device)
        return {**self._proxies.get(device, {}), "id": device, **({"nodegrid": facts} if facts else {})}

    def pillar(self, device: str) -> Pillar:
        if device not in self._pillars:
            self._pillars[device] = self.compiler.render(device, self.grains(device))
        return self._pillars[device]

    def forget(self, devices: Iterable[str]) -> None:
        """Have their pillar rendered again, because their grains have changed."""
        for device in devices:
            self._pillars.pop(device, None)

    def among(self, ids: Iterable[str]) -> list[str]:
        """An id whose pillar fails to render counts, unless it is a minion of another kind."""
        return [one for one in ids if pillar.applies(self.pillar(one)) or self._in_doubt(one)]

    def _in_doubt(self, one: str) -> bool:
        if source_errors(self.pillar(one), "proxy"):  # as when that key is mistyped
            return True
        if not self.pillar(one).get("_errors") or one == self._opts["id"]:
            return False
        if self.facts(one) or not self._minions.check_minions([one], "list")["minions"]:
            return True
        return one in self._listed

    def select(self, target: Any, kind: str) -> tuple[list[str], list[str]]:
        """The devices that match, and those that a grain target cannot judge."""
        if kind not in _KINDS:
            raise InputError(f"tgt_type: need one of {', '.join(_KINDS)}.")
        if kind == "list" or isinstance(target, list):
            return self._spelt_out(config.argument("tgt", config.names, target)), []
        text = config.argument("tgt", config.text, target)
        if kind == "glob" and not glob.has_magic(text):
            return self._spelt_out([text]), []
        by_grain = kind.startswith("grain")
        unknown = self.among(one for one in self.candidates if not self.facts(one)) if by_grain else []
        found = self.matching(text, kind)
        if kind.startswith("pillar"):  # a pillar that does not render may be one that matches
            found = sorted({*found, *filter(self._in_doubt, self.candidates)})
        if not found:
            hint = f" These have no grains yet: {some(unknown)}. Run nodegrid.inventory." if unknown else ""
            raise InputError(f"No Nodegrid matches {text}.{hint}")
        return found, sorted(set(unknown) - set(found))

    def matching(self, target: Any, kind: str) -> list[str]:
        """Among the candidates. A kind of target that says nothing about devices matches none."""
        if kind == "list" or isinstance(target, list):
            names = set(config.argument("tgt", config.names, target))
            try:
                names &= {*self.candidates}
            except InputError:  # the inventory is broken, which each id's own pillar says
                return []
            return self.among(sorted(names))
        try:
            return (
                self.among(filter(self._test(str(target), kind), self.candidates)) if kind in _KINDS else []
            )
        except re.error as err:
            raise InputError(f"tgt: this is no regular expression: {err}.") from None

    def _test(self, target: str, kind: str) -> Callable[[str], object]:
        if kind in ("glob", "pcre"):
            return re.compile(fnmatch.translate(target) if kind == "glob" else target).match
        if ":" not in target:
            raise InputError(f"tgt: a {kind} target is KEY:VALUE, such as nodegrid:model:NSR.")
        data = self.grains if kind.startswith("grain") else self.pillar
        return lambda one: salt.utils.data.subdict_match(data(one), target, regex_match="pcre" in kind)

    def _spelt_out(self, ids: list[str]) -> list[str]:
        found = self.among(dict.fromkeys(ids))
        if others := sorted(set(ids) - set(found)):
            hint = suggestion(others[0], self.candidates) if others[0] not in self.candidates else ""
            if "," in others[0]:
                hint += " For several, add tgt_type=list."
            raise InputError(f"The pillar of {some(others)} has no proxy:proxytype nodegrid.{hint}")
        return found
