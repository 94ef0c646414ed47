"""What happens to a host's settings when they leave pillar, with a temporary ``/etc`` and ``/proc/sys``."""

from pathlib import Path

import pytest

from saltext_estate.core.errors import EstateError, PlanExceededError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.result import Result
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import kernel, loopback, names
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli, kubelet, reconfigure
from saltext_estate.k8s_bringup.removal import step as removal
from tests.unit.k8s_bringup.hosts import (
    actions,
    apply_step,
    converge,
    make_host,
    plan_step,
    run_step,
    run_steps,
)

SWAPPINESS = "vm.swappiness"
BRIDGE = "net.bridge.bridge-nf-call-iptables"
NO_BRIDGE = dict.fromkeys([BRIDGE, "net.bridge.bridge-nf-call-ip6tables"])
sysctls_and_leftovers = run_steps(kernel.sysctls, removal.converge)


def set_sysctl(key, value):
    path = kernel._proc_path(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "_PROC_DIR", tmp_path / "proc")
    monkeypatch.setattr(kernel, "_SYSCTL_FILE", tmp_path / "k8s.conf")
    monkeypatch.setattr(kernel, "MODULES_FILE", tmp_path / "modules.conf")
    monkeypatch.setattr(kubelet, "_FLAGS_FILE", tmp_path / "kubeadm-flags.env")
    monkeypatch.setattr(names, "RESOLV_CONF", tmp_path / "resolv.conf")
    monkeypatch.setattr(control_plane, "exists", lambda host: False)
    monkeypatch.setattr(commands, "find_program", lambda program: None)
    monkeypatch.setattr(commands, "run", lambda argv, *_, **__: pytest.fail(f"{argv} must not run"))
    set_sysctl(SWAPPINESS, "60")
    return lambda **settings: make_host(tmp_path, settings)


def test_only_a_saved_plan_gives_a_sysctl_its_first_value(host):
    for value in (1, 2):
        run_step(kernel.sysctls, host(sysctls={SWAPPINESS: value}))
    unplanned = run_step(sysctls_and_leftovers, host())
    assert f"estate.forget k8s_bringup:node-a:sysctl:{SWAPPINESS}" in unplanned["warnings"][-1]
    assert (kernel.read_sysctl(SWAPPINESS), SWAPPINESS in kernel._SYSCTL_FILE.read_text()) == ("2", False)
    assert run_step(sysctls_and_leftovers, host(), test=True)["changes"] == {}
    assert converge(sysctls_and_leftovers, host()) == {SWAPPINESS: {"old": "2", "new": "60"}}
    assert kernel.read_sysctl(SWAPPINESS) == "60"


def test_a_sysctl_that_was_saved_before_the_record_began_is_only_forgotten(host):
    kernel._SYSCTL_FILE.write_text(f"{SWAPPINESS} = 1\n")
    set_sysctl(SWAPPINESS, "1")
    run_step(kernel.sysctls, host(sysctls={SWAPPINESS: 1}))
    assert "not known" in converge(sysctls_and_leftovers, host())[SWAPPINESS]["new"]
    assert (kernel.read_sysctl(SWAPPINESS), plan_step(removal.converge, host()).changes) == ("1", [])


def test_null_leaves_a_sysctl_alone_and_ends_the_need_for_the_module(host):
    run_step(kernel.sysctls, host(sysctls={SWAPPINESS: 1}))
    changes = converge(removal.converge, host(sysctls={SWAPPINESS: None} | NO_BRIDGE))
    assert (list(changes), kernel.MODULES_FILE.exists()) == ([str(kernel.MODULES_FILE)], False)
    assert kernel.read_sysctl(SWAPPINESS) == "1"


