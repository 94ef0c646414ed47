"""Find the ids that are Nodegrids, render their pillar, and match targets against them."""

from __future__ import annotations

import fnmatch
import glob
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import salt.utils.data
import salt.utils.minions

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.runtime.pillar_loader import Pillar, source_errors
from saltext_estate.core.runtime.salt_internals.pillar_compiler import PillarCompiler
from saltext_estate.nodegrid.inventory import external_pillar
from saltext_estate.nodegrid.memory import DeviceMemory
from saltext_estate.nodegrid.provider import DEVICES

from . import compound_target
from .compound_target import Match, Matcher

log = logging.getLogger(__name__)

GATEWAY_PILLAR_KEY = "nodegrid_gateway"  # also the name of the external pillar that sets it

# By the letter that stands for each in a compound target.
_TYPES_BY_LETTER = {
    "L": "list",
    "E": "pcre",
    "G": "grain",
    "P": "grain_pcre",
    "I": "pillar",
    "J": "pillar_pcre",
    "N": "nodegroup",
}
_TARGET_TYPES = ("glob", *_TYPES_BY_LETTER.values(), "compound")


class UnsupportedTargetError(InputError):
    """A target cannot be matched against Nodegrids, though Salt may match it against minions."""


class DeviceCatalog:
    """The Nodegrids that the master knows of, with their grains and pillar. No daemon has to be running."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        # The gateway pillar is built from this catalog, so the catalog must not render it.
        entries = [entry for entry in opts.get("ext_pillar") or () if GATEWAY_PILLAR_KEY not in entry]
        ext_pillars = [external_pillar.resolve_paths(opts, entry) for entry in entries]
        self._opts = {**opts, "ext_pillar": ext_pillars}
        self.compiler = PillarCompiler(self._opts, id_only_ext_pillars=["nodegrid"])
        self._minion_matcher = salt.utils.minions.CkMinions(self._opts)
        self._pillars: dict[str, Pillar] = {}

    @cached_property
    def _proxy_grains(self) -> dict[str, dict[str, Any]]:
        """The grains in the master's cache of each device that has a proxy minion."""
        proxy_ids = self._minion_matcher.check_minions("nodegrid:model:*", "grain", greedy=False)["minions"]
        return {
            proxy_id: salt.utils.minions.get_minion_data(proxy_id, self._opts)[1] or {}
            for proxy_id in proxy_ids
        }

    @cached_property
    def _inventory_and_proxy_ids(self) -> set[str]:
        return {*external_pillar.device_ids(self._opts), *self._proxy_grains}

    @cached_property
    def candidate_ids(self) -> list[str]:
        """The ids in a top file, in an inventory or with a proxy. Pillar decides which are devices."""
        return sorted({*self.compiler.literal_ids, *self._inventory_and_proxy_ids})

    def mark_named(self, device_id: str) -> None:
        """Record that the operator targeted this exact id, so that its gateway may receive its pillar."""
        if device_id not in self.candidate_ids:
            DeviceMemory(self._opts["cachedir"], device_id).put("named", {"by": "runner"})

    def is_known_id(self, minion_id: str) -> bool:
        """
        Return whether the id is a candidate, or was recorded by ``mark_named``.

        A pattern in the top file gives pillar to any id, so a gateway must not be able to invent one.
        """
        if minion_id in self.candidate_ids:
            return True
        return bool(DeviceMemory(self._opts["cachedir"], minion_id).get("named"))

    def cached_facts(self, device_id: str) -> dict[str, str]:
        """Return the ``nodegrid`` grains that the runner last collected, or else those of the proxy."""
        facts = DeviceMemory(self._opts["cachedir"], device_id).get("facts")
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
                    DeviceMemory(self._opts["cachedir"], device_id).put("facts", facts)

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
            if DEVICES.applies(self.get_pillar(minion_id)) or self._may_be_broken_device(minion_id)
        ]

    def _may_be_broken_device(self, minion_id: str) -> bool:
        """Return whether the id's pillar has errors, and nothing shows that it is another kind of minion."""
        minion_pillar = self.get_pillar(minion_id)
        if source_errors(minion_pillar, "proxy"):  # for example, the key "proxy" is misspelt
            return True
        if not minion_pillar.get("_errors") or minion_id == self._opts["id"]:
            return False
        if self.cached_facts(minion_id):
            return True
        has_accepted_key = self._minion_matcher.check_minions([minion_id], "list")["minions"]
        return not has_accepted_key or minion_id in self._inventory_and_proxy_ids

    def select(self, target: Any, target_type: str) -> tuple[list[str], list[str]]:
        """
        Return the devices that a runner's target selects, and those that a grain target had to skip.

        Raise InputError if it selects none, or if it names an id that is not a Nodegrid.
        """
        if target_type not in _TARGET_TYPES:
            raise InputError(f"tgt_type: need one of {', '.join(_TARGET_TYPES)}.")
        if target_type == "list" or isinstance(target, list):
            return self._require_devices(validation.parse_argument("tgt", validation.parse_names, target)), []
        pattern = validation.parse_argument("tgt", validation.parse_text, target)
        if target_type == "glob" and not glob.has_magic(pattern):
            return self._require_devices([pattern]), []
        matches = self._match_candidates(pattern, target_type)
        undecided_ids = self.filter_devices(matches[Match.UNKNOWN])
        # One whose pillar does not render is included, so that it fails.
        broken_ids = set(filter(self._may_be_broken_device, undecided_ids))
        device_ids = sorted({*self.filter_devices(matches[Match.YES]), *broken_ids})
        ids_without_grains = [device_id for device_id in undecided_ids if device_id not in broken_ids]
        if not device_ids:
            message = f"No Nodegrid matches {pattern}."
            if ids_without_grains:
                message += f" These have no grains yet: {format_names(ids_without_grains)}."
                message += " Run nodegrid.inventory."
            raise InputError(message)
        return device_ids, ids_without_grains

    def match_target(self, target: Any, target_type: str) -> list[str]:
        """Return the devices among the candidates that match. An unsupported target type matches none."""
        if target_type == "list" or isinstance(target, list):
            listed_ids = set(validation.parse_argument("tgt", validation.parse_names, target))
            try:
                listed_ids &= {*self.candidate_ids}
            except InputError as error:  # the inventory is broken, which each id's own pillar reports
                log_failure(error)
                return []
            return self.filter_devices(sorted(listed_ids))
        try:
            return self.filter_devices(self._match_candidates(str(target), target_type)[Match.YES])
        except UnsupportedTargetError as error:
            log_failure(error)
            return []

    def _match_candidates(self, target: str, target_type: str) -> dict[Match, list[str]]:
        """Return the candidates by whether they match."""
        candidate_ids = self.candidate_ids
        matches: dict[Match, list[str]] = {match: [] for match in Match}
        try:
            matcher = self._make_matcher(target, target_type)
            for minion_id in candidate_ids:
                matches[matcher(minion_id)].append(minion_id)
        except re.error as error:
            raise InputError(f"tgt: this is not a valid regular expression: {error}.") from error
        return matches

    def _make_matcher(self, target: str, target_type: str, delimiter: str = ":") -> Matcher:
        if target_type == "compound":
            return compound_target.parse(target.split(), self._make_word_matcher)
        if target_type == "nodegroup":
            return self._make_group_matcher(target)
        if target_type == "list":  # after ``not``, a misspelt id would leave a device in the run
            return _match_ids(self._require_candidates(target.split(",")))
        if target_type in ("glob", "pcre"):
            pattern = re.compile(fnmatch.translate(target) if target_type == "glob" else target)
            return lambda minion_id: Match.YES if pattern.match(minion_id) else Match.NO
        if target_type not in _TARGET_TYPES:
            raise UnsupportedTargetError(f"tgt_type: {target_type} cannot match a Nodegrid.")
        if delimiter not in target:
            raise InputError(f"tgt: a {target_type} target is KEY:VALUE, such as nodegrid:model:NSR.")
        return partial(self._match_data, target, target_type, delimiter)

    def _make_word_matcher(self, word: str) -> Matcher:
        fields = salt.utils.minions.parse_target(word)
        letter = fields["engine"]
        if not letter:
            return self._make_matcher(word, "glob" if glob.has_magic(word) else "list")
        if letter not in _TYPES_BY_LETTER:
            raise UnsupportedTargetError(f"tgt: {letter}@ cannot match a Nodegrid.")
        return self._make_matcher(fields["pattern"], _TYPES_BY_LETTER[letter], fields["delimiter"] or ":")

    def _make_group_matcher(self, name: str) -> Matcher:
        """Return the matcher of a group of the inventories, or of one of the master's ``nodegroups``."""
        ids_by_group = external_pillar.list_groups(self._opts)
        nodegroups = self._opts.get("nodegroups") or {}
        if name in ids_by_group and name in nodegroups:
            raise InputError(f"tgt: both the inventory and the master's nodegroups have {name}. Rename one.")
        if name in ids_by_group:
            return _match_ids(ids_by_group[name])
        if name not in nodegroups:
            raise InputError(
                f"tgt: there is no group {name}.{did_you_mean(name, [*ids_by_group, *nodegroups])}"
            )
        words = list(map(str, salt.utils.minions.nodegroup_comp(name, nodegroups)))
        return compound_target.parse(words, self._make_word_matcher)

    def _match_data(self, target: str, target_type: str, delimiter: str, minion_id: str) -> Match:
        """Match an id's grains or pillar, either of which may be incomplete."""
        is_grain = target_type.startswith("grain")
        data = self.get_grains(minion_id) if is_grain else self.get_pillar(minion_id)
        if salt.utils.data.subdict_match(data, target, delimiter, regex_match="pcre" in target_type):
            return Match.YES
        is_complete = self.cached_facts(minion_id) if is_grain else not self._may_be_broken_device(minion_id)
        return Match.NO if is_complete else Match.UNKNOWN

    def _require_candidates(self, minion_ids: list[str]) -> list[str]:
        """Return the ids. Raise InputError if one is neither a candidate nor an accepted minion."""
        other_ids = sorted(set(minion_ids).difference(self.candidate_ids))
        accepted_ids = self._minion_matcher.check_minions(other_ids, "list")["minions"] if other_ids else ()
        for minion_id in other_ids:
            if minion_id not in accepted_ids:
                hint = did_you_mean(minion_id, self.candidate_ids)
                raise UnsupportedTargetError(
                    f"tgt: no top file, inventory or key has the id {minion_id}.{hint}"
                )
        return minion_ids

    def _require_devices(self, minion_ids: list[str]) -> list[str]:
        """Return the ids without repeats. Raise InputError if any is not a Nodegrid."""
        device_ids = self.filter_devices(dict.fromkeys(minion_ids))
        wrong_ids = sorted(set(minion_ids) - set(device_ids))
        if wrong_ids:
            first_id = wrong_ids[0]
            hint = did_you_mean(first_id, self.candidate_ids) if first_id not in self.candidate_ids else ""
            if "," in first_id:
                hint += " For several, add tgt_type=list."
            raise InputError(
                f"The pillar of {format_names(wrong_ids)} has no proxy:proxytype nodegrid.{hint}"
            )
        return device_ids


def _match_ids(minion_ids: Iterable[str]) -> Matcher:
    members = set(minion_ids)
    return lambda minion_id: Match.YES if minion_id in members else Match.NO
