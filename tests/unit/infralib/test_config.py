"""Loading and checking a config: YAML's pitfalls, inputs files, and the place that each error names."""

import pytest
import yaml

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import FileSources
from saltext_estate.core.errors import InputError
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from saltext_estate.infralib.config import definitions, templates, versions
from saltext_estate.infralib.templating import goyaml

VALID_CONFIG = """\
prefix: dev
sources:
  - url: https://git.example.org/modules
steps:
  - name: net
    type: terraform
    modules:
      - name: main
        source: aws/vpc
"""


@pytest.fixture
def load(tmp_path):
    def read(text=VALID_CONFIG, files=(), prefix=None):
        for path, content in {"config.yaml": text, **dict(files)}.items():
            (tmp_path / "root" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / path).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        diagnostics = Diagnostics()
        definition = definitions.load_from_file(
            FileSources({}, "base"), f"{tmp_path}/root/config.yaml", prefix, diagnostics, None
        )
        return (
            definition and definition.config,
            "\n".join(diagnostics.errors),
            "\n".join(diagnostics.warnings),
        )

    return read


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_reads_as_the_agent_reads_it(load, encode):
    extra = """\
        version: 1.10
        default_module: yes
        inputs: &shared
          words: [yes, no, on, off, y, 12:30, 2026-01-05, "5"]
          typed: [true, 1.1, -0.25, 0, 600, 0.00001, "1.10", ~]
          raw: |
            []
      - name: other-{{ .config.prefix }}
        source: aws/dns
        inputs: {<<: *shared, raw: own}
"""
    config, errors, warnings = load(encode(VALID_CONFIG + extra))
    main, second = config.steps[0].modules
    assert (errors, warnings, main.version, main.default_module, second.name) == (
        "",
        "",
        "1.10",
        True,
        "other-dev",
    )
    assert main.inputs == {
        "words": ["yes", "no", "on", "off", "y", "12:30", "2026-01-05", "5"],
        "typed": [True, 1.1, -0.25, 0, 600, 0.00001, "1.10", None],
        "raw": "[]\n",
    }
    assert second.inputs == {**main.inputs, "raw": "own"}


ALTERED_NUMBERS = [
    "1.30",
    "012345678901",
    "007",
    "0x1f",
    "1_000",
    "1e3",
    "2.0",
    "+1",
    ".5",
    "0.12345678901234567891",
]


@pytest.mark.parametrize("written", ALTERED_NUMBERS)
def test_an_input_that_would_be_altered_is_refused_with_file_and_line(load, written):
    inline = load(f"{VALID_CONFIG}        inputs:\n          a: {{b: [{written}]}}\n")[1]
    assert "config.yaml, line 11: a.b[0] would be read as a number" in inline
    provider = load(f"{VALID_CONFIG}provider:\n  inputs: {{a: {written}}}\n")[1]
    assert "config.yaml, line 11: a would be read as a number" in provider
    in_file = load(files={"config/net/main.yaml": f"a: 1\nb: {written}\n"})[1]
    assert "config/net/main.yaml, line 2: b would be read as a number" in in_file
    assert load(files={"config/net/main.yaml": f"b: '{written}'\n"})[1] == ""


@pytest.mark.parametrize("written", ["!", "! x", "&x1", "#ff0000"])
def test_a_value_that_yaml_would_drop_is_refused(load, written):
    with pytest.raises(InputError, match=r"config.yaml, line 11: .*Quote it"):
        load(f"{VALID_CONFIG}        inputs:\n          a: {written}\n")
    assert "main.yaml, line 1: " in load(files={"config/net/main.yaml": f"a: {written}\n"})[1]
    assert load(files={"config/net/main.yaml": "a: # switched off\nb: #list\n  - 1 #one\n"})[1] == ""


