"""The pages about the whole estate, command by command, in one lab."""

import json
import queue
import re

import pytest
import yaml

from estate_lab.site import write_yaml
from estate_lab.systems import estate
from estate_lab.web import Response, Server
from tests.pages import file_on_page, run_page
from tests.support import CLOCK
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

PAGE = "docs/operating/plan-and-apply.md"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with estate.running(tmp_path_factory.mktemp("pages"), print) as lab:
        lab.site.merge_pillar("estate", {"nodegrid": {"fleet": {"backups": str(lab.site.root / "backups")}}})
        assert Operator(lab.site).runner("estate.apply").code == 0
        yield lab


def test_the_estate_is_planned_applied_and_orchestrated_as_the_page_says(lab):
    lab.devices["con-3"].settings[CLOCK]["zone"] = "utc"  # so that the page's first plan has a change
    outputs = run_page(PAGE, lab.site.env, lab.site.root)
    assert "ok: nothing to change on 5 hosts" in outputs[3]
    succeeded_counts = [re.search(r"Succeeded: (\d+)", text)[1] for text in outputs[-3:]]
    assert succeeded_counts == ["3", str(len(estate.STAGES) + 1), "3"]
    assert "zone=europe|london" in (lab.site.root / "backups/con-2.nodegrid").read_text()


@pytest.mark.parametrize(
    "page", ["docs/operating/status.md", pytest.param("docs/operating/runbook.md", marks=pytest.mark.long)]
)
def test_the_commands_of_the_status_page_and_the_runbook_work(lab, page):
    assert any(run_page(page, lab.site.env, lab.site.root))


@pytest.mark.long
def test_destructive_changes_are_listed_and_wait_for_approval(lab):
    salt_run = Operator(lab.site).runner
    lab.infralib.config.write_text(lab.infralib.config.read_text().replace("replicas: 2", "replicas: 1"))
    deletions = {
        "proxmox_vm": {"vms": {"node-2": {"ensure": "absent"}}, "allow_delete": ["node-2"]},
        "rancher": {"clusters": {"workers": {"ensure": "absent"}}, "allow_delete": ["workers"]},
    }
    lab.site.merge_pillar("rancher", deletions)
    lab.site.merge_pillar("infralib", {"infralib": {"update_schedule": {"hours": 12}}})
    plan = salt_run("estate.plan")
    assert {key: row["destructive"] for key, row in plan.results.items() if row["destructive"]} == {
        "infralib:infra": ["web: module.site.terraform_data.replica[1]"],
        "proxmox_vm:infra": ["node-2: vm"],
        "rancher:infra": ["workers: cluster", f"workers: {lab.site.root}/workers.yaml", "node-2: minion key"],
    }
    assert "infralib-update: infralib-update" in plan.results["infralib:infra"]["changes"]
    assert (plan.code, list(plan.results["infralib:infra"]["approvals"])) == (3, ["web"])

    applied = salt_run("estate.apply")
    (approval,) = applied.results["infralib:infra"]["approvals"]
    assert (applied.code, len(lab.infralib.resources("web"))) == (4, 2)
    assert "node-2" not in [vm.config.get("name") for vm in lab.rancher.proxmox.vms.values()]
    assert "workers" not in lab.rancher.rancher.clusters
    status = salt_run("estate.status")
    assert (status.code, list(status.results["infralib:infra"]["approvals"])) == (4, [approval])
    assert salt_run("infralib.approve", approval).code == 0

    plan_file = lab.site.root / "key.json"  # only a saved plan deletes a minion's key
    assert salt_run("estate.plan", f"save={plan_file}").summary.startswith("1 change")
    assert salt_run("estate.apply", f"plan={plan_file}").code == 0
    assert "node-2" not in lab.site.run("salt-key", "--list=all").stdout


def test_the_scheduled_check_finds_drift_and_tells_the_chat(lab):
    site = lab.site
    chat_requests = queue.Queue()
    lab.devices["con-3"].settings[CLOCK]["zone"] = "utc"
    with Server(lambda request: chat_requests.put(request) or Response.json(200, {}), None) as chat:
        site.merge_pillar("estate", {"estate": {"notify": [f"json://127.0.0.1:{chat.port}/hook"]}})
        text = file_on_page("docs/operating/notifications.md", "/etc/salt/master.d/drift.conf")
        config = yaml.safe_load(text.replace("/var/www/html", str(site.root)))
        # Run the check as soon as the minions have reconnected to the master.
        del config["schedule"]["estate-drift"]["hours"]
        config["schedule"]["estate-drift"]["seconds"] = 15
        write_yaml(site.root / "etc/master.d/drift.conf", config | {"loop_interval": 1})
        site.restart("master")
        message = json.loads(chat_requests.get(timeout=300).body)
    assert "1 change on 1 of 5 hosts" in message["message"]
