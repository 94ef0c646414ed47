"""Running, updating and approving, with Terraform's state as the witness."""

import json

import pytest
import yaml
from salt.exceptions import CommandExecutionError

from estate_lab.infralib import modules
from saltext_estate.infralib.backend import lock
from tests.functional.infralib.testbed import step_statuses, terraform_step, thing_module

INPUT_FROM_STEP_ONE = {"value": "{{ .output.one.a.value }}"}


def test_an_accounts_life(any_bed):
    bed = any_bed
    bed.declare(
        terraform_step("one", {"value": "x"}),
        terraform_step("two", INPUT_FROM_STEP_ONE),
        terraform_step("three", {"value": "{{ output.two.a.id }}"}),
    )
    dry_run = bed.run(test=True)
    assert (dry_run["status"], step_statuses(dry_run)) == (
        "changes",
        {"one": "would change", "two": "would change", "three": "waiting"},
    )
    assert bed.server.writes == []

    assert bed.run()["summary"] == "3 applied"
    assert (bed.things("two"), bed.versions("two")) == ({"a": "x"}, {"a": "v1.0.0"})
    state = bed.stored("state.yaml")
    writes = len(bed.server.writes)
    assert (bed.plan()["status"], len(bed.server.writes)) == ("ok", writes)
    again = bed.run()
    assert (again["summary"], again["backend"], bed.stored("state.yaml")) == ("3 unchanged", {}, state)

    bed.pillar["steps"][0] = terraform_step("one", {"value": "y"})
    waiting = bed.run()
    assert (
        waiting["status"],
        waiting["result"],
        step_statuses(waiting)["two"],
        bed.things("one"),
    ) == (
        "pending",
        False,
        "waiting",
        {"a": "x"},
    )
    assert bed.approve(waiting["steps"]["one"]["approval"])["status"] == "ok"
    assert bed.things("one") == {"a": "y"}

    with pytest.raises(CommandExecutionError, match="confirm=t"):
        bed.destroy()
    with pytest.raises(CommandExecutionError, match="two reads from one"):
        bed.destroy("t", steps="one")
    assert (bed.destroy(test=True)["status"], bed.things("one")) == ("changes", {"a": "y"})
    assert list(step_statuses(bed.destroy("t")).items()) == [
        (name, "destroyed") for name in ("three", "two", "one")
    ]
    assert (bed.things("one"), bed.outputs()["steps"]["one"], yaml.safe_load(bed.stored("state.yaml"))) == (
        {},
        {},
        {"steps": []},
    )


def test_the_bucket_is_laid_out_as_the_agents(bed):
    bed.write("config/one/include/sub/notes.txt", "{{ as it is }}")
    bed.write("config/one/a.yaml", "value: from-file\n")
    del bed.pillar["steps"][0]["modules"][0]["inputs"]
    bed.run()
    assert {key for key in bed.cloud.list_objects("") if not key.startswith("saltext-estate/")} == {
        *(
            "config.yaml",
            "state.yaml",
            "config/one/a.yaml",
            "config/one/include/sub/notes.txt",
            "ca-certificates/git.pem",
        ),
        *(
            f"steps/t-one/{name}"
            for name in ("main.tf", "provider.tf", "backend.conf", "sub/notes.txt", "ca-certificates/git.pem")
        ),
        *("t-one/terraform.tfstate", "t-one/terraform-output.json"),
    }
    assert bed.stored("steps/t-one/main.tf").startswith(
        f'module "a" {{\n  source = "git::{bed.url}.git//modules/demo/thing?ref=v1.0.0"\n'
        '  prefix = "t-one-a"\n  value = "from-file"\n}'
    )
    (entry,) = yaml.safe_load(bed.stored("state.yaml"))["steps"]
    assert entry["modules"] == [
        {"name": "a", "version": "v1.0.0", "applied_version": "v1.0.0", "source": bed.url}
    ]
    assert entry["applied_at"].tzinfo
    assert json.loads(bed.stored("t-one/terraform-output.json"))["a__value"]["value"] == "from-file"

    del bed.pillar["config_root"]
    bed.pillar["sources"] = [{"url": bed.url, "insecure": True}]
    with pytest.raises(CommandExecutionError, match="config_root: needed"):
        bed.run()
    del bed.pillar["steps"], bed.pillar["sources"]
    assert bed.run()["summary"] == "1 unchanged"
    assert len(bed.pull(str(bed.folder / "pulled"))["backend"]) == 4
    (bed.folder / "pulled/config.yaml").write_text("mine")
    with pytest.raises(CommandExecutionError, match="force=True"):
        bed.pull(str(bed.folder / "pulled"))
    bed.cloud.put("config/one/include/../../../x", b"")
    with pytest.raises(CommandExecutionError, match="lead out of"):
        bed.run()