def test_ids_in_a_list_are_used_as_typed(load):
    config, _, _ = load(VALID_CONFIG + "    vpc: {subnet_ids: [007, 1.10]}\n")
    assert config.steps[0].vpc.subnet_ids == "007,1.10"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_inputs_file_reads_the_same_however_it_is_saved(load, encoding):
    files = {"config/net/main.yaml": "site: Zürich\r\ncode: |\r\n  []\r\n".encode(encoding)}
    config, errors, _ = load(files=files)
    inputs = templates.build_template(config, config.steps[0], files).inputs
    assert (errors, inputs) == ("", {"main": {"site": "Zürich", "code": "[]\n"}})


@pytest.mark.parametrize("name", ["main.yml", "Main.YAML", "main.yaml.txt"])
def test_an_inputs_file_that_would_not_be_read_is_refused(load, name):
    assert "reads its inputs from config/net/main.yaml" in load(files={f"config/net/{name}": "a: 1"})[1]


def test_a_steps_provider_lists_and_maps_replace_the_configs_whole(load):
    extra = """\
    provider:
      inputs: {b: 2}
      aws: {default_tags: {tags: {}}, ignore_tags: {keys: [own]}}
      kubernetes: {ignore_labels: []}
provider:
  inputs: {a: 1}
  aws: {default_tags: {tags: {team: x}}, ignore_tags: {keys: [top], key_prefixes: [kept]}}
  kubernetes: {ignore_labels: [top]}
"""
    config, _, _ = load(VALID_CONFIG + extra)
    provider = templates.build_template(config, config.steps[0], {}).provider
    assert provider.model_dump(exclude_defaults=True) == {
        "inputs": {"b": 2},
        "aws": {"ignore_tags": {"keys": ["own"]}},
    }


def test_a_dump_reads_back_the_same_in_both_kinds_of_reader():
    data = goyaml.parse("{a: 1.10, b: ['yes', 'y', '1e3', '0o7', '0X1F', '', '~', 'x\n\n  y '], c: 1e3}", "f")
    reparsed = goyaml.parse(goyaml.dump(data), "f")
    assert (reparsed, reparsed["a"].text, yaml.safe_load(goyaml.dump(data))["b"]) == (data, "1.10", data["b"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(200)),
            "aliases expand",
        ),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(200)),
            "aliases expand",
        ),
        ("a: &a [*a]", "inside its own anchor"),
        ("a: 1\na: 2", "line 2: .* the key a appears twice"),
        ("a:\n  b: {{ .config.prefix }}", "line 2: .*quote it"),
        ("a: " + "[" * 5000, "f"),
        ("- a", "need one mapping"),
    ],
    ids=["bomb", "merge bomb", "loop", "twice", "bare tag", "deep", "list"],
)
def test_yaml_that_cannot_be_used_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        goyaml.parse(text, "f")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "vpc\n",
            'vpc\n        inputs: {a: {b: "{{ foo }}"}}\n',
            "step net, module main, input a:b: {{ foo }}: foo is not a type",
        ),
        ("vpc\n", 'vpc\n        inputs: {a: "{{ .output.net.main }}"}\n', "need .output.STEP.MODULE.KEY"),
        ("vpc\n", 'vpc\n        inputs: {a: "{{ .ssm.net.mian.id }}"}\n', "Did you mean net.main?"),
        ("vpc\n", 'vpc\n        inputs: {a: "{{ .toutput.eks.id }}"}\n', "no module has the type eks"),
        ("vpc\n", 'vpc\n        inputs: {"a = 1\\nb": 1}\n', "a variable cannot have this name"),
        (
            "vpc\n",
            "vpc\n      - {name: main, source: aws/x}\n",
            "steps:0:modules: the name main appears twice",
        ),
        ("vpc\n", "vpc\n        version: latest\n", "neither stable nor a release"),
        ("aws/vpc", "git::https://git.example.org/x.git", "external module needs a version"),
        ("aws/vpc", "../../etc", "source needs to be like"),
        ("terraform", "ansible", "steps:0:type: need 'terraform' or 'argocd-apps'"),
        ("terraform", "terraform\n    approve: sometimes", "steps:0:approve"),
        ("terraform", "terraform\n    aprove: reject", "Did you mean approve?"),
        ("terraform", "terraform\n    approve: never\n    manual_approve_run: never", "but not both"),
        ("name: net", "name: agent-run", "the agent's own job"),
        ("name: net", "name: ../net", "steps:0:name"),
        ("https://git.example.org/modules", "oci://example.org/modules:1.0", "without a tag"),
        ("org/modules", "org/modules\n    use_oci_digests: true", "needs an oci:// url"),
        ("org/modules", "org/modules\n    verify_signature: true", "verify_signature is not supported"),
        ("prefix: dev", "prefix: dev\nschedule: {update_cron: weekly}", "update_cron: need a cron"),
        ("prefix: dev", "prefix: dev\nnotifications: [{name: a}]", "give either slack or teams"),
        ("org/modules", "org/modules\n    include: [a]\n    exclude: [b]", "but not both"),
        ("org/modules", "org/modules\n    username: me", "give both username and password"),
        ("prefix: dev", "", "prefix: need text"),
    ],
)
def test_an_error_names_its_place(load, old, new, message):
    assert message in load(VALID_CONFIG.replace(old, new))[1]