@pytest.mark.parametrize("outcome", ["loads", "is refused", "is missing"])
def test_the_module_is_loaded_as_a_change_of_the_plan(host, monkeypatch, outcome):
    def modprobe(argv, check=True):
        if "--dry-run" not in argv and outcome != "loads":
            raise EstateError("Operation not permitted")
        if "--dry-run" not in argv:
            set_sysctl(BRIDGE, "0")
        return commands.CommandResult(int(outcome == "is missing"), "", "")

    run_step(kernel.sysctls, host())
    monkeypatch.setattr(commands, "find_program", lambda program: program)
    monkeypatch.setattr(commands, "run", modprobe)
    plan = plan_step(kernel.sysctls, host())
    assert actions(plan) == ({} if outcome == "is missing" else {"module:br_netfilter": "update"})
    if plan.changes:
        with pytest.raises(PlanExceededError, match="module:br_netfilter"):
            apply_step(kernel.sysctls, host(), Result())
    applied = apply_step(kernel.sysctls, host(), plan)
    assert (kernel.read_sysctl(BRIDGE), len(applied.changes)) == (
        ("1", 2) if outcome == "loads" else (None, 0)
    )


def test_the_upload_after_an_interrupted_run_is_a_change_of_the_plan(host, monkeypatch):
    def update(host, recorder):
        reconfigure._update_components(host, recorder, "--config=x", {}, [])

    phases = []
    monkeypatch.setattr(kubeadm_cli, "run", lambda host, *arguments: phases.append(arguments[2]))
    with pytest.raises(PlanExceededError, match="cluster:kubernetes"):
        apply_step(update, host(), Result())
    apply_step(update, host(), plan_step(update, host()))
    assert phases == ["upload-config"]


@pytest.mark.parametrize(
    ("text", "action"), [("nameserver 192.0.2.53\n", "delete"), ("nameserver 192.168.204.2\n", "forget")]
)
def test_the_resolver_loses_only_a_name_server_that_the_pack_added(host, text, action):
    names.RESOLV_CONF.write_text(text)
    run_step(names.resolver, host(manage_resolver=True))
    assert actions(plan_step(removal.converge, host())) == {"nameserver:192.168.204.2": action}
    converge(removal.converge, host())
    assert names.RESOLV_CONF.read_text() == text


def test_no_address_is_taken_off_lo_while_the_cluster_runs_on_one(host, monkeypatch):
    addresses = {"192.168.206.3/24", "192.168.204.2/28"}
    monkeypatch.setattr(loopback, "list_addresses", lambda: addresses)
    host().track_only(False, loopback.KIND, dict.fromkeys(addresses, False))
    declared = host(advertise_address="192.168.206.3", control_plane_endpoint="api.example.org")
    plan = plan_step(removal.converge, declared)
    assert ["runs on 192.168.206.3" in change.needs_consent for change in plan.changes] == [True, True]
    assert apply_step(removal.converge, declared, plan).changes == []


def test_what_cannot_be_undone_is_listed_once(host, tmp_path):
    def worker(arguments, **settings):
        registration = {"nodeRegistration": {"kubeletExtraArgs": arguments}}
        return host(role="worker", kubeadm_config={"JoinConfiguration": registration}, **settings)

    Path(tmp_path, "a.tar").touch()
    kubelet._FLAGS_FILE.write_text('KUBELET_KUBEADM_ARGS="--max-pods=9 --v=2"\n')
    settings = {"container_runtime": "docker", "docker_images_archive_source": str(tmp_path)}
    run_step(removal.converge, worker({"max-pods": 9, "v": 2, "added-after-the-join": 1}, **settings))
    reverted = worker({"v": 2}, node_name=None)
    assert run_step(removal.converge, reverted)["changes"] == {}
    assert set(actions(plan_step(removal.converge, reverted)).values()) == {"forget"}
    changes = converge(removal.converge, reverted)
    assert list(changes.pop("kubelet")) == ["max-pods"]
    assert set(changes) == {"runtime docker", f"archive {tmp_path}/a.tar", "setting node_name"}
    assert plan_step(removal.converge, reverted).changes == []
