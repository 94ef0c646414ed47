"""The loader that keeps each value's text must give the values that Salt's own gives."""

import pytest
import salt.utils.yaml

from saltext_estate.core.config.yaml_scalars import SourceFile, values_only
from saltext_estate.core.runtime.salt_internals import yaml_loader


def load(text):
    return yaml_loader.load(SourceFile("file.sls", text, text))


@pytest.mark.parametrize(
    "text",
    [
        "a: [0600, 007, 0x10, 1_000, 22:23, 1.10, 1e3, .inf, yes, Off, ~, 2019-09-01, '007']",
        "0600: a\non: b",
        "a: &x {b: 010}\nc: {<<: *x, d: *x}",
        "a: !\nb: #c\nd: |\ne: {f: g,h}",
    ],
)
def test_the_values_are_salts(text):
    assert values_only(load(text)) == salt.utils.yaml.safe_load(text)


@pytest.mark.parametrize(("text", "value"), [("0600", 600), ("22:23", 1343), ("1.10", 1.1), ("yes", True)])
def test_an_altered_value_keeps_its_text_and_line_also_through_an_alias(text, value):
    data = load(f"first: a\nanchor: &x {text}\nalias: *x")
    for scalar in (data["anchor"], data["alias"]):
        assert (scalar.value, scalar.text, scalar.location) == (value, text, "file.sls, line 2")
        assert scalar.is_altered
