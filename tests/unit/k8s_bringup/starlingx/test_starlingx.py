"""The parts of the StarlingX profile that need no host."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from estate_lab.k8s.starlingx import system as stand_in
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.host.record import NodeRecord
from saltext_estate.k8s_bringup.starlingx import cgroup, flock, inventory, kubelet, lighttpd, system_cli

WRAPPED_TABLE = """\
A warning of the client
+------+--------------+------+--------------+
| uuid | name         | vlan | attributes   |
|      |              | id   |              |
+------+--------------+------+--------------+
| 1a   | cluster-     | None | MTU=1500,    |
|      | host         |      | AE_MODE=a|b  |
| 2b   | lo           | 10   |              |
+------+--------------+------+--------------+
"""


def host_list(**states):
    rows = [(number, name.replace("_", "-"), state) for number, (name, state) in enumerate(states.items(), 1)]
    return stand_in.format_table(("id", "hostname", "availability"), rows, False) + "\n"


# The system command


def test_a_table_is_read_with_wrapped_cells_and_unset_values():
    assert system_cli.parse_table(WRAPPED_TABLE) == [
        {"uuid": "1a", "name": "cluster-host", "vlan id": None, "attributes": "MTU=1500,AE_MODE=a|b"},
        {"uuid": "2b", "name": "lo", "vlan id": "10", "attributes": ""},
    ]


WORDS = st.text("abc019-=,|+", min_size=1, max_size=70)


@given(st.lists(st.tuples(WORDS, WORDS, st.none() | WORDS), min_size=1), st.booleans())
def test_any_table_reads_back(rows, wrap):
    assert [
        tuple(row.values()) for row in system_cli.parse_table(stand_in.format_table("abc", rows, wrap))
    ] == rows


@pytest.mark.parametrize("length", range(0, len(WRAPPED_TABLE) - 1, 11))
def test_a_table_that_was_cut_short_is_refused(length):
    with pytest.raises(ValueError, match="no complete table"):
        system_cli.parse_table(WRAPPED_TABLE[:length])


@pytest.fixture
def fake_system(tmp_path, monkeypatch):
    """Install a script as ``system``. Only the credentials file puts it on the path."""
    openrc = tmp_path / "openrc"
    script = tmp_path / "system"
    openrc.write_text(f"echo a notice\nexport PATH='{tmp_path}':$PATH\n")
    monkeypatch.setattr(system_cli, "OPENRC", openrc)

    def install(body="", prints=""):
        (tmp_path / "out").write_text(prints)
        script.write_text(f"#!/bin/sh\ncat '{tmp_path}/out'\n{body}\n")
        script.chmod(0o755)

    return install


@pytest.mark.parametrize("call", [inventory.read_availability, lambda: system_cli.run_change("host-if-add")])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "exited 0 with no output"),
        ("echo aborting >&2", "(?s)exited 0 with no output.*aborting"),
        ("echo host not found >&2; exit 1", "(?s)exited 1.*host not found"),
        ("echo Traceback", "(?s)printed no table.*Traceback"),
        ("printf '+---+\n| a |\n+---+\n| b |\n+---+\n'", "printed no table"),
    ],
)
def test_anything_but_the_expected_table_is_a_failure(fake_system, call, body, message):
    fake_system(body)
    with pytest.raises(EstateError, match=message):
        call()


def test_a_blank_line_is_an_empty_list_but_no_proof_of_a_change(fake_system):
    fake_system(prints="\n")
    assert system_cli.list_rows("interface-network-list", columns=("ifname",)) == []
    with pytest.raises(EstateError, match="does not show controller-0"):
        inventory.read_availability()
    with pytest.raises(EstateError, match="printed no table"):
        system_cli.run_change("host-if-add")


def test_only_this_hosts_row_counts_as_online(fake_system):
    host = SimpleNamespace(config=SimpleNamespace(timeouts=SimpleNamespace(online=0.2)))
    fake_system(prints=host_list(controller_1="online", controller_0="offline"))
    with pytest.raises(EstateError, match=r"not online after 0\.2 s\. It is offline"):
        inventory.wait_until_online(host, Recorder("k8s_bringup", "node-a", dry_run=False))
    assert "would wait" in inventory.wait_until_online(host, Recorder("k8s_bringup", "node-a", dry_run=True))
    fake_system(prints=host_list(controller_1="offline", controller_0="online"))
    assert (
        inventory.wait_until_online(host, Recorder("k8s_bringup", "node-a", dry_run=False))
        == "controller-0 is online."
    )


def test_networks_that_were_moved_to_a_real_interface_stay_there(fake_system):
    fake_system(
        prints=stand_in.format_table(
            ("ifname", "network_name"), [("e", "mgmt"), ("f", "cluster-host")], False
        )
    )
    recorder = Recorder("k8s_bringup", "node-a", dry_run=False)
    inventory.converge(None, recorder)
    assert recorder.changes == []


# Templates

TEMPLATE = """\
port = <%= @port %> # <%= @port %>
<% if @https %>
secure = <%= @https_port %>
  <% if @version == 'new' %>
new
  <% else %>
old
  <% end %>
