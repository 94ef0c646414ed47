import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.infralib.clouds import Parameter
from saltext_estate.infralib.config.schema import Provider
from saltext_estate.infralib.render import providers
from saltext_estate.infralib.templating import hcl, interpolation, tag_values
from saltext_estate.infralib.templating.tag_values import Value

T = "{{ .ssm-custom.x }}"
LIST, SIBLING = tag_values.of_output(["a", 'b"'], None), tag_values.of_sibling("m", "k", None)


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
    assert tag_values.of_output(stored, index).text == text


@pytest.mark.parametrize(
    ("stored", "index"), [("x", "0"), (["a"], "1"), ([1, 2, 3], "2-0"), ([1], "a"), ({}, "a")]
)
def test_a_bad_index_is_an_error(stored, index):
    with pytest.raises(ValueError, match=r"index|range|key"):
        tag_values.of_output(stored, index)


def test_only_a_list_parameter_takes_an_index():
    assert tag_values.of_parameter(Parameter('"a","b"', True, False), "1").text == "b"
    with pytest.raises(ValueError, match="StringList"):
        tag_values.of_parameter(Parameter("a,b", False, False), "1")


@pytest.mark.parametrize(
    ("written", "value", "code"),
    [
        (T, Value("5", "data"), '"5"'),
        (T, Value("module.x\ny", "data"), '"module.x\\ny"'),
        (T, SIBLING, "module.m.k"),
        (f"{T}-*", SIBLING, '"${module.m.k}-*"'),
        (T, tag_values.of_sibling("m", "k", "1"), "module.m.k[1]"),
        (T, tag_values.of_sibling("m", "k", "0-1"), "slice(module.m.k, 0, 2)"),
        (T, tag_values.of_sibling("m", "k", "a-b"), 'module.m.k["a-b"]'),
        ("module.a.b", None, "module.a.b"),
        ("${var.x} {{`{{ .y }}`}}", Value("{{ .y }}"), '"\\u0024{var.x} {{ .y }}"'),
        (f"[{T}]\n", LIST, '["a", "b\\""]'),
        (f"[{T}]\n", Value('"a","b"', "data"), '["a", "b"]'),
        (f"[{T}]\n", Value("", "items"), "[]"),
        (f"[{T}]\n", Value("1.3", "data"), "[1.3]"),
        (f"[{T}]\n", Value("1.30", "data"), '["1.30"]'),
        (f"[{T}]\n", Value("12e4567", "data"), '["12e4567"]'),
        (f"[{T}]\n", Value('file("/etc/passwd")', "data"), '["file(\\"/etc/passwd\\")"]'),
        (f'["{T}", "x"]\n', SIBLING, '[module.m.k, "x"]'),
        (f'["{T}", "{T}"]\n', SIBLING, "[module.m.k, module.m.k]"),
        (f'["a-{T}"]\n', Value('"]', "data"), '["a-\\"]"]'),
        (f'["${{upper("{T}")}}"] # {T}\n', Value('"', "data"), f'["${{upper("\\"")}}"] # {T}'),
        (f"module.{T}.id\n", Value("main"), "module.main.id"),
        (f"<<-E\n  {T}\nE\n", Value("a\nE\n${b}", "data"), '<<-E\n  a\n  ${"E"}\n  ${"\\u0024"}{b}\nE'),
    ],
)
def test_a_value_is_escaped_for_its_place(written, value, code):
    assert interpolation.as_input(written, lambda tag: value) == code


def test_a_list_is_spliced_into_a_native_one_and_a_pem_into_a_line_of_a_heredoc():
    assert interpolation.as_literal({"k": [T, 1]}, lambda tag: LIST) == '{ "k" = ["a", "b\\"", 1] }'
    assert (
        interpolation.into_hcl(f"<<-E\n  k: {T}\n", lambda tag: Value("a\nb", "data"))
        == '<<-E\n  k: ${"a\\nb"}\n'
    )


@pytest.mark.parametrize("written", ["[1,\n", "1\nsource = 2\n", "1\n}\nresource a b {\n"])
def test_a_block_scalar_must_be_one_expression(written):
    with pytest.raises(ValueError, match="HCL"):
        interpolation.as_input(written, None)


@given(st.text(st.characters(codec="utf-8"), max_size=20))
def test_any_value_survives_in_a_yaml_file(value):
    text = f"# {T}\na: '{T}'\nb: |\n  x {T}\nc: [\"{T}\"]\nd: 1 # kept\n"
    done = interpolation.into_yaml(text, lambda tag: Value(value, "data"))
    assert yaml.safe_load(done) == {"a": value, "b": f"x {value}\n", "c": [value], "d": 1}
    assert done.endswith("# kept\n")


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (Value("3", "data"), 3),
        (Value("a: b", "data"), "a: b"),
        (Value("1.5", "data"), 1.5),
        (Value("true", "data"), True),
        *((Value(text, "data"), text) for text in ("1.30", "007", "no", "null", "2026-01-05", "0x1F")),
        (LIST, ["a", 'b"']),
        (tag_values.of_output({"k": -1}, None), {"k": -1}),
        (tag_values.of_parameter(Parameter('"a","b"', True, False), None), ["a", "b"]),
    ],
)
def test_a_bare_tag_in_a_yaml_file_keeps_its_type(value, read):
    assert yaml.safe_load(interpolation.into_yaml(f"a: {T}\n", lambda tag: value)) == {"a": read}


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
        "default_tags": {"tags": {"a:b c": T}},
        "endpoints": {"s3": "u"},
    }
    used = set()
    done = providers.configured(
        text, Provider(aws=aws, inputs={"size": 3, "other": 1}), lambda tag: Value("v"), used
    )
    first, second, variable = hcl.parse(done).blocks

    def code(block, *path):
        found = (next(block.find(path[0])) if path[1:] else block).attribute(path[-1])
        return done[found.start : found.end]

    assert (code(first, "ignore_tags", "keys"), code(first, "ignore_tags", "key_prefixes")) == (
        'concat(["old"], ["k"])',
        '["p"]',
    )
    assert code(first, "default_tags", "tags") == code(second, "default_tags", "tags") == '{ "a:b c" = "v" }'
    assert (code(first, "endpoints", "s3"), list(second.find("endpoints"))) == ('"u"', [])
    assert (code(variable, "default"), used) == ("3", {"size"})
