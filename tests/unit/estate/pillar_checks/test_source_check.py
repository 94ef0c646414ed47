"""A pillar value is used as it was typed, or refused with its file and line."""

import subprocess
import textwrap

import pytest
import salt.config
import salt.loader
import salt.pillar

from estate_lab.site import SOURCE_CHECK, write_yaml
from saltext_estate.core.config import validation
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_internals.pillar_compiler import PillarCompiler
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from tests.support import ROOT

PROXY = "proxy: {proxytype: nodegrid, host: h, username: admin, password: s3cret}\n"
RULE = "nodegrid:settings:ipv4_firewall/chains/INPUT/0"
PORT = "nodegrid:ports:ttyS7"
LABELS = "rancher:clusters:web:nodes:node-1:labels"
VALUES = "k8s_bringup:helm:releases:web:values"


def nested(path, last):
    """Return YAML with one key a line, so that ``last`` is on the line after those of the path."""
    keys = path.split(":")
    return (
        "".join(f"{'  ' * depth}{key}:\n" for depth, key in enumerate(keys)) + "  " * len(keys) + last + "\n"
    )


class Master:
    def __init__(self, folder):
        self.folder = folder
        self.options = {"ext_pillar": [SOURCE_CHECK]}
        self.write("top.sls", "base: {host: [own]}")

    def write(self, name, text):
        path = self.folder / "pillar" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)

    @property
    def opts(self):
        roots = {"root_dir": str(self.folder), "pillar_roots": {"base": [str(self.folder / "pillar")]}}
        write_yaml(self.folder / "master", {"id": "master"} | roots | self.options)
        return {**salt.config.master_config(str(self.folder / "master")), "file_client": "local"}

    def render_for_runner(self, text):
        self.write("own.sls", text)
        return PillarCompiler(self.opts).render("host", {"id": "host"})

    def render_for_minion(self, text):
        """Compile pillar as the daemon does, with nothing of the pack but its external pillar."""
        self.write("own.sls", text)
        return validation.to_plain_data(
            salt.pillar.Pillar(self.opts, {"id": "host"}, "host", None).compile_pillar()
        )

    def render_one_id(self, text):
        self.write("own.sls", text)
        return pillar_loader.render_pillar(self.opts, {"id": "host"}, "host")


@pytest.fixture
def master(tmp_path):
    return Master(tmp_path)


@pytest.fixture(params=["render_for_runner", "render_for_minion", "render_one_id"])
def render(master, request):
    return getattr(master, request.param)


def only_error(pillar):
    (error,) = pillar_loader.source_errors(pillar)
    return error


