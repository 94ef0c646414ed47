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

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

EXECUTORS = {"local": "local", "aws": "cloud", "google": "cloud"}


@pytest.fixture
def world(tmp_path):
    with (
        Site(tmp_path) as site,
        Forge(tmp_path / "git") as forge,
        Aws(tmp_path / "local") as local,
        Aws(tmp_path / "aws") as aws,
        Google(tmp_path / "google") as google,
    ):
        servers = {"local": local, "aws": aws, "google": google}
        for name, server in servers.items():
            own = {
                **server.settings,
                **tofu.pillar_settings(tmp_path, print),
                "pipeline_type": EXECUTORS[name],
            }
            write_yaml(site.pillar / f"{name}.sls", {"infralib": {**own, "config": "salt://config.yaml"}})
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


def test_every_executor_keeps_the_same_contract(world):
    site, forge, servers = world
    url = forge.release(
        "modules", "v1.0.0", {"providers/base.tf": BASE_TF, **thing_module(defaults="value: 1")}
    )
    steps = [
        terraform_step("one", approve="minor"),
        terraform_step("two", {"value": "{{ .output.one.a.value }}"}, approve="never"),
    ]
    write_yaml(site.root / "files/config.yaml", {"prefix": "t", "sources": [{"url": url}], "steps": steps})

    def every(function, *arguments, code=0):
        ret = Operator(site).runner(f"infralib.{function}", *arguments)
        assert ret.code == code, ret
        return ret.results

    def values(name):
        found = []
        for server in servers.values():
            cloud = clouds.connect(Settings.model_validate(server.settings), "t")
            state = json.loads(cloud.get(cloud.state_key(f"t-{name}")).data)
            found += [one["instances"][0]["attributes"]["input"]["value"] for one in state["resources"]]
        return [str(one) for one in found]

    assert all(row["backend"] for row in every("bootstrap").values())
    assert [row["comment"] for row in every("run").values()] == ["2 applied"] * 3
    assert values("two") == ["1"] * 3
    assert [(row["changes"], row["backend"]) for row in every("run").values()] == [({}, {})] * 3

    forge.release("modules", "v1.1.0", thing_module(defaults="value: 2"))
    waiting = every("update", code=4)
    assert values("one") == ["1"] * 3
    for name, row in waiting.items():
        every("approve", *row["approvals"], name)
    every("update")
    assert values("two") == ["2"] * 3

    for name, server in servers.items():
        assert "still holds resources" in every("delete", name, "confirm=t", code=1)[name]["comment"]
        assert every("destroy", name, "confirm=t")[name]["comment"] == "2 destroyed"
        before, dry = server.leftovers(), every("delete", name, "delete_bucket=True", "test=True", code=3)
        assert server.leftovers() == before
        assert set(every("delete", name, "confirm=t", "delete_bucket=True")[name]["backend"]) >= set(
            dry[name]["backend"]
        )
        assert server.leftovers() == []
    assert servers["aws"].commands == servers["google"].commands != []