def test_awkward_values_reach_terraform_as_they_are(bed):
    value = (
        "-----BEGIN KEY-----\nab: 'c' \"d\" ${var.x} %{if} $${y} \\n {{ .step.name }}\nE\n-----END é🙂-----$"
    )
    bed.server.client("ssm").put_parameter(Name="pem", Value=value, Type="String")
    tag = "{{ .ssm-custom.pem }}"
    native = {"list": [1, True, None, "${x}"], "a b": {"c": "{{ .module.name }}"}}
    inputs = [
        tag,
        f"{tag}\n",
        f'["<{tag}{{"]\n',
        f"<<E\n{tag}\nE\n",
        native,
        '["{{ .output.one.a.value }}"]\n',
    ]
    bed.declare(terraform_step("one", *({"value": text} for text in inputs)))
    bed.write(
        "config/one/include/more.tf",
        f'output "own__value" {{\n  value = ["{tag}", yamldecode(file("more.yaml"))]\n}}\n',
    )
    bed.write("config/one/include/more.yaml", f"key: |-\n  {tag}\n")
    assert bed.run()["status"] == "ok"
    assert bed.things("one") == {
        "a": value,
        "b": value,
        "c": [f"<{value}{{"],
        "d": f"{value}\n",
        "e": {**native, "a b": {"c": "e"}},
        "f": [value],
    }
    assert bed.outputs()["steps"]["one"]["own.value"] == [value, {"key": value}]


def test_every_kind_of_tag(bed):
    ssm = bed.server.client("ssm")
    tags = {
        "{{ .gcsm.one.a.key-1/key-2[1] }}": "old-b",
        "{{ .TOUTPUT.first.value }}": "x",
        '{{ .toptout.first.value | "fallback" }}': "x",
        '{{ .toptout.none.value | .optout.one.a.none | .toptmodule.none | "a|b" }}': "a|b",
        "{{ .toptout.thing.none }}": "",
        "{{ .tmodule.first }} {{ .tsmodule.thing }} {{ .step.name }}": "a a two",
        "{{ .module.source }}": "demo/thing",
        "{{ config.prefix }} {{ .agent.version.one.a }}": "t v1.0.0",
        "{{ .agent.accountId }} {{ .agent.region }}": f"{bed.cloud.account} {bed.cloud.region}",
        "{{`{{ .x }}`}}": "{{ .x }}",
    }
    ssm.put_parameter(Name="/entigo-infralib/t-one-a/key-1/key-2", Value='"old-a","old-b"', Type="StringList")
    bed.release("v1.0.0", thing_module("demo/first", 'value: "{{ .toutput.overridden.so_never_looked_up }}"'))
    bed.declare(
        terraform_step("one", {"value": "x"}, source="demo/first"),
        terraform_step("two", {"value": list(tags)}),
    )
    assert bed.render()["steps"]["two"]["unresolved"] == ["{{ .TOUTPUT.first.value }}"]
    assert bed.run()["status"] == "ok"
    assert bed.things("two") == {"a": list(tags.values())}