@pytest.mark.parametrize(
    ("path", "line", "advice"),
    [
        (RULE, "destination_port: 22:23", 'reads 22:23 as the number 1343. Quote it: "22:23".'),
        (RULE, "description: 1_000", '"1_000"'),
        (RULE, "description: 0x1F", '"0x1F"'),
        (RULE, "description: off", '"off"'),
        (PORT, "name: 007", '"007"'),
        (PORT, "name: yes", '"yes"'),
        (PORT, "name: 1.10", '"1.10"'),
        (PORT, "description: off", '"off"'),
        (PORT, "groups: 007", '"007"'),
        (PORT, "groups: [noc, 007]", '"007"'),
        (PORT, "groups: {007: {session: read-only}}", "the key 007"),
        (LABELS, "rack: 007", '"007"'),
        (LABELS, "ssd: yes", '"yes"'),
        (LABELS, "ssd: True", '"True"'),
        ("proxmox_vm:defaults", "tags: [db, 007]", '"007"'),
        ("proxmox_vm:vms:a", "tags: 007", '"007"'),
        (VALUES, "tag: 1.10", '"1.10", or write 1.1'),
        (VALUES, "country: NO", '"NO", or write false'),
        (VALUES, "on: push", "the key on"),
        (VALUES, "007: bond", "the key 007"),
        ("deployd", "env_id: 007", '"007"'),
        ("deployd:rollout", "waves: [007]", '"007"'),
        ("deployd:tenancy", "port: 7:23", '"7:23"'),
        ("infralib", "steps: [{modules: [{inputs: {version: 1.30}}]}]", '"1.30"'),
        ("infralib:accounts:a", "steps: [{modules: [{inputs: {id: 012345670123}}]}]", "in quotes"),
        ("infralib:provider:aws:default_tags:tags", "backup: yes", '"yes"'),
        ("estate:stages:a", "hosts: [+47]", '"+47"'),
    ],
)
def test_an_altered_value_is_refused_with_its_line(master, path, line, advice):
    error = only_error(master.render_for_runner(nested(path, line)))
    assert error.startswith(f"pillar {path}")
    assert f"{master.folder}/pillar/own.sls, line {path.count(':') + 2}: " in error
    assert advice in error


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("proxmox_vm:defaults:cloud_init", "password: 00712345"),
        ("nodegrid:settings", "snmp/v1_v2_v3: [{community: 00712345}]"),
        ("nodegrid:settings:snmp/v1_v2_v3/712345_default", "oid: 1.10"),
        ("nodegrid:settings:authentication/servers/1", "tacacs_plus_secret: !"),
        ("nodegrid:settings:authentication/servers/1", "tacacs_plus_secret: |"),
        ("nodegrid:settings:authentication/servers/1", "tacacs_plus_secret: &712345"),
        (PORT, "password: 00712345"),
        (PORT, "console: {password: 00712345}"),
        (PORT, "console: {password: ab,x712345}"),
        ("rancher", "secret_key: #712345"),
        ("nodegrid", "licenses: [0712345]"),
        (VALUES, "anything: 0712345"),
        (VALUES, "adminPassword: #712345"),
        (VALUES, "env: [{name: DB_PASSWORD, value: 0x712345}]"),
        ("proxmox_vm:defaults", "cloud_init: {password: ab,0712345}"),
        ("proxmox_vm:defaults", "cloud_init: {password: ab,x712345}"),
        ("nodegrid:settings", "local_accounts/a: {password: ab, x712345, user_group: admin}"),
    ],
)
def test_an_altered_secret_is_refused_and_not_shown(master, path, line):
    pillar = master.render_for_runner(nested(path, line))
    assert f"own.sls, line {path.count(':') + 2}: " in only_error(pillar)
    assert "712345" not in str(validate_pillar(pillar, None))


@pytest.mark.parametrize(
    ("path", "line", "value"),
    [
        (RULE, "destination_port: 22", 22),
        (RULE, "reverse_state_match: yes", True),
        (RULE, 'destination_port: "22:23"', "22:23"),
        (RULE, "description: !!str 007", "007"),
        (RULE, "description: 1.5", "1.5"),
        (PORT, "data_logging: yes", True),
        (PORT, "password: 712345", "712345"),
        (f"{PORT}:console", "password: 712345", "712345"),
        (f"{PORT}:groups:noc", "access_log_audit: yes", True),
        (LABELS, "ssd: true", "true"),
        ("proxmox_vm:defaults:cloud_init", "password: 712345", "712345"),
        ("proxmox_vm:defaults:settings", "kvm: no", False),
        ("proxmox_vm:defaults", "onboot: yes", True),
        ("proxmox_vm:timeouts", "api: 2.50", 2.5),
        ("proxmox_vm:vms:a", "vmid: 0100", 100),
        (VALUES, "enabled: False", False),
        ("k8s_bringup:kubeadm_config:ClusterConfiguration:apiServer:extraArgs", "profiling: false", "false"),
        (VALUES, "share: 0.00001", 0.00001),
        (VALUES, "nothing:   #a comment", None),
        ("deploy", "port: 22:23", 1343),
        ("proxy", "password: 007", 7),
    ],
)
def test_what_is_certain_or_belongs_to_others_passes(master, path, line, value):
    pillar = master.render_for_runner(nested(path, line))
    actual = validation.lookup_path(pillar, f"{path}:{line.partition(':')[0]}")
    assert (pillar_loader.source_errors(pillar), actual, type(actual)) == ([], value, type(value))


def test_every_way_to_render_finds_it_and_fails_nobody_elses_states(render):
    pillar = render("other: {mode: 0600}\n" + PROXY.replace("s3cret", "00712345"))
    assert only_error(pillar).startswith("pillar proxy:password: ")
    assert validate_pillar(pillar, None)["errors"] == [only_error(pillar)]
    assert pillar["other"] == {"mode": 600}
    assert "_errors" not in pillar


def test_every_way_to_render_keeps_a_secret_of_digits(render):
    pillar = render(PROXY.replace("s3cret", "712345"))
    assert (pillar["proxy"]["password"], validate_pillar(pillar, None)["errors"]) == ("712345", [])


