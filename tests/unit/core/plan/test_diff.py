"""Comparing and merging nested mappings."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan import diff

KEYS = st.sampled_from("abc")


VALUES = st.recursive(
    st.booleans() | st.integers(0, 1) | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=4,
)


MAPPINGS = st.dictionaries(KEYS, VALUES)


@given(MAPPINGS, MAPPINGS)
def test_mappings_differ_exactly_when_their_json_does(old, new):
    is_equal = json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert (diff.compare(old, new) == {}) == is_equal


@pytest.mark.parametrize(
    ("old", "new", "mask", "expected"),
    [
        ({"a": {"b": [1, 2]}}, {"a": {"b": [1, 3]}}, False, {"a.b[1]": (2, 3)}),
        ({"a": 1}, {"a": True}, False, {"a": (1, True)}),
        ({"a": 1}, {"a": 1.0}, False, {}),
        ({"a": "x", "n": 1}, {"b": "y", "n": 2}, True, {"a": (MASK, None), "n": (1, 2), "b": (None, MASK)}),
    ],
)
def test_differences_are_by_path(old, new, mask, expected):
    changes = diff.compare(old, new, mask)
    assert {path: (change["old"], change["new"]) for path, change in changes.items()} == expected


def test_a_merge_replaces_lists_and_null_removes():
    base = {"a": {"b": 1, "c": [1, 2], "d": 1}, "e": 1}
    overrides = {"a": {"c": [3], "d": None}, "e": {"f": 1, "g": None}}
    before = copy.deepcopy(base)
    assert diff.deep_merge(base, overrides) == {"a": {"b": 1, "c": [3]}, "e": {"f": 1}}
    assert base == before