<% else %>
plain
<% end %>
<%- unless @tpm.nil? -%>
tpm = <%= @tpm %>
<%- end -%>
a<% unless @https %>b<% end %>c
"""


def test_only_the_branches_that_are_taken_are_rendered():
    assert lighttpd.render_erb(TEMPLATE, {"port": "80"}) == "port = 80 # 80\nplain\nabc\n"
    assert lighttpd.render_erb(TEMPLATE, {"port": "80", "tpm": "x"}).endswith("plain\ntpm = x\nabc\n")


@pytest.mark.parametrize(
    "template", ["<%= @other %>", "<% @list.each do |one| %><% end %>", "<% end %>", "<% if @port %>"]
)
def test_a_template_that_is_not_understood_is_refused(template):
    with pytest.raises(ValueError, match=r"^has "):
        lighttpd.render_erb(template, {"port": "80"})


SUBNETS = {"management": {"subnet": "fd01::/64"}, "pxeboot": {"subnet": "169.254.202.0/24"}}


@pytest.mark.parametrize(("root", "port"), [("/www", 80), ("/var/www", 8080)])
def test_lighttpd_follows_the_layout_of_the_release(root, port):
    main = f'server.chroot   = "{root}"\nserver.port = '
    included = "<%= @mgmt_subnet_network %>/<%= @mgmt_subnet_prefixlen %> <%= @pxeboot_subnet_network %>"
    templates = dict(zip(lighttpd.TEMPLATES, (main + "<%= @http_port %>", included), strict=True))
    files = {
        Path("/etc/lighttpd/lighttpd.conf"): f"{main}{port}",
        Path("/etc/lighttpd/lighttpd-inc.conf"): "fd01::/64 169.254.202.0",
    }
    assert lighttpd.render_config(SUBNETS, templates) == (Path(root), port, files)


def test_an_unknown_lighttpd_template_is_named():
    with pytest.raises(InputError, match=r"lighttpd\.conf\.erb: .*<%= @new %>"):
        lighttpd.render_config(SUBNETS, {lighttpd.TEMPLATES[0]: "<%= @new %>"})


# Configuration files


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "[api]\n#bind_host=x\nbind_host = 0.0.0.0\nport=1\n",
            "[api]\n#bind_host=x\nbind_host=::1\nport=1\n",
        ),
        ("[api]\r\nbind_host = ::1 \r\n", "[api]\r\nbind_host = ::1 \r\n"),
        ("[api]\nbind_host=\nport=1", "[api]\nbind_host=::1\nport=1"),
        ("[db]\n[api]\nbind_hosts=1\n", "[db]\n[api]\nbind_host=::1\nbind_hosts=1\n"),
        ("[db]\n", "[api]\nbind_host=::1\n[db]\n"),
    ],
)
def test_an_option_is_set_and_nothing_else(old, new):
    assert flock.with_option(old, "api", "bind_host", "::1") == new
    assert flock.with_option(new, "api", "bind_host", "::1") == new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "KUBELET_EXTRA_ARGS=--node-ip=fd02::3\n"),
        ("# none", "# none\nKUBELET_EXTRA_ARGS=--node-ip=fd02::3\n"),
        ("KUBELET_EXTRA_ARGS=\n", "KUBELET_EXTRA_ARGS=--node-ip=fd02::3\n"),
        ('KUBELET_EXTRA_ARGS="--v=2"\nA=1\n', 'KUBELET_EXTRA_ARGS="--v=2 --node-ip=fd02::3"\nA=1\n'),
        ("KUBELET_EXTRA_ARGS='--node-ip 10.0.0.3 --v=2'", "KUBELET_EXTRA_ARGS='--node-ip=fd02::3 --v=2'"),
    ],
)
def test_the_kubelet_keeps_its_other_arguments(old, new):
    assert kubelet.with_node_ip(old, "fd02::3") == new
    assert kubelet.with_node_ip(new, "fd02::3") == new


# Scripts and cgroups


@pytest.mark.parametrize(("status", "fails"), [(0, False), (7, False), (1, True)])
def test_stopping_ignores_only_the_exit_status_for_not_running(tmp_path, monkeypatch, status, fails):
    script = tmp_path / "service"
    script.write_text(f"#!/bin/sh\necho $1 as $OCF_RESKEY_state\nexit {status}\n")
    script.chmod(0o755)
    for name in ("_MTC_AGENT", "_FM_MANAGER", "_FM_API"):
        monkeypatch.setattr(flock, name, script)
    host = SimpleNamespace(scratch_dir=tmp_path, record=NodeRecord(tmp_path))
    if fails:
        with pytest.raises(EstateError, match="service stop exited 1:\nstop as active"):
            flock.stop(host)
    else:
        flock.stop(host)
    assert json.loads((tmp_path / "record.json").read_text())["owed"] == ["restart of the flock services"]


def test_a_version_2_cgroup_gets_the_controllers_that_pods_need(tmp_path, monkeypatch):
    root = tmp_path / "cgroup"
    mounts = tmp_path / "mounts"
    root.mkdir()
    (root / "cgroup.controllers").write_text("cpuset cpu io memory pids\n")
    (root / "cgroup.subtree_control").write_text("memory pids\n")
    mounts.write_text(f"cgroup2 {root} cgroup2 rw 0 0\nnone {tmp_path}/calico cgroup2 rw 0 0\n")
    monkeypatch.setattr(cgroup, "_ROOT", root)
    monkeypatch.setattr(cgroup, "_MOUNTS", mounts)
    dry_run = Recorder("k8s_bringup", "node-a", dry_run=True)
    cgroup.converge(None, dry_run)
    assert not (root / "k8s-infra").exists()
    real_run = Recorder("k8s_bringup", "node-a", dry_run=False)
    cgroup.converge(None, real_run)
    assert dry_run.changes == real_run.changes
    assert (root / "cgroup.subtree_control").read_text() == "+cpuset +cpu"
    assert (root / "k8s-infra/cgroup.subtree_control").read_text() == "+cpuset +cpu +memory +pids"
