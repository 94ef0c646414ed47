"""A real master, and a host with systemd whose highstate runs the proxy of an emulated Nodegrid."""

import shutil

import pytest

from estate_lab.hosts import image
from estate_lab.hosts.host import Host
from estate_lab.site import Site, write_yaml
from tests.support import PASSWORD, eventually
from tests.system.conftest import Operator

pytestmark = pytest.mark.system

UNIT, CONFIG = "nodegrid-proxy-con-1.service", "/etc/salt/nodegrid-proxies/con-1/proxy"


def test_highstate_runs_restarts_and_removes_a_proxy(hosts_can_run, tmp_path, make_device):
    device, inventory = make_device(host="127.0.0.1"), tmp_path / "consoles.csv"
    inventory.write_text(f"id,host,port,username,password\ncon-1,127.0.0.1,{device.port},admin,{PASSWORD}\n")
    options = {"ext_pillar": [{"nodegrid": {"file": str(inventory)}}]}
    with (
        Site(tmp_path / "site", options=options) as site,
        Host("hub", image.ensure_built(print), tmp_path / "hub") as host,
    ):

        def declare(**proxies):
            quick = {"enable_fqdns_grains": False, "acceptance_wait_time": 1, "mine_enabled": False}
            write_yaml(site.pillar / "hub.sls", {"nodegrid": {"proxies": {"config": quick, **proxies}}})

        def pid():
            return int(host.run("systemctl", "show", "--value", "-pMainPID", UNIT).stdout)

        write_yaml(site.pillar / "top.sls", {"base": {"hub": ["hub"]}})
        declare(devices=["con-1"])
        site.start_master()
        site.start_minion(host)
        host.relay(device.port)
        site.wait_for(["hub"])
        op = Operator(site)

        foretold = op.apply("hub", "test=True").changes["nodegrid-proxies"]
        assert (pid(), host.path(CONFIG).parent.exists()) == (0, False)
        done = op.apply("hub")
        assert (done.failures, done.changes) == ("", {"nodegrid-proxies": foretold})
        assert "multiprocessing: false" in host.path(CONFIG).read_text()
        assert host.run("systemctl", "is-enabled", UNIT).stdout == "enabled\n"

        keys = site.root / "daemons/master/pki"
        eventually((keys / "minions_pre/con-1").exists, 90)
        shutil.move(keys / "minions_pre/con-1", keys / "minions/con-1")
        first = pid()
        assert op.apply("hub").changes == {}
        site.wait_for(["con-1"])
        assert op.call("con-1", "nodegrid.ping").data is True
        assert op.call("hub", "estate.health", "nodegrid.proxies").data["problems"] == []
        declare(devices=["con-1", "con-2"])
        problems = op.call("hub", "estate.health", "nodegrid.proxies").data["problems"]
        assert problems == ["nodegrid-proxy-con-2.service is inactive."]

        declare()
        assert "no longer names the proxies of con-1" in op.apply("hub").text
        assert pid() == first

        declare(devices=["con-1"], device_config={"con-1": {"log_level": "info"}})
        assert op.apply("hub").changes["nodegrid-proxies"][UNIT] == {"old": "active", "new": "restarted"}
        assert pid() not in (0, first)

        assert (
            UNIT in op.apply("hub", "nodegrid.proxies.clean", "test=True").changes["nodegrid-proxies-clean"]
        )
        assert pid() != 0
        declare(absent=["con-1"])
        assert op.apply("hub").failures == ""
        assert (pid(), host.path(CONFIG).exists()) == (0, False)
        assert host.path("/etc/salt/pki/nodegrid-proxies/con-1/minion.pem").exists()