def test_bad_input_changes_nothing(bed):
    bed.declare(
        terraform_step("one"),
        terraform_step("two", {"value": "[1,\n"}),
        terraform_step("three", {"value": "{{ foo }}"}),
    )
    with pytest.raises(CommandExecutionError, match=r"step three, module a, input value: \{\{ foo"):
        bed.run()
    del bed.pillar["steps"][2]
    with pytest.raises(CommandExecutionError, match="step two, module a, input value: this is not valid HCL"):
        bed.run()
    with pytest.raises(CommandExecutionError, match="Did you mean one"):
        bed.run(steps="onee")
    assert (bed.server.writes, bed.started()) == ([], [])


def test_a_number_reaches_terraform_as_typed_or_not_at_all(bed):
    bed.release("v1.0.0", thing_module(defaults="generation: 0\nvalue: 1.30\n"))
    del bed.pillar["steps"][0]["modules"][0]["inputs"]
    with pytest.raises(CommandExecutionError, match=r"agent_input\.yaml.*, line 2: value would be read"):
        bed.run()
    bed.write("config/one/a.yaml", "value: [012345678901]\n")
    with pytest.raises(CommandExecutionError, match=r"config/one/a\.yaml, line 1: value\[0\] would be read"):
        bed.run()
    assert bed.server.writes == []
    bed.write("config/one/a.yaml", "value: ['012345678901', '1.30', 1.3]\n")
    bed.run()
    assert bed.things("one") == {"a": ["012345678901", "1.30", 1.3]}


def test_an_update_walks_each_release_and_skips_what_is_the_same(bed):
    bed.release("v1.0.0", thing_module(defaults="value: 1") | thing_module("demo/still"))
    bed.declare(terraform_step("one", approve="never"), terraform_step("two", source="demo/still"))
    bed.run()
    bed.started()
    writes = len(bed.server.writes)
    assert (bed.update()["status"], bed.started(), len(bed.server.writes)) == ("ok", [], writes)
    bed.release("v1.1.0", thing_module(defaults="value: 2"))
    bed.release("v1.2.0", {"modules/demo/thing/README.md": "Only words."})
    bed.release("v1.3.0", thing_module(defaults="value: 3"))
    assert (bed.run()["summary"], bed.status()["steps"]["one"]["modules"]["a"]["newest"]) == (
        "2 unchanged",
        "v1.3.0",
    )
    assert "2 later releases not planned" in bed.update(test=True)["summary"]
    bed.started()
    changes = bed.update()["steps"]["one"]["changes"]
    started = bed.started()
    assert (started.count("t-one apply"), started.count("t-two plan")) == (2, 1)
    assert (changes["module a"], changes["output a__value"]) == (
        {"old": "v1.0.0", "new": "v1.3.0"},
        {"old": 1, "new": 3},
    )
    assert (bed.things("one"), bed.versions("two")) == ({"a": 3}, {"a": "v1.3.0"})


def test_a_pinned_module_makes_no_work_for_an_update(bed):
    bed.release("v1.1.0")
    bed.declare(terraform_step("one"), terraform_step("two"))
    bed.pillar["steps"][0]["modules"][0]["version"] = "v1.0.0"
    bed.run()
    bed.update()
    bed.started()
    assert (bed.update()["status"], bed.started(), bed.versions("two")) == ("ok", [], {"a": "v1.1.0"})
    bed.pillar["steps"][1] = terraform_step("two", {"value": "edited"}, approve="never")
    bed.run()
    assert (bed.things("two"), bed.versions("two")) == ({"a": "edited"}, {"a": "v1.1.0"})


def test_a_failed_second_pass_is_not_recorded_as_applied(bed):
    bed.declare(terraform_step("one", approve="never"))
    bed.run()
    bed.release("v1.1.0", thing_module(defaults="value: 2"))
    bed.release("v1.2.0", thing_module(defaults="{value: 3, fails: true}"))
    bed.release("v1.3.0", thing_module(defaults="value: 4"))
    result = bed.update()
    assert (result["status"], bed.versions("one")) == ("failed", {"a": "v1.1.0"})
    assert "It was told to fail." in result["steps"]["one"]["comment"]
    assert "unfinished update to v1.2.0" in bed.run()["steps"]["one"]["comment"]


