"""Registering a node: the token, the node command and the agent."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.rancher import node_host

from .helpers import both_apis

INSTALLER_COMMAND = "curl -fL {url}/system-agent-install.sh | sudo sh -s - --server {url} --token {token}"
DOCKER_COMMAND = "sudo docker run -d OPTION rancher/rancher-agent:v2.11.3 --server {url} --token {token}"


@pytest.fixture
def closed_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        yield listener.getsockname()[1]


@both_apis
def test_the_token_is_missing_then_conflicts_then_is_empty(manager, rancher, kind):
    manager.create_cluster(kind)
    faults = rancher.faults
    faults.token_missing = 99
    faults.token_conflict = True
    faults.token_empty = 1
    faults.token_placeholder = 1
    assert manager.apply("node_registered")
    assert manager.writes().count(("POST", "/v3/clusterregistrationtokens")) == 1
    assert (len(rancher.registration_tokens), faults.token_empty, faults.token_placeholder) == (1, 0, 0)


def test_commands_that_stay_empty_point_to_server_url(manager, rancher):
    manager.create_cluster()
    rancher.store.settings["server-url"] = ""
    manager.pillar["timeouts"]["api"] = 0.1
    with pytest.raises(CommandExecutionError, match="server-url"):
        manager.call("node_command", "workers")


@pytest.mark.parametrize(
    "command",
    [
        f"{INSTALLER_COMMAND}; touch MARK",
        f"{INSTALLER_COMMAND} && touch MARK",
        f"{INSTALLER_COMMAND}\ntouch MARK",
        f"{INSTALLER_COMMAND} --label a=$(touch MARK)",
        f"{INSTALLER_COMMAND} --label 'a=`touch MARK`'",
        f"{INSTALLER_COMMAND} --label 'open",
        f"touch MARK; {INSTALLER_COMMAND}",
        INSTALLER_COMMAND.replace("--server {url}", "--server http://127.0.0.1"),
        DOCKER_COMMAND.replace("OPTION", "--entrypoint=sh"),
        DOCKER_COMMAND.replace("OPTION", "-v /:/host"),
    ],
)
def test_a_node_command_of_another_form_is_not_run(manager, rancher, tmp_path, command):
    manager.create_cluster()
    rancher.faults.node_command = command.replace("MARK", str(tmp_path / "mark"))
    ret = manager.state("node_registered")
    assert (ret.result, ret.changes) == (False, {})
    assert "was not run" in ret.comment
    assert node_host.command_lines(manager.host_folder) == ['["info"]']
    assert not (tmp_path / "mark").exists()


def test_an_agent_s_variable_arrives_as_it_is_and_off_the_command_line(manager, tmp_path):
    value = f"$(touch {tmp_path}/mark); hush"
    manager.create_cluster(settings={"agentEnvVars": [{"name": "NOTE", "value": value}]})
    manager.apply("node_registered")
    assert [container["env"]["NOTE"] for container in node_host.containers(manager.host_folder)] == [value]
    assert "hush" not in "".join(node_host.command_lines(manager.host_folder))
    assert not (tmp_path / "mark").exists()


def test_the_installer_is_fetched_through_the_agent_s_proxy(manager, rancher, closed_port, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    variables = [{"name": "HTTPS_PROXY", "value": f"http://127.0.0.1:{closed_port}"}]
    manager.create_cluster("rke2", settings={"agentEnvVars": variables})
    manager.pillar["timeouts"]["join"] = 0.1
    assert "system-agent-install.sh cannot be reached" in manager.state("node_registered").comment
    rancher.clusters["workers"]["agentEnvVars"].append({"name": "NO_PROXY", "value": "127.0.0.0/8"})
    manager.pillar["timeouts"]["join"] = 20
    assert manager.apply("node_registered")


def test_a_failed_installer_is_quoted(manager, rancher):
    manager.create_cluster("rke2")
    rancher.faults.node_command = f"{INSTALLER_COMMAND} --ca-checksum {'0' * 64}"
    ret = manager.state("node_registered")
    assert (ret.result, rancher.machines) == (False, [])
    assert "does not match" in ret.comment


@both_apis
def test_a_registration_that_timed_out_is_finished_without_a_duplicate(manager, rancher, kind):
    manager.create_cluster(kind)
    rancher.gate.close()
    manager.pillar["timeouts"]["join"] = 0.5
    assert manager.state("node_registered").result is False
    rancher.gate.close(after=1)
    manager.pillar["timeouts"]["join"] = 20
    manager.apply("node_registered")
    rancher.gate.open()
    manager.wait_for_state("active")
    assert (len(rancher.nodes), len(node_host.containers(manager.host_folder))) == (1, kind == "rke1")


def test_a_server_that_fails_during_the_wait_is_not_taken_for_a_late_node(manager, rancher):
    manager.create_cluster()
    rancher.gate.close()
    manager.pillar["timeouts"]["api"] = 0.2
    with ThreadPoolExecutor() as pool:
        running = pool.submit(manager.state, "node_registered")
        assert rancher.gate.reached.wait(20)
        rancher.faults.bad_gateway = 1000
        assert "502" in running.result(30).comment


def test_rke1_needs_docker(manager):
    manager.create_cluster()
    node_host.stop_docker(manager.host_folder)
    assert "Docker does not answer" in manager.refusal("node_registered")


def test_another_minion_s_node_is_left_to_the_runner(manager):
    manager.create_cluster()
    del manager.node["minion"]
    assert "rancher.provision" in manager.refusal("node_registered")


def test_a_host_with_an_agent_id_from_elsewhere_is_refused(manager):
    manager.create_cluster("rke2")
    (manager.host_folder / "etc").mkdir()
    (manager.host_folder / "etc/cattle-id").write_text("a" * 63 + "\n")
    assert "another cluster" in manager.refusal("node_registered")
