"""Inputs as today's real modules write them: blank blocks, and tags that read another module's values."""

import pytest
from salt.exceptions import CommandExecutionError

from tests.functional.infralib.testbed import apps_step, terraform_step

GATEWAY = {
    "values.yaml": "global: {gateway: inner, zone: base, tier: base, helm: '{{ .Release.Name }}'}\nport: 80",
    "values-aws.yaml": "global: {zone: cloud, tier: cloud}\nlimits: {cpu: 1, memory: 1}",
    "agent_input.yaml": "global: {tier: default, name: '{{ .module.name }}-internal', size: default}",
    "agent_input_aws.yaml": "global: {size: cloud, loop: ''}\nlimits: {cpu: 2}",
}


@pytest.fixture
def render_value(bed):
    """A function that returns the value that an Application gets for an input, beside a module ``gw``."""
    files = {f"modules/k8s/gw/{name}": text for name, text in GATEWAY.items()}
    bed.release("v1.0.0", {**files, "modules/k8s/web/Chart.yaml": ""})

    def render(text, **gateway_inputs):
        gateway = {"name": "edge", "source": "gw", "inputs": {"global": gateway_inputs}}
        bed.declare(apps_step({"name": "web", "source": "web", "inputs": {"v": text}}, gateway))
        return bed.application_source("web")["values"]["v"]

    return render


def test_a_value_is_read_from_the_strongest_place_that_has_it(render_value):
    expected = {
        "{{ .tinput.gw.global.gateway }}": "inner",
        "{{ .tinput.gw.global.zone }}": "cloud",
        "{{ .tinput.gw.global.tier }}": "default",
        "{{ .tinput.gw.global.size }}": "cloud",
        "{{ .tinput.gw.global.own }}": "config",
        "{{ .tinput.gw.global.name }}": "edge-internal",
        "{{ .tinput.gw.global.helm }}": "{{ .Release.Name }}",
        "port {{ .tinput.gw.port }}": "port 80",
        "{{ .toptin.gw.global.absent }}{{ .toptin.other.port }}": "",
        "{{ .toptin.other.global.gateway | .toptin.gw.global.gateway | required }}": "inner",
    }
    assert render_value(list(expected), own="config") == list(expected.values())


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("{{ .tinput.gw.global.absent }}", "module edge has no value global.absent"),
        ("{{ .tinput.other.port }}", "no module in this step has the type other"),
        ("{{ .toptin.other.a | .toptin.gw.b | required }}", r"\| required \}\}: a value is required"),
        ("{{ .tinput.gw.global.loop }}", "edge.global.loop refers to itself"),
        ("{{ required }}", "must come last, after at least one value"),
        ("{{ .toptin.gw.a | required | .toptin.gw.b }}", "must come last"),
        ('{{ .toptin.gw.a | "x" | required }}', "a quoted default or required, but not both"),
    ],
)
def test_a_tag_without_a_value_says_why(render_value, tag, message):
    inputs = {"loop": tag} if "loop" in tag else {}
    with pytest.raises(CommandExecutionError, match=message):
        render_value(tag, **inputs)


def test_a_map_is_merged(render_value):
    assert render_value("{{ .tinput.gw.limits }}") == '{"cpu":2,"memory":1}'


def test_a_block_ends_as_yaml_would_end_it(bed, render_value):
    bed.server.client("ssm").put_parameter(Name="lines", Value="a\nb\n", Type="String")
    blocks = ["{{ .toptout.absent.id }}\n", "{{ .output-custom.lines }}\n", "a\n{{ .toptout.absent.id }}\n"]
    assert render_value(blocks) == ["", "a\nb\n", "a\n"]


def test_terraform_gets_a_blank_block_as_empty_and_an_index_as_code(bed):
    inputs = [
        ["x", "y"],
        "{{ .toptout.absent.id }}\n",
        "{{ .output.one.a.value }}[1]",
        {"id": "z"},
        "{{ .output.one.d.value }}.id",
        "{{ .output.one.c.value }}.example.org",
    ]
    bed.declare(terraform_step("one", *({"value": value} for value in inputs)))
    assert bed.run()["status"] == "ok"
    assert list(bed.things("one").values()) == [["x", "y"], "", "y", {"id": "z"}, "z", "y.example.org"]
