"""Reading YAML files from users."""

import pytest

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import InputError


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