def run_for_approval(bed, value, command="run", **extra):
    bed.declare(terraform_step("one", {"value": value, **extra}, approve="always"))
    return getattr(bed, command)()["steps"]["one"]["approval"]


def test_an_approval_applies_the_saved_plan_once_and_is_recorded(bed):
    assert run_for_approval(bed, "first") is None
    bed.cloud.delete("state.yaml")  # no module has been applied, as far as that says
    name = run_for_approval(bed, "second")
    assert run_for_approval(bed, "second") == name
    assert bed.pending()["pending"][name]["changes"]["module.a.terraform_data.it"]["input"] == {
        "old": "first",
        "new": "second",
    }
    assert (bed.approve(name, test=True)["status"], bed.things("one")) == ("changes", {"a": "first"})
    with pytest.raises(CommandExecutionError, match="no argument tset"):
        bed.approve(name, tset=True)
    bed.started()
    bed.approve(name, by="someone", __pub_user="sudo_someone")
    assert (bed.things("one"), "t-one plan" in bed.started()) == ({"a": "second"}, False)
    (decision,) = bed.status()["decisions"]
    assert [decision[key] for key in ("id", "decision", "by", "salt_user")] == [
        name,
        "approved",
        "someone",
        "sudo_someone",
    ]
    with pytest.raises(CommandExecutionError, match="no waiting plans"):
        bed.approve(name)
    assert bed.cloud.list_objects("saltext-estate/pending/") == {}


def test_an_approval_is_refused_once_the_config_or_the_state_has_moved(bed):
    run_for_approval(bed, "first")
    name = run_for_approval(bed, "second", generation=1)
    bed.declare(terraform_step("one", {"value": "third", "generation": 1}, approve="always"))
    assert "config, or an output" in bed.approve(name)["steps"]["one"]["comment"]
    assert run_for_approval(bed, "second", generation=1) == name
    key = bed.cloud.state_key("t-one")
    bed.cloud.put(key, bed.stored(key).replace('"serial":', '"serial":1').encode())
    assert "The state has changed" in bed.approve(name)["steps"]["one"]["comment"]
    assert bed.things("one") == {"a": "first"}
    bed.reject(name)
    assert (bed.pending()["pending"], bed.status()["decisions"][0]["decision"]) == ({}, "rejected")


def test_an_update_that_waits_outlasts_a_run_and_goes_on_after_its_approval(bed):
    bed.declare(
        terraform_step("one", {"generation": '"{{ .agent.version.one.a }}" == "" ? 1 : 0\n'}, approve="minor")
    )
    bed.run()
    for tag, value in (("v1.0.1", 1), ("v1.1.0", 2), ("v1.1.1", 3)):
        bed.release(tag, thing_module(defaults=f"value: {value}"))
    name = bed.update()["steps"]["one"]["approval"]
    assert (bed.run()["status"], bed.approve(name)["status"], bed.things("one")) == ("ok", "ok", {"a": 2})
    assert (bed.update()["status"], bed.things("one")) == ("ok", {"a": 3})


def test_reject_fails_a_step_and_a_failure_starts_no_further_one(bed):
    bed.declare(terraform_step("one", approve="reject"), terraform_step("two"), allow_parallel=False)
    assert step_statuses(bed.run()) == {"one": "failed", "two": "waiting"}
    assert bed.things("one") == bed.things("two") == {}


