"""Comparing, reading YAML, and editing files."""

import copy
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import kube
from saltext_estate.core.errors import TransientError
from saltext_estate.core.plan import diff, edits
from saltext_estate.core.plan.edits import Edits

KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.booleans() | st.integers(0, 1) | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=4,
)
MAPPINGS = st.dictionaries(KEYS, VALUES)


@given(MAPPINGS, MAPPINGS)
def test_mappings_differ_exactly_when_their_json_does(old, new):
    same = json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert (diff.compare(old, new) == {}) == same


@pytest.mark.parametrize(
    ("old", "new", "mask", "found"),
    [
        ({"a": {"b": [1, 2]}}, {"a": {"b": [1, 3]}}, False, {"a.b[1]": (2, 3)}),
        ({"a": 1}, {"a": True}, False, {"a": (1, True)}),
        ({"a": 1}, {"a": 1.0}, False, {}),
        ({"a": "x", "n": 1}, {"b": "y", "n": 2}, True, {"a": (MASK, None), "n": (1, 2), "b": (None, MASK)}),
    ],
)
def test_differences_are_by_path(old, new, mask, found):
    assert {path: (one["old"], one["new"]) for path, one in diff.compare(old, new, mask).items()} == found


def test_a_merge_replaces_lists_and_null_removes():
    base = {"a": {"b": 1, "c": [1, 2], "d": 1}, "e": 1}
    over, before = {"a": {"c": [3], "d": None}, "e": {"f": 1, "g": None}}, copy.deepcopy(base)
    assert diff.deep_merge(base, over) == {"a": {"b": 1, "c": [3]}, "e": {"f": 1}}
    assert base == before


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: 2019-09-01", {"a": "2019-09-01"}),
        ("a: =", {"a": "="}),
        ("a: 12:30", {"a": "12:30"}),
        ("a: [0644, 0o644, '0o644', 1.5, true, null]", {"a": [420, 420, "0o644", 1.5, True, None]}),
        ("{53: a, on: b}", {"53": "a", "on": "b"}),
        ("a: &x {b: 1, c: 1}\nd: {<<: *x, c: 2}", {"a": {"b": 1, "c": 1}, "d": {"b": 1, "c": 2}}),
        ("---\n# nothing\n---\n", {}),
    ],
)
def test_yaml_is_read_as_kubernetes_reads_it(text, value):
    assert safe_yaml.parse_mapping(text, "f") == value


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("a: 1\nb: s3cret: x", "f, line 2: this is not valid YAML"),
        ("a: !s3cret", "f, line 1: this is not valid YAML"),
        ("a: *s3cret", "f, line 1: this is not valid YAML"),
        ("a: {{ s3cret }}", "f, line 1: this is not valid YAML: a key must be text"),
        ("a: !!binary czNjcmV0", "f, line 1: this is not valid YAML"),
        ("a: \x00s3cret", "f: this is not valid YAML"),
        ("- s3cret", "f: need one mapping"),
        ("a: 1\n---\nb: 2", "f: need one mapping"),
    ],
)
def test_a_yaml_error_names_the_line_and_quotes_nothing(text, error):
    with pytest.raises(InputError, match=error) as caught:
        safe_yaml.parse_mapping(text, "f")
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        (None, "a\n", (None, "a")),
        ("", "a\n", ("", "a")),
        ("a\nb\n", "a\nc\n", ("b", "c")),
        ("a\n", None, ("a", None)),
    ],
)
def test_a_file_edit_reports_the_lines_that_differ(tmp_path, dry_run, old, new, shown):
    path, notes = tmp_path / "file", Edits(dry_run)
    Edits(False).file(path, old)
    assert notes.file(path, new)
    assert notes.changes == {str(path): {"old": shown[0], "new": shown[1]}}
    assert (path.read_text() if path.exists() else None) == (old if dry_run else new)
    assert Edits(True).file(path, new) is dry_run


def test_a_file_keeps_its_mode_its_link_and_bytes_that_are_not_utf8(tmp_path):
    target, link, notes = tmp_path / "target", tmp_path / "link", Edits(False)
    target.write_bytes(b"caf\xe9\n")
    target.chmod(0o640)
    link.symlink_to(target)
    notes.file(link, edits.text_of(link) + "s3cret\n", show=False)
    assert (link.is_symlink(), target.read_bytes()) == (True, b"caf\xe9\ns3cret\n")
    assert (target.stat().st_mode & 0o777, notes.changes) == (0o640, {str(link): {"old": MASK, "new": MASK}})
    assert notes.file(link, target.read_bytes(), 0o600)
    assert [text[:4] for text in notes.changes[str(link)].values()] == ["0640", "0600"]
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("error", "message"), [(EstateError("No."), "No."), (OSError(13, "Denied", "/x"), "/x: Denied.")]
)
def test_a_failed_step_carries_only_what_it_had_changed(error, message):
    def fail():
        raise error

    def step(notes):
        notes.do("first", 1, 2)
        notes.do("second", 1, 2, fail)

    with pytest.raises(EstateError) as caught:
        edits.converge(step, False)
    assert (str(caught.value), list(caught.value.changes)) == (message, ["first"])


@pytest.mark.parametrize("text", [None, "", "token: s3cret: x", "users: [s3cret]"])
def test_an_unusable_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    Edits(False).file(path := tmp_path / "admin.conf", text)
    with (
        pytest.raises(InputError, match=r"admin\.conf is not a usable kubeconfig") as caught,
        kube.connect(path),
    ):
        pass
    assert "s3cret" not in str(caught.value)


def test_an_api_server_that_is_away_is_worth_another_try(tmp_path, closed_port):
    config = {
        "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{closed_port}"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    }
    (path := tmp_path / "admin.conf").write_text(json.dumps(config))
    with kube.connect(path, direct=True) as api, pytest.raises(TransientError, match="Connection refused"):
        api.get("/version")


@pytest.fixture
def closed_port():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield own.getsockname()[1]