def test_unsupported_keys_load_with_a_warning(load):
    extra = """\
enable_opentofu: true
schedule: {update_cron: "0 4 * * ? *"}
provider: {aws: {endpoints: {s3: "https://s3.example.org"}, default_tags: {tags: {a: True, b: 1.10}}}}
destinations: [{name: a, git: {url: "git@git.example.org:x", key: k, insecure_host_key: true}}]
notifications:
  - {name: a, message_types: [failure], slack: {token: t, channel_id: c}}
  - {name: b, api: {url: x}}
colour: blue
"""
    config, errors, warnings = load(VALID_CONFIG + extra, prefix="AVeryLongPrefix")
    assert (errors, config.prefix, config.provider.aws.default_tags.tags) == (
        "",
        "averylongp",
        {"a": "True", "b": "1.10"},
    )
    keys = ("schedule", "destinations", "notifications:0", "notifications:1:api", "colour", "prefix")
    assert [key for key in keys if key in warnings] == ["notifications:1:api", "colour", "prefix"]


def test_included_files_stay_in_their_folder(load, tmp_path):
    assert "reserved" in load(files={"config/net/include/main.tf": ""})[1]
    (tmp_path / "outside").write_text("")
    link = tmp_path / "root/config/net/include/link"
    link.symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="leads out of"):
        load()
    link.unlink()
    link.symlink_to(tmp_path)
    with pytest.raises(InputError, match="is a link"):
        load()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"role_arm": "x"}, "pillar infralib:role_arm: unknown key. Did you mean role_arn?"),
        ({"project_id": "mine"}, "project_id needs location and zone"),
        ({"config": "/etc/config.yaml"}, "config names a file"),
        ({"pipeline_type": "other"}, "pillar infralib:pipeline_type"),
        (
            {"sources": [{"url": "https://a.example.org/b", "version": 1.1}]},
            "sources:0:version: got the number",
        ),
        (
            {"provider": {"inputs": {"a": 2.0}}},
            "pillar infralib:provider:inputs: a would be read as a number",
        ),
        ({"provider": {"aws": {"default_tags": {"tags": {"a": True}}}}}, "tags:a: got a boolean"),
        ({"accounts": {"b": {"region": 5}}}, "pillar infralib:accounts:b:region"),
    ],
)
def test_pillar_errors_name_their_key(extra, message):
    assert message in "\n".join(
        validate_pillar({"infralib": yaml.safe_load(VALID_CONFIG) | extra}, None)["errors"]
    )


def test_versions_sort_as_the_agent_sorts_them():
    names = ["0.1.0", "v1.2.0-rc.2", "v1.2.0-rc.10", "v1.2.0", "v1.9.0", "1.10", "v1.10.1"]
    assert [str(version) for version in sorted(map(versions.parse, reversed(names)))] == names
    assert (versions.parse("1.10"), versions.parse("main")) == (versions.parse("v1.10.0"), None)
