"""One config through ``salt-run``, on three minions at once: one for each executor."""

import json

import pytest

from estate_lab.infralib import tofu
from estate_lab.infralib.aws import Aws
from estate_lab.infralib.forge import Forge
from estate_lab.infralib.google import Google
from estate_lab.infralib.modules import BASE_TF
from estate_lab.site import Site, write_yaml
from saltext_estate.infralib import clouds
from saltext_estate.infralib.config.settings import Settings
from tests.functional.infralib.testbed import terraform_step, thing_module
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.long, pytest.mark.timeout(900)]

EXECUTORS = {"local": "local", "aws": "cloud", "google": "cloud"}


@pytest.fixture
def executor_lab(tmp_path):
    """A master, a git server, and a minion with a stand-in cloud of its own for each executor."""
    with (
        Site(tmp_path) as site,
        Forge(tmp_path / "git") as forge,
        Aws(tmp_path / "local") as local,
        Aws(tmp_path / "aws") as aws,
        Google(tmp_path / "google") as google,
    ):
        servers = {"local": local, "aws": aws, "google": google}
        for name, server in servers.items():
            settings = {
                **server.settings,
                **tofu.pillar_settings(tmp_path, print),
                "pipeline_type": EXECUTORS[name],
            }
            write_yaml(
                site.pillar / f"{name}.sls", {"infralib": {**settings, "config": "salt://config.yaml"}}
            )
            site.env |= server.environ
        write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in servers}})
        (tmp_path / "files/ca-certificates").mkdir()
        (tmp_path / "files/ca-certificates/git.pem").write_text(forge.authority.pem)
        (tmp_path / "files/config.yaml").touch()
        site.start_master()
        for name in servers:
            site.start_local_minion(name)
        site.wait_for(list(servers))
        yield site, forge, servers


def test_every_executor_keeps_the_same_contract(executor_lab):
    site, forge, servers = executor_lab
    url = forge.release(
        "modules", "v1.0.0", {"providers/base.tf": BASE_TF, **thing_module(defaults="value: 1")}
    )
    steps = [
        terraform_step("one", approve="minor"),
        terraform_step("two", {"value": "{{ .output.one.a.value }}"}, approve="never"),
    ]
    write_yaml(site.root / "files/config.yaml", {"prefix": "t", "sources": [{"url": url}], "steps": steps})

    def run_infralib(function, *arguments, code=0):
        report = Operator(site).runner(f"infralib.{function}", *arguments)
        assert report.code == code, report
        return report.results

    def applied_values(step_name):
        """Return the input value of each resource in the step's Terraform state, in every cloud."""
        inputs = []
        for server in servers.values():
            cloud = clouds.connect(Settings.model_validate(server.settings), "t")
            state = json.loads(cloud.get(cloud.state_key(f"t-{step_name}")).data)
            inputs += [
                resource["instances"][0]["attributes"]["input"]["value"] for resource in state["resources"]
            ]
        return [str(value) for value in inputs]

    assert all(row["backend"] for row in run_infralib("bootstrap").values())
    assert [row["comment"] for row in run_infralib("run").values()] == ["2 applied"] * 3
    assert applied_values("two") == ["1"] * 3
    assert [(row["changes"], row["backend"]) for row in run_infralib("run").values()] == [({}, {})] * 3

    forge.release("modules", "v1.1.0", thing_module(defaults="value: 2"))
    waiting = run_infralib("update", code=4)
    assert applied_values("one") == ["1"] * 3
    for name, row in waiting.items():
        run_infralib("approve", *row["approvals"], name)
    run_infralib("update")
    assert applied_values("two") == ["2"] * 3

    for name, server in servers.items():
        assert "still holds resources" in run_infralib("delete", name, "confirm=t", code=1)[name]["comment"]
        assert run_infralib("destroy", name, "confirm=t")[name]["comment"] == "2 destroyed"
        before = server.leftovers()
        dry_run = run_infralib("delete", name, "delete_bucket=True", "test=True", code=3)
        assert server.leftovers() == before
        assert set(run_infralib("delete", name, "confirm=t", "delete_bucket=True")[name]["backend"]) >= set(
            dry_run[name]["backend"]
        )
        assert server.leftovers() == []
    assert servers["aws"].commands == servers["google"].commands != []
