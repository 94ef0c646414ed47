"""A real master and minion, at debug level, with OpenTofu and an emulated AWS."""

import os
import signal
import subprocess
import textwrap

import pytest
import yaml

from estate_lab.infralib import modules
from estate_lab.systems import infralib as lab
from estate_lab.systems.infralib import MINION
from tests.functional.infralib.testbed import thing_module
from tests.support import eventually
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.timeout(600), pytest.mark.xdist_group("infralib")]


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    with lab.running(
        tmp_path_factory.mktemp("infralib"), print, options={"log_level_logfile": "debug"}
    ) as running:
        yield running


@pytest.fixture(scope="module")
def op(estate):
    return Operator(estate.site)


def test_the_demo(estate):
    lines = []
    lab.run_demo(estate, lines.append)
    assert "infra: data applied. 1 to add" in "\n".join(lines)


def write_inline_pillar(estate, head, steps):
    """Write the pillar file as a user would, with ``head`` on top."""
    source = {"url": estate.url, "ca_file": "git.pem"}
    shared = yaml.safe_dump(
        {"infralib": {**estate.settings, "config_root": "salt://infralib", "sources": [source]}}
    )
    (estate.site.pillar / "infralib.sls").write_text(
        head + shared + textwrap.indent(textwrap.dedent(steps), "  ")
    )


STEPS = """\
    steps:
      - name: one
        type: terraform
        modules:
          - name: a
            source: demo/thing
            inputs:
              value: "{{ .config.prefix }}-{{ .module.name }}"
    """


@pytest.mark.parametrize(
    ("head", "steps"),
    [("#!yaml\n", STEPS), ("", f"    {{% raw %}}\n{STEPS}{{% endraw %}}\n")],
    ids=["yaml", "raw"],
)
def test_tags_pass_through_pillar(estate, op, head, steps):
    estate.forge.release("modules", "v1.2.0", thing_module())
    write_inline_pillar(estate, head, f"    prefix: tags\n{steps}")
    assert (
        'value = "tags-a"' in op.runner("infralib.render").results[MINION]["steps"]["one"]["files"]["main.tf"]
    )


def test_tags_that_jinja_has_met_fail_the_run(estate, op):
    write_inline_pillar(estate, "", f"    prefix: tags\n{STEPS}")
    ret = op.runner("infralib.run", MINION)
    assert (ret.code, "infralib" in ret.results[MINION]["comment"]) == (1, True)


def test_one_minion_serves_several_accounts_through_highstate_and_runners(estate, op):
    accounts = """\
    accounts:
      first: {prefix: first, update_schedule: {cron: 0 4 * * 1}}
      second: {prefix: second, role_arn: "arn:aws:iam::222222222222:role/admin"}
"""
    write_inline_pillar(estate, "#!yaml\n", accounts + STEPS)
    writes = len(estate.aws.writes)
    plan = op.runner("infralib.plan", MINION)
    assert (plan.code, list(plan.results)) == (3, [f"{MINION}:first", f"{MINION}:second"])
    assert [call for call in estate.aws.writes[writes:] if "AssumeRole" not in call] == []
    assert "infralib-first-update" in op.apply(MINION).changes
    again = op.apply(MINION)
    assert (again.code, again.changes) == (0, {})
    job = op.call(MINION, "schedule.list", "return_yaml=False").data["infralib-first-update"]
    assert (job["function"], job["cron"], job["kwargs"]) == (
        "infralib.update",
        "0 4 * * 1",
        {"account": "first"},
    )
    buckets = estate.aws.client("s3", account="222222222222").list_buckets()["Buckets"]
    assert [bucket["Name"] for bucket in buckets] == ["second-222222222222-eu-north-1"]

    write_inline_pillar(estate, "#!yaml\n", accounts + STEPS.replace("-{{ .module.name }}", ""))
    run = op.runner("infralib.run", "account=second")
    (approval,) = run.results[f"{MINION}:second"]["approvals"]
    assert (run.code, op.runner("infralib.pending").code) == (4, 4)
    assert op.call(MINION, "infralib.run", "account=second").code == 1
    waiting = op.runner("estate.status")
    command = waiting.results[f"infralib:{MINION}"]["approvals"][approval]["command"]
    assert (waiting.code, op.runner(*command.split()[1:]).code) == (4, 0)
    (decision,) = op.runner("infralib.status").results[f"{MINION}:second"]["decisions"]
    assert (decision["id"], bool(decision["by"]), bool(decision["jid"])) == (approval, True, True)
    assert "takes one account" in op.runner("infralib.destroy", MINION, "confirm=first").summary
    assert op.runner("infralib.destroy", MINION, "confirm=first", "account=first").code == 0


