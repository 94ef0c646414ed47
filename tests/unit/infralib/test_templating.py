"""Converting the values of tags, and escaping them for their place in HCL and YAML."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.infralib.config.schema import Provider
from saltext_estate.infralib.render import providers
from saltext_estate.infralib.templating import hcl, interpolation, tag_values
from saltext_estate.infralib.templating.tag_values import TagValue

TAG = "{{ .ssm-custom.x }}"
LIST = tag_values.from_output(["a", 'b"'], None)
SIBLING = tag_values.from_same_step_output("m", "k", None)


@pytest.mark.parametrize(
    ("stored", "index", "text"),
    [
        ("x", None, "x"),
        (3, None, "3"),
        (True, None, "true"),
        (None, None, ""),
        ([], None, ""),
        (["a", "b", "c"], None, '"a","b","c"'),
        (["a", "b", "c"], "1", "b"),
        (["a", "b", "c"], "0-1", '"a","b"'),
        ({"b": 1, "a": [2]}, None, '{"a":[2],"b":1}'),
        ({"key-2": "v"}, "key-2", "v"),
    ],
)
def test_an_output_becomes_text(stored, index, text):
    assert tag_values.from_output(stored, index).text == text


@pytest.mark.parametrize(
    ("stored", "index"), [("x", "0"), (["a"], "1"), ([1, 2, 3], "2-0"), ([1], "a"), ({}, "a")]
)
def test_a_bad_index_is_an_error(stored, index):
    with pytest.raises(ValueError, match=r"index|range|key"):
        tag_values.from_output(stored, index)


def test_only_a_list_parameter_takes_an_index():
    assert tag_values.from_parameter('"a","b"', "1", is_list=True).text == "b"
    with pytest.raises(ValueError, match="StringList"):
        tag_values.from_parameter("a,b", "1", is_list=False)


@pytest.mark.parametrize(
    ("written", "value", "code"),
    [
        (TAG, TagValue("5", "data"), '"5"'),
        (TAG, TagValue("module.x\ny", "data"), '"module.x\\ny"'),
        (TAG, SIBLING, "module.m.k"),
        (f"{TAG}-*", SIBLING, '"${module.m.k}-*"'),
        (TAG, tag_values.from_same_step_output("m", "k", "1"), "module.m.k[1]"),
        (TAG, tag_values.from_same_step_output("m", "k", "0-1"), "slice(module.m.k, 0, 2)"),
        (TAG, tag_values.from_same_step_output("m", "k", "a-b"), 'module.m.k["a-b"]'),
        ("module.a.b", None, "module.a.b"),
        ("${var.x} {{`{{ .y }}`}}", TagValue("{{ .y }}"), '"\\u0024{var.x} {{ .y }}"'),
        (f"[{TAG}]\n", LIST, '["a", "b\\""]'),
        (f"[{TAG}]\n", TagValue('"a","b"', "data"), '["a", "b"]'),
        (f"[{TAG}]\n", TagValue("", "items"), "[]"),
        (f"[{TAG}]\n", TagValue("1.3", "data"), "[1.3]"),
        (f"[{TAG}]\n", TagValue("1.30", "data"), '["1.30"]'),
        (f"[{TAG}]\n", TagValue("12e4567", "data"), '["12e4567"]'),
        (f"[{TAG}]\n", TagValue('file("/etc/passwd")', "data"), '["file(\\"/etc/passwd\\")"]'),
        (f'["{TAG}", "x"]\n', SIBLING, '[module.m.k, "x"]'),
        (f'["{TAG}", "{TAG}"]\n', SIBLING, "[module.m.k, module.m.k]"),
        (f'["a-{TAG}"]\n', TagValue('"]', "data"), '["a-\\"]"]'),
        (f'["${{upper("{TAG}")}}"] # {TAG}\n', TagValue('"', "data"), f'["${{upper("\\"")}}"] # {TAG}'),
        (f"module.{TAG}.id\n", TagValue("main"), "module.main.id"),
        (f"<<-E\n  {TAG}\nE\n", TagValue("a\nE\n${b}", "data"), '<<-E\n  a\n  ${"E"}\n  ${"\\u0024"}{b}\nE'),
    ],
)
def test_a_value_is_escaped_for_its_place(written, value, code):
    assert interpolation.input_to_hcl(written, lambda tag: value) == code


def test_a_list_is_expanded_into_a_native_one_and_a_pem_into_a_line_of_a_heredoc():
    assert interpolation.data_to_hcl({"k": [TAG, 1]}, lambda tag: LIST) == '{ "k" = ["a", "b\\"", 1] }'
    assert (
        interpolation.interpolate_hcl(f"<<-E\n  k: {TAG}\n", lambda tag: TagValue("a\nb", "data"))
        == '<<-E\n  k: ${"a\\nb"}\n'
    )


@pytest.mark.parametrize("written", ["[1,\n", "1\nsource = 2\n", "1\n}\nresource a b {\n"])
def test_a_block_scalar_must_be_one_expression(written):
    with pytest.raises(ValueError, match="HCL"):
        interpolation.input_to_hcl(written, None)


@given(st.text(st.characters(codec="utf-8"), max_size=20))
def test_any_value_survives_in_a_yaml_file(value):
    text = f"# {TAG}\na: '{TAG}'\nb: |\n  x {TAG}\nc: [\"{TAG}\"]\nd: 1 # kept\n"
    result = interpolation.interpolate_yaml(text, lambda tag: TagValue(value, "data"))
    assert yaml.safe_load(result) == {"a": value, "b": f"x {value}\n", "c": [value], "d": 1}
    assert result.endswith("# kept\n")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (TagValue("3", "data"), 3),
        (TagValue("a: b", "data"), "a: b"),
        (TagValue("1.5", "data"), 1.5),
        (TagValue("true", "data"), True),
        *((TagValue(text, "data"), text) for text in ("1.30", "007", "no", "null", "2026-01-05", "0x1F")),
        (LIST, ["a", 'b"']),
        (tag_values.from_output({"k": -1}, None), {"k": -1}),
        (tag_values.from_parameter('"a","b"', None, is_list=True), ["a", "b"]),
    ],
)
def test_a_bare_tag_in_a_yaml_file_keeps_its_type(value, expected):
    assert yaml.safe_load(interpolation.interpolate_yaml(f"a: {TAG}\n", lambda tag: value)) == {"a": expected}


def test_a_provider_file_gets_the_configs_settings():
    text = """\