def test_secrets_stay_out_of_returns_and_of_the_stored_config(bed, caplog):
    caplog.set_level("DEBUG")
    bed.forge.logins |= {"modules": ("me", "s0urce-pa$$ 'x'"), "own-repo": ("us", "m0dule-pass")}
    external_url = bed.release("v2", thing_module(), name="own-repo")
    login = {"http_username": "us", "http_password": "m0dule-pass"}
    external = {
        "name": "my-own",
        "source": f"git::{external_url}.git//modules/demo/thing",
        "version": "v2",
        **login,
    }
    bed.declare(
        terraform_step("one"),
        {
            **terraform_step("two", approve="never"),
            "modules": [{**external, "inputs": {"value": "{{ .output.one.a.secret }}"}}],
        },
        sources=[bed.source(bed.url, username="me", password="s0urce-pa$$ 'x'")],
    )
    returns = [bed.run()]
    assert bed.things("two") == {"my-own": "hush-hush-t-one-a"}
    bed.pillar["steps"][1]["modules"][0]["inputs"]["value"] = '"${upper("{{ .output.one.a.secret }}")}"\n'
    returns += [
        bed.run(),
        bed.render(),
        bed.outputs(),
        bed.pending(),
        bed.status(),
        bed.stored("config.yaml"),
        caplog.text,
    ]
    assert "external module" in returns[1]["steps"]["two"]["comment"]
    assert [word for word in ("hush-hush", "s0urce", "m0dule") if word in str(returns).lower()] == []
    assert bed.outputs(reveal=True)["steps"]["one"]["a.secret"] == "hush-hush-t-one-a"

    bed.pillar = {
        key: value for key, value in bed.pillar.items() if key not in ("steps", "sources", "config_root")
    }
    assert step_statuses(bed.plan()) == {"one": "unchanged", "two": "would change"}


def test_git_verifies_the_server_and_a_token_goes_to_one_host(bed):
    bed.pillar["sources"] = [{"url": bed.url}]
    del bed.pillar["config_root"]
    with pytest.raises(CommandExecutionError, match="certificate"):
        bed.render()
    bed.forge.logins["modules"] = ("x-access-token", "t0ken")
    bed.pillar |= {"sources": [{"url": bed.url, "insecure": True}], "github_token": "t0ken"}
    with pytest.raises(CommandExecutionError, match="git fetch failed"):
        bed.render()
    bed.pillar["git_token_host"] = f"127.0.0.1:{bed.forge.port}"
    assert "main.tf" in bed.render()["steps"]["one"]["files"]


def test_providers_come_from_the_source_and_are_cached_once(bed):
    versions = (
        'terraform {\n  required_providers {\n    null = {\n      source = "hashicorp/null"\n    }\n  }\n}\n'
    )
    files = modules.module_files("demo/null", 'resource "null_resource" "it" {}\n', {})
    files |= {
        "modules/demo/null/versions.tf": versions,
        "providers/null.tf": 'provider "null" {}\n',
        "providers/base.tf": modules.BASE_TF,
    }
    for path, text in files.items():
        bed.write(f"local/{path}", text)
    bed.declare(
        *(terraform_step(name, source="demo/null") for name in ("one", "two")),
        sources=[{"url": str(bed.folder / "root/local")}],
    )
    assert (bed.run()["summary"], bed.versions("one")) == ("2 applied", {"a": "local"})
    assert 'provider "null"' in bed.stored("steps/t-one/provider.tf")
    assert len(list((bed.loader.root / "cache/estate/infralib/providers").glob("*/hashicorp/null"))) == 1


def test_one_run_at_a_time_and_a_crash_leaves_no_lock(bed):
    bed.state("backend")
    other_minion = bed.folder / "other"
    other_minion.mkdir()
    with lock.hold_lock(bed.cloud, other_minion, "another minion", 0):
        assert bed.status()["running"] == "another minion"
        with pytest.raises(CommandExecutionError, match="another minion is at work"):
            bed.run()
    crashed = json.loads(bed.stored(lock.KEY)) | {"holder": "gone", "lease": 2}
    bed.cloud.put(lock.KEY, json.dumps(crashed).encode())
    bed.pillar["timeouts"] = {"lock": 30}
    assert (bed.run()["status"], bed.status()["running"]) == ("ok", None)


def test_the_states(bed):
    for function in ("backend", "applied"):
        dry_run = bed.state(function, test=True)
        real = bed.state(function)
        again = bed.state(function)
        assert (dry_run.result, real.result, set(dry_run.changes)) == (None, True, set(real.changes)), (
            real.comment
        )
        assert (again.result, again.changes) == (True, {})
    bed.declare(terraform_step("one", {"generation": 1}))
    waiting = bed.state("applied")
    assert (waiting.result, next(iter(bed.pending()["pending"])) in waiting.comment) == (False, True)