def test_a_replaced_secret_and_an_altered_number_through_the_runners(estate, op):
    estate.aws.client("ssm").put_parameter(Name="db", Value="hush-hush-db", Type="SecureString")
    estate.forge.release("modules", "v1.2.0", thing_module())
    original_value = '"{{ .config.prefix }}-{{ .module.name }}"'
    write_inline_pillar(
        estate, "#!yaml\n", "    prefix: old\n" + STEPS.replace(original_value, '"{{ .output-custom.db }}"')
    )
    assert op.runner("infralib.run").code == 0
    write_inline_pillar(estate, "#!yaml\n", "    prefix: old\n" + STEPS)
    assert op.runner("infralib.outputs").results[MINION]["steps"]["one"]["a.value"] == "********"
    changes = op.call(MINION, "infralib.plan").data["steps"]["one"]["changes"]
    assert changes["output a__value"]["old"] == "********"

    config = estate.site.root / "altered.yaml"
    config.write_text("prefix: old\nprovider: {inputs: {version: 1.30}}\n")
    refused = op.call(MINION, "infralib.validate", f"config={config}")
    assert (refused.code, "altered.yaml, line 2: version" in str(refused.data)) == (1, True)


def test_a_custom_parameter_travels_sealed(estate, op):
    write_inline_pillar(estate, "#!yaml\n", "    prefix: custom\n" + STEPS)
    file = estate.site.root / "token"
    file.write_text("hush-hush-custom\n")
    assert op.runner("infralib.add_custom", MINION, "token", str(file), "test=True").code == 3
    assert op.runner("infralib.add_custom", MINION, "token", str(file)).code == 0
    stored = estate.aws.client("ssm").get_parameter(Name="token", WithDecryption=True)["Parameter"]
    assert (stored["Type"], stored["Value"]) == ("SecureString", "hush-hush-custom")
    assert op.runner("infralib.get_custom", MINION, "token").results[MINION]["value"] == "********"
    assert op.runner("infralib.delete_custom", MINION, "token").code == 0
    assert op.runner("infralib.list_custom").results[MINION]["parameters"] == []


def test_the_configs_schedule_starts_an_update(estate, op):
    estate.forge.release("modules", "v1.2.0", thing_module())
    schedule = '    prefix: due\n    schedule: {update_cron: "* * ? * * *"}\n'
    write_inline_pillar(estate, "#!yaml\n", schedule + STEPS)
    assert "infralib-update" in op.apply(MINION, "infralib.schedule").changes
    job = op.call(MINION, "schedule.list", "return_yaml=False").data["infralib-update"]
    op.call(MINION, "schedule.delete", "infralib-update")
    assert (job["function"], job["cron"]) == ("infralib.update_if_due", "* * * * *")
    assert op.call(MINION, job["function"], f"cron={job['kwargs']['cron']}").data["status"] == "ok"
    assert op.call(MINION, job["function"], "cron=0 0 29 2 *").data is None


SLOW = """\
variable "gate" {}
resource "terraform_data" "it" {
  provisioner "local-exec" {
    command = "echo $PPID >${var.gate}.pid; timeout 120 sh -c 'until [ -e ${var.gate} ]; do sleep 0.1; done'"
  }
}
"""


@pytest.mark.parametrize("victim", ["job", pytest.param("terraform", marks=pytest.mark.long)])
def test_a_killed_run_is_finished_by_the_next(estate, op, tmp_path, victim):
    gate = tmp_path / "gate"
    estate.forge.release(
        "modules",
        "v1.2.0",
        modules.module_files("demo/slow", SLOW, {"id": "terraform_data.it.id"}, f"gate: {gate}"),
    )
    write_inline_pillar(
        estate,
        "#!yaml\n",
        f"    prefix: {victim}\n"
        + STEPS.replace("demo/thing", "demo/slow").partition("            inputs")[0],
    )
    subprocess.run(
        ["salt", "--async", MINION, "infralib.run"], env=estate.site.env, check=True, capture_output=True
    )
    pid_file = gate.with_suffix(".pid")
    eventually(lambda: pid_file.exists() and pid_file.read_text(), 120)
    (job,) = (job for job in op.call(MINION, "saltutil.running").data if job["fun"] == "infralib.run")
    os.kill(job["pid"], signal.SIGKILL)
    if victim == "job":
        assert "its Terraform" in op.runner("infralib.run").results[MINION]["comment"]
        gate.touch()
    else:
        os.killpg(int(pid_file.read_text()), signal.SIGKILL)
        gate.touch()
        assert "infralib.unlock" in op.runner("infralib.run").results[MINION]["steps"]["one"]
        assert op.call(MINION, "infralib.unlock", "one").code == 0
    eventually(lambda: op.runner("infralib.run").code == 0, 120)
    (resource,) = estate.resources("one", victim)
    assert op.runner("infralib.outputs").results[MINION]["steps"]["one"] == {"a.id": resource["id"]}


def test_no_secret_has_reached_a_log_or_the_job_cache(estate):
    daemons = estate.site.root / "daemons"
    places = [*daemons.rglob("jobs/**/*.p"), *daemons.glob("*/var/log/salt/*")]
    text = b"".join(path.read_bytes() for path in places).decode(errors="replace")
    assert "demo-data-db.internal" in text
    assert [
        word for word in ("s3cret-of", "hush-hush", estate.settings["aws_secret_access_key"]) if word in text
    ] == []
