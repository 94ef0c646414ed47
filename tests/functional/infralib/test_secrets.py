"""What came from a secret stays masked after its tag has gone, and nothing else is masked."""

import json

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.infralib import modules
from estate_lab.infralib.google import Google
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.redaction import MASK
from tests.functional.infralib.testbed import step_statuses, terraform_step

SECRET = "hunter22-db"
TAG = "{{ .output-custom.db }}"
RECORD = "saltext-estate/secret-inputs/one.json"
RESOURCE = "module.a.terraform_data.it"


@pytest.fixture(autouse=True)
def secret(request):
    if "bed" in request.fixturenames:
        request.getfixturevalue("bed").cloud.put_secret("db", SECRET)


def planned_input(bed, name="one"):
    return bed.plan(steps=name)["steps"][name]["changes"][RESOURCE]["input"]


@pytest.mark.parametrize("tag", [TAG, "{{ .output.zero.a.secret }}"])
def test_a_secret_is_no_old_value_once_its_tag_is_replaced(bed, tag):
    bed.declare(terraform_step("zero"), terraform_step("one", {"value": tag}))
    bed.run()
    secret = bed.things("one")["a"]
    bed.cloud.put_secret("db", "rotated-since")
    bed.declare(terraform_step("zero"), terraform_step("one", {"value": "plain"}))
    waiting = bed.run(steps="one")
    approval = waiting["steps"]["one"]["approval"]
    assert waiting["steps"]["one"]["planned"][RESOURCE]["input"]["old"] == MASK
    returns = [
        waiting,
        bed.pending(),
        bed.outputs(),
        bed.destroy(test=True, steps="one"),
        bed.approve(approval),
    ]
    returns += [bed.stored(key) for key in bed.cloud.list_objects("saltext-estate/")]
    assert secret not in str(returns)

    assert bed.outputs()["steps"]["one"]["a.value"] == "plain"
    bed.declare(terraform_step("zero"), terraform_step("one", {"value": "next"}))
    assert planned_input(bed) == describe_change("plain", "next")


def test_an_output_that_passes_a_secret_through_is_sensitive_to_later_steps(bed):
    bed.declare(
        terraform_step("one", {"value": f"dsn={TAG};"}),
        terraform_step("two", {"value": "{{ .output.one.a.value }}"}),
    )
    assert step_statuses(bed.run()) == {"one": "applied", "two": "applied"}
    outputs = bed.outputs()["steps"]
    assert (outputs["one"]["a.value"], outputs["two"]["a.value"]) == (MASK, MASK)
    assert MASK not in outputs["one"]["a.id"]
    assert bed.outputs(reveal=True)["steps"]["two"]["a.value"] == f"dsn={SECRET};"
    assert SECRET not in str(bed.render(steps="two"))
    writes = len(bed.server.writes)
    assert bed.run()["summary"] == "2 unchanged"
    assert [call for call in bed.server.writes[writes:] if "output" in call or "secret-inputs" in call] == []


def test_a_failed_apply_is_recorded_and_its_secret_is_masked_in_names(bed):
    main = """\
variable "names" {}
resource "terraform_data" "it" {
  for_each = toset(var.names)
  provisioner "local-exec" { command = "test ${each.key} != fails" }
}
"""
    bed.release("v1.0.0", modules.module_files("demo/named", main, {}))
    bed.declare(terraform_step("one", {"names": [TAG, "fails"]}, source="demo/named"))
    assert step_statuses(bed.run()) == {"one": "failed"}
    bed.declare(terraform_step("one", {"names": []}, source="demo/named"))
    assert bed.plan()["steps"]["one"]["changes"][f'{RESOURCE}["{MASK}"]'] == describe_change(
        "present", "destroyed"
    )


def test_a_step_that_the_agent_or_an_earlier_release_applied_shows_no_old_value(bed):
    bed.declare(terraform_step("one", {"value": TAG}))
    bed.run()
    bed.cloud.delete(RECORD)
    outputs = json.loads(bed.stored("t-one/terraform-output.json"))
    outputs["a__value"]["sensitive"] = False
    bed.cloud.put("t-one/terraform-output.json", json.dumps(outputs).encode())
    assert bed.outputs()["steps"]["one"]["a.value"] == MASK
    bed.declare(terraform_step("one", {"value": "plain"}))
    assert planned_input(bed) == describe_change(MASK, "plain")

    bed.cloud.put(RECORD, b'{"version": 1}')
    with pytest.raises(CommandExecutionError, match="is damaged"):
        bed.outputs()


def test_secret_names_and_url_passwords_are_masked(bed):
    def declare(word):
        value = {"password": f"{word}-pass", "url": f"https://me:{word}/pw@db.example.org", "size": word}
        bed.declare(terraform_step("one", {"value": value}))

    declare("first")
    bed.run()
    declare("second")
    changes = bed.plan()["steps"]["one"]["changes"][RESOURCE]
    url = f"https://me:{MASK}@db.example.org"
    assert [changes[f"input.{key}"] for key in ("password", "url", "size")] == [
        describe_change(MASK, MASK),
        describe_change(url, url),
        describe_change("first", "second"),
    ]
    assert bed.outputs()["steps"]["one"]["a.value"] == {"password": MASK, "url": url, "size": "first"}
    assert "second-pass" not in str(bed.render())


def test_a_variable_from_sdb_is_secret_whatever_its_name(bed, monkeypatch):
    monkeypatch.setenv("STORED", "from-the-store")
    bed.pillar["env"] = {**bed.pillar["env"], "DSN": "sdb://store/STORED", "PLACE": "typed-in-pillar"}
    bed.declare(terraform_step("one", {"value": "from-the-store typed-in-pillar"}))
    assert f'"{MASK} typed-in-pillar"' in bed.render()["steps"]["one"]["files"]["main.tf"]


def test_a_variable_with_secret_anywhere_in_its_name_is_masked(bed):
    bed.pillar["env"] = {**bed.pillar["env"], "VAULT_SECRET_ID": "an-approle-login"}
    bed.declare(terraform_step("one", {"value": "an-approle-login"}))
    assert f'"{MASK}"' in bed.render()["steps"]["one"]["files"]["main.tf"]


def test_of_a_google_key_only_the_private_key_is_secret(make_bed, tmp_path):
    with Google(tmp_path / "google") as server:
        bed = make_bed(server)
        key = json.loads(bed.pillar["google_application_credentials_json"])
        harmless = [key["type"], key["project_id"], key["client_email"]]
        bed.declare(terraform_step("one", {"value": [*harmless, key["private_key"].splitlines()[2]]}))
        bed.run()
        assert bed.outputs()["steps"]["one"]["a.value"] == [*harmless, MASK]
        assert bed.status()["bucket"] == bed.cloud.bucket