provider "aws" {
  ignore_tags { keys = ["old"] }
}
provider "aws" {
  alias = "us-east-1"
  default_tags {
    tags = {}
  }
}
variable "size" {}
"""
    aws = {
        "ignore_tags": {"keys": ["k"], "key_prefixes": ["p"]},
        "default_tags": {"tags": {"a:b c": TAG}},
        "endpoints": {"s3": "u"},
    }
    used_inputs = set()
    result = providers.render_provider_file(
        text, Provider(aws=aws, inputs={"size": 3, "other": 1}), lambda tag: TagValue("v"), used_inputs
    )
    first, second, variable = hcl.parse(result).blocks

    def code(block, *path):
        attribute = (next(block.find_blocks(path[0])) if path[1:] else block).get_attribute(path[-1])
        return result[attribute.start : attribute.end]

    assert (code(first, "ignore_tags", "keys"), code(first, "ignore_tags", "key_prefixes")) == (
        'concat(["old"], ["k"])',
        '["p"]',
    )
    assert code(first, "default_tags", "tags") == code(second, "default_tags", "tags") == '{ "a:b c" = "v" }'
    assert (code(first, "endpoints", "s3"), list(second.find_blocks("endpoints"))) == ('"u"', [])
    assert (code(variable, "default"), used_inputs) == ("3", {"size"})
