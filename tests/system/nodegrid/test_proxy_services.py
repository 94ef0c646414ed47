"""A real master, and a host with systemd whose highstate runs the proxy of an emulated Nodegrid."""

import shutil

import pytest

from estate_lab.hosts import image
from estate_lab.hosts.host import Host
from estate_lab.site import Site, write_yaml
from tests.support import PASSWORD, eventually
from tests.system.conftest import Operator

pytestmark = pytest.mark.system

PROXY_UNIT = "nodegrid-proxy-con-1.service"
PROXY_CONFIG = "/etc/salt/nodegrid-proxies/con-1/proxy"


def test_highstate_runs_restarts_and_removes_a_proxy(hosts_can_run, tmp_path, make_device):
    device = make_device(host="127.0.0.1")
    inventory = tmp_path / "consoles.csv"
    inventory.write_text(f"id,host,port,username,password\ncon-1,127.0.0.1,{device.port},admin,{PASSWORD}\n")
    options = {"ext_pillar": [{"nodegrid": {"file": str(inventory)}}]}
    with (
        Site(tmp_path / "site", options=options) as site,
        Host("hub", image.ensure_built(print), tmp_path / "hub") as host,
    ):

        def declare(**proxies):
            fast_start = {"enable_fqdns_grains": False, "acceptance_wait_time": 1, "mine_enabled": False}
            write_yaml(site.pillar / "hub.sls", {"nodegrid": {"proxies": {"config": fast_start, **proxies}}})

        def proxy_pid():
            return int(host.run("systemctl", "show", "--value", "-pMainPID", PROXY_UNIT).stdout)

        write_yaml(site.pillar / "top.sls", {"base": {"hub": ["hub"]}})
        declare(devices=["con-1"])
        site.start_master()
        site.start_minion(host)
        host.relay(device.port)
        site.wait_for(["hub"])
        operator = Operator(site)

        planned = operator.apply("hub", "test=True").changes["nodegrid-proxies"]
        assert proxy_pid() == 0
        assert not host.path(PROXY_CONFIG).parent.exists()
        applied = operator.apply("hub")
        assert (applied.failures, applied.changes) == ("", {"nodegrid-proxies": planned})
        assert "multiprocessing: false" in host.path(PROXY_CONFIG).read_text()
        assert host.run("systemctl", "is-enabled", PROXY_UNIT).stdout == "enabled\n"

        pki_dir = site.root / "daemons/master/pki"
        eventually((pki_dir / "minions_pre/con-1").exists, 90)
        shutil.move(pki_dir / "minions_pre/con-1", pki_dir / "minions/con-1")
        first_pid = proxy_pid()
        assert operator.apply("hub").changes == {}
        site.wait_for(["con-1"])
        assert operator.call("con-1", "nodegrid.ping").data is True
        assert operator.call("hub", "estate.health", "nodegrid.proxies").data["problems"] == []
        declare(devices=["con-1", "con-2"])
        problems = operator.call("hub", "estate.health", "nodegrid.proxies").data["problems"]
        assert problems == ["nodegrid-proxy-con-2.service is inactive."]

        declare()
        assert f"{PROXY_UNIT} has left pillar, and stays" in operator.apply("hub").text
        assert proxy_pid() == first_pid

        declare(devices=["con-1"], device_config={"con-1": {"log_level": "info"}})
        assert operator.apply("hub").changes["nodegrid-proxies"][PROXY_UNIT] == {
            "old": "active",
            "new": "restarted",
        }
        assert proxy_pid() not in (0, first_pid)

        assert (
            PROXY_UNIT
            in operator.apply("hub", "nodegrid.proxies.clean", "test=True").changes["nodegrid-proxies-clean"]
        )
        assert proxy_pid() != 0
        declare()
        assert operator.runner("estate.plan", "target=hub", f"save={tmp_path}/plan.json").code == 3
        assert operator.runner("estate.stage", "nodegrid.proxies", f"plan={tmp_path}/plan.json").code == 0
        assert proxy_pid() == 0
        assert not list(host.path("/etc/systemd/system").rglob(PROXY_UNIT))
        assert not host.path(PROXY_CONFIG).exists()
        assert host.path("/etc/salt/pki/nodegrid-proxies/con-1/minion.pem").exists()