def test_a_secret_that_jinja_made_a_number_is_not_guessed(master):
    pillar = master.render_for_runner("{% set word = 1.10 %}\n" + PROXY.replace("s3cret", "{{ word }}"))
    assert only_error(pillar).startswith("pillar proxy:password: ")


def test_the_line_is_that_of_the_file_not_of_jinjas_output(master):
    text = """\
        {# a
           comment #}
        {%- set site = "007" %}
        deployd:
        {%- for key in "abc" %}
          {{ key }}: x
        {%- endfor %}
          site: {{ site }}
          env_id: 008.0
    """
    site, env_id = pillar_loader.source_errors(master.render_for_runner(textwrap.dedent(text)))
    assert ("own.sls, line 3: " in site, "own.sls, line 9: " in env_id) == (True, True)


def test_a_value_that_a_later_file_overrides_is_no_error(master):
    master.write("defaults.sls", "env_id: 007\nsite: 008.10\n")
    pillar = master.render_for_runner("include: [{defaults: {key: deployd}}]\ndeployd: {env_id: 7}")
    assert "defaults.sls, line 2: " in only_error(pillar)


@pytest.mark.parametrize(
    "use",
    [
        "deployd: {{ data.deployd | json }}",
        "deployd: {{ data.deployd | yaml }}",
        "deployd: {{ data.deployd | tojson }}",
        "deployd: {{ data.deployd }}",
        "deployd: {env_id: {{ data.deployd.env_id }} }",
        "deployd: {env_id: 'env-{{ data.deployd.env_id }}'}",
        "other: {{ range(data.hour | round) | list }}\ndeployd: {env_id: {{ data.deployd.env_id }} }",
        "{% if not data.skip and data.hour + 1 == 8 %}deployd: {{ data.deployd | json }}{% endif %}",
    ],
)
def test_an_imported_value_is_followed_through_jinja(master, use):
    master.write("data.yaml", "skip: no\nhour: 07\ndeployd:\n  env_id: 007\n")
    pillar = master.render_for_runner("{% import_yaml 'data.yaml' as data %}\n" + use)
    assert only_error(pillar).startswith(f"pillar deployd:env_id: {master.folder}/pillar/data.yaml, line 4: ")
    assert "estate_imported" not in str(pillar)


def test_a_value_is_found_in_a_template_that_cannot_take_placeholders(master):
    master.write("data.yaml", "size: 1.50\nid: 007")
    text = (
        "{% import_yaml 'data.yaml' as data %}\nother: {{ data.size | abs }}\ndeployd: {site: {{ data.id }} }"
    )
    assert "data.yaml, line 2: " in only_error(master.render_for_runner(text))


def test_the_defaults_of_an_included_file_are_followed(master):
    master.write("part.sls", "deployd: {env_id: {{ name }} }")
    error = only_error(master.render_for_runner("include:\n  - part: {defaults: {name: 22:23}}"))
    assert "own.sls, line 2: YAML reads 22:23 as the number 1343" in error


def test_following_imports_changes_no_branch_and_no_call(master):
    master.write("data.yaml", "flag: yes\nssd: true")
    text = f"""\
        {{% import_yaml 'data.yaml' as data %}}
        {{% do salt['file.write']('{master.folder}/witness', 'is ' ~ data.flag) %}}
        {{% if data.flag is true %}}
        deployd: {{env_id: 007, site: {{{{ data.ssd | json }}}} }}
        {{% endif %}}
    """
    pillar = master.render_for_minion(textwrap.dedent(text))
    assert only_error(pillar).startswith("pillar deployd:env_id: ")
    assert ((master.folder / "witness").read_text(), pillar["deployd"]["site"]) == ("is True\n", "true")


def test_a_correction_does_not_reach_other_keys_through_an_anchor(render):
    pillar = render(
        "other: &labels {ssd: true}\n" + nested(LABELS.removesuffix(":labels"), "labels: *labels")
    )
    assert (pillar["other"], validation.lookup_path(pillar, LABELS)) == ({"ssd": True}, {"ssd": "true"})


def test_an_item_is_found_behind_those_of_another_source(master):
    external = {"cmd_json": """echo '{"proxmox_vm": {"defaults": {"tags": ["db"]}}}'"""}
    master.options = {
        "ext_pillar": [external, SOURCE_CHECK],
        "ext_pillar_first": True,
        "pillar_merge_lists": True,
    }
    error = only_error(master.render_for_minion("proxmox_vm: {defaults: {tags: [007]}}"))
    assert error.startswith("pillar proxmox_vm:defaults:tags:1: ")


