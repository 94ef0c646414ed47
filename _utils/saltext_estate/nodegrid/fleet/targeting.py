"""Matches a runner's target against the Nodegrids, as Salt matches it against minions."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import salt.utils.data
import salt.utils.minions

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.nodegrid.inventory import external_pillar

from . import compound_target
from .catalog import DeviceCatalog
from .compound_target import Match, Matcher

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
_COMPOUND_SYNTAX = re.compile(r"\s|^[A-Z].?@")


class TargetMatcher:
    """Selects devices of a catalog by any type of target."""

    def __init__(self, catalog: DeviceCatalog) -> None:
        self._catalog = catalog
        self._enclosing_nodegroups: set[str] = set()
        self._unsupported_letters: list[str] = []  # of the words that only a minion can match, such as S@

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
        if target_type == "glob":
            if _COMPOUND_SYNTAX.search(pattern) and pattern not in self._catalog.candidate_ids:
                raise InputError(f"tgt: for a compound target such as {pattern}, add tgt_type=compound.")
            if not glob.has_magic(pattern):
                return self._require_devices([pattern]), []
        matches = self._match_candidates(pattern, target_type)
        if self._unsupported_letters:
            raise InputError(f"tgt: {self._unsupported_letters[0]}@ cannot match a Nodegrid.")
        undecided_ids = self._catalog.filter_devices(matches[Match.UNKNOWN])
        # One whose pillar does not render is included, so that it fails.
        broken_ids = set(filter(self._catalog.may_be_broken_device, undecided_ids))
        device_ids = sorted({*self._catalog.filter_devices(matches[Match.YES]), *broken_ids})
        ids_without_grains = [device_id for device_id in undecided_ids if device_id not in broken_ids]
        if not device_ids:
            message = f"No Nodegrid matches {pattern}."
            if ids_without_grains:
                message += f" These have no grains yet: {format_names(ids_without_grains)}."
                message += " Run nodegrid.inventory."
            raise InputError(message)
        return device_ids, ids_without_grains

    def match_target(self, target: Any, target_type: str) -> list[str]:
        """Return the devices that are sure to match. Unlike ``select``, this takes any of Salt's targets."""
        if target_type == "list" or isinstance(target, list):
            listed_ids = set(validation.parse_argument("tgt", validation.parse_names, target))
            try:
                listed_ids &= {*self._catalog.candidate_ids}
            except InputError as error:  # the inventory is broken, which each id's own pillar reports
                log_failure(error)
                return []
            return self._catalog.filter_devices(sorted(listed_ids))
        if target_type not in _TARGET_TYPES:
            return []
        return self._catalog.filter_devices(self._match_candidates(str(target), target_type)[Match.YES])

    def _match_candidates(self, target: str, target_type: str) -> dict[Match, list[str]]:
        """Return the candidates by whether they match."""
        self._unsupported_letters.clear()
        candidate_ids = self._catalog.candidate_ids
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
        if delimiter not in target:
            raise InputError(f"tgt: a {target_type} target is KEY:VALUE, such as nodegrid:model:NSR.")
        return partial(self._match_data, target, target_type, delimiter)

    def _make_word_matcher(self, word: str) -> Matcher:
        fields = salt.utils.minions.parse_target(word)
        letter = fields["engine"]
        if not letter:
            return self._make_matcher(word, "glob" if glob.has_magic(word) else "list")
        if letter not in _TYPES_BY_LETTER:
            self._unsupported_letters.append(letter)
            return lambda minion_id: Match.UNKNOWN
        return self._make_matcher(fields["pattern"], _TYPES_BY_LETTER[letter], fields["delimiter"] or ":")

    def _make_group_matcher(self, name: str) -> Matcher:
        """Return the matcher of a group of the inventories, or of one of the master's ``nodegroups``."""
        ids_by_group = external_pillar.list_groups(self._catalog.opts)
        nodegroups = self._catalog.opts.get("nodegroups") or {}
        if name in ids_by_group and name in nodegroups:
            raise InputError(f"tgt: both the inventory and the master's nodegroups have {name}. Rename one.")
        if name in ids_by_group:
            return _match_ids(ids_by_group[name])
        if name not in nodegroups:
            raise InputError(
                f"tgt: there is no group {name}.{did_you_mean(name, [*ids_by_group, *nodegroups])}"
            )
        return self._make_nodegroup_matcher(name, nodegroups[name])

    def _make_nodegroup_matcher(self, name: str, definition: Any) -> Matcher:
        """Return a nodegroup's matcher. Salt's own expansion would drop each nested group that it lacks."""
        if name in self._enclosing_nodegroups:
            raise InputError(f"tgt: the master's nodegroup {name} contains itself.")
        words = list(map(str, definition)) if isinstance(definition, list) else str(definition).split()
        if not any(word.startswith("N@") for word in words):  # it may be a plain list of ids
            words = list(map(str, salt.utils.minions.nodegroup_comp(name, {name: definition})))
        self._enclosing_nodegroups.add(name)
        try:
            return compound_target.parse(words, self._make_word_matcher)
        finally:
            self._enclosing_nodegroups.remove(name)

    def _match_data(self, target: str, target_type: str, delimiter: str, minion_id: str) -> Match:
        """Match an id's grains or pillar, either of which may be incomplete."""
        is_grain = target_type.startswith("grain")
        data = self._catalog.get_grains(minion_id) if is_grain else self._catalog.get_pillar(minion_id)
        if salt.utils.data.subdict_match(data, target, delimiter, regex_match="pcre" in target_type):
            return Match.YES
        is_complete = (
            self._catalog.cached_facts(minion_id)
            if is_grain
            else not self._catalog.may_be_broken_device(minion_id)
        )
        return Match.NO if is_complete else Match.UNKNOWN

    def _require_candidates(self, minion_ids: list[str]) -> list[str]:
        """Return the ids. Raise InputError if one is neither a candidate nor an accepted minion."""
        other_ids = sorted(set(minion_ids).difference(self._catalog.candidate_ids))
        accepted_ids = self._catalog.filter_accepted(other_ids)
        for minion_id in other_ids:
            if minion_id not in accepted_ids:
                hint = did_you_mean(minion_id, self._catalog.candidate_ids)
                raise InputError(f"tgt: no top file, inventory or key has the id {minion_id}.{hint}")
        return minion_ids

    def _require_devices(self, minion_ids: list[str]) -> list[str]:
        """Return the ids without repeats. Raise InputError if any is not a Nodegrid."""
        device_ids = self._catalog.filter_devices(dict.fromkeys(minion_ids))
        wrong_ids = sorted(set(minion_ids) - set(device_ids))
        if wrong_ids:
            first_id = wrong_ids[0]
            hint = (
                did_you_mean(first_id, self._catalog.candidate_ids)
                if first_id not in self._catalog.candidate_ids
                else ""
            )
            if "," in first_id:
                hint += " For several, add tgt_type=list."
            raise InputError(
                f"The pillar of {format_names(wrong_ids)} has no proxy:proxytype nodegrid.{hint}"
            )
        return device_ids


def _match_ids(minion_ids: Iterable[str]) -> Matcher:
    members = set(minion_ids)
    return lambda minion_id: Match.YES if minion_id in members else Match.NO