def test_imported_values_that_go_elsewhere_are_no_error(render, master):
    master.write("data.yaml", "mode: 0600\nssd: yes\nsize: 1.50\n")
    text = """\
        {% import_yaml 'data.yaml' as data %}
        other: {{ data | json }}
        deployd: {env_id: 600, create_user: {{ data.ssd }}, interval: {{ data.size | round }} }
    """
    assert render(textwrap.dedent(text)) == {
        "other": {"mode": 600, "ssd": True, "size": 1.5},
        "deployd": {"env_id": 600, "create_user": True, "interval": 2.0},
    }


@pytest.mark.parametrize("arrangement", ["last", "before git", "ext_pillar_first"])
def test_git_pillar_is_checked(master, need, arrangement):
    need("git")
    repository = master.folder / "repository"
    write_yaml(repository / "top.sls", {"base": {"host": ["hosts.own"]}})
    (repository / "hosts").mkdir()
    (repository / "hosts/own.sls").write_text("deployd:\n  env_id: 007\n")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init", "-b", "master"], ["add", "."], [*identity, "commit", "-m", "Add"]):
        subprocess.run(["git", *command], cwd=repository, check=True, capture_output=True)
    entries = [{"git": [f"master {repository.as_uri()}"]}, SOURCE_CHECK]
    master.options = {
        "ext_pillar": entries[::-1] if arrangement == "before git" else entries,
        "ext_pillar_first": arrangement == "ext_pillar_first",
    }
    salt.loader.runner(master.opts)["git_pillar.update"]()
    for pillar in (master.render_for_minion("a: b"), master.render_for_runner("a: b")):
        assert only_error(pillar).startswith("pillar deployd:env_id: hosts/own.sls, line 2: ")


def test_a_runner_checks_without_the_masters_setting(master):
    master.options = {}
    assert "007" in only_error(master.render_for_runner("deployd: {env_id: 007}"))


def test_a_byte_order_mark_does_not_make_a_runner_run_jinja(master):
    witness = master.folder / "witness"
    text = f"\ufeff#!yaml\nnodegrid: {{settings: {{a: {{b: \"{{{{ salt.file.touch('{witness}') }}}}\"}}}}}}\n"
    for pillar in (master.render_for_runner(text), master.render_one_id(text)):
        assert "own.sls, line 1: a byte order mark" in only_error(pillar)
    assert not witness.exists()


def test_a_byte_order_mark_is_an_error_only_where_it_matters(render, master):
    master.write("part.sls", "\ufeff#!yaml\nsite: '{{ 1 }}'\n")
    assert "part.sls, line 1: a byte order mark" in only_error(render("include: [{part: {key: deployd}}]"))
    assert "byte order mark" in only_error(render("\ufeff#!yaml\ndeployd: {site: '{{ 1 }}'}\n"))
    assert render("\ufeff#!yaml\r\ndeployd: {site: a}\r\n") == {"deployd": {"site": "a"}}


@pytest.mark.parametrize(
    ("text", "intended"),
    [
        ("nodegird: {settings: {}}", "nodegrid"),
        ("Nodegrid: {prune: []}", "nodegrid"),
        ("proxmox-vm: {url: a, vms: {}}", "proxmox_vm"),
        ("deplyod: {env_id: a, version: b}", "deployd"),
        ("porxy: {proxytype: nodegrid}", "proxy"),
        ("deploy: {version: b, rollout: c}", None),
        ("proxmox: {url: a, token_id: b, token_secret: c, vms: {}}", "proxmox_vm"),
        ("proxmox: {url: a, token_id: b, token_secret: c, user: d}", None),
        ("ranger: {url: a}", None),
        ("rancher_ui: {url: a}", None),
        ("ranchers: {alice: {}, bob: {}}", None),
        ("state: {stages: [a]}", None),
    ],
)
def test_a_mistyped_top_level_key_is_an_error_if_it_holds_the_packs_keys(master, text, intended):
    report = validate_pillar(master.render_for_runner(text), None)
    assert [error.rpartition(" ")[2] for error in report["errors"]] == [f"{intended}?"] * bool(intended)
    assert report["warnings"] == []


def test_the_example_is_a_valid_pillar_file(render):
    report = validate_pillar(render((ROOT / "pillar.example").read_text()), None)
    assert (report["errors"], report["warnings"], len(report["systems"])) == ([], [], 6)
