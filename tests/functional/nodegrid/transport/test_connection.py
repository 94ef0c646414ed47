"""Logging in, keeping the login between jobs, and recovering from its loss."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.quirks import Quirks
from tests.support import CLOCK, NEW_PASSWORD, PASSWORD, PREFERENCES, eventually


@pytest.fixture
def key(tmp_path):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    return SimpleNamespace(file=str(tmp_path / "key"), public=(tmp_path / "key.pub").read_bytes())


def test_login_is_lazy_and_serves_every_call(minion, device):
    assert device.logins == 0
    assert minion.ping() is True
    minion.get_system_about()
    minion.cli_shell("whoami")
    minion.import_settings(f"{CLOCK} zone=cet")
    assert device.logins == 1


def test_shutdown_logs_out(minion, device, emulator):
    minion.ping()
    minion.stop()
    assert device.commands[-1] == "exit"
    eventually(lambda: not emulator.open_logins(device))


def test_a_call_after_the_idle_timeout_logs_in_again(connect, make_device, emulator):
    device = make_device(speed=1000)
    minion = connect(device)
    minion.ping()
    eventually(lambda: not emulator.open_logins(device))
    device.speed = 1
    minion.cli(f"set {CLOCK} zone=cet; commit")
    assert (device.settings[CLOCK]["zone"], device.logins) == ("cet", 2)


def test_a_read_is_repeated_after_a_drop(minion, device):
    device.faults.drop_before = "show /system/about"
    assert minion.get_system_about()["model"] == "NSC-T48R"
    assert device.logins == 2


@pytest.mark.parametrize(("fault", "commits"), [("drop_before", 0), ("drop_after", 1)])
def test_a_write_is_never_repeated_after_a_drop(minion, device, fault, commits):
    setattr(device.faults, fault, "^commit")
    with pytest.raises(CommandExecutionError, match="may have applied, and was not sent again"):
        minion.cli(f"set {CLOCK} zone=cet\ncommit")
    assert minion.ping()
    assert (device.count("set"), device.count("commit")) == (1, commits)


def test_a_silent_device_ends_the_call_and_not_the_next(connect, device):
    minion = connect(device, timeouts={"command": 1})
    device.faults.hang_on = "^hostname"
    with pytest.raises(CommandExecutionError, match='no prompt 1 s after "hostname"'):
        minion.cli("hostname")
    assert minion.cli("hostname")[0]["output"] == "nodegrid\n"


@pytest.mark.parametrize(
    "earlier_lines",
    [
        f"cd {CLOCK}\nset zone=cet",
        "cd /settings/local_accounts\nadd\nset username=bob",
        f"set {CLOCK} zone=cet\nsave_settings",
        "shell\ncd /tmp",
        "shell\nsudo su -",
        "shell sudo su -\ncli",
        "shell\necho 'unfinished",
        "reboot",
        f"config_start\nset {CLOCK} zone=cet\ncommit",
        ".sessionpageout undefined=yes",
        "exit",
    ],
)
def test_a_call_starts_at_the_root_with_nothing_staged(minion, device, earlier_lines):
    with pytest.raises(CommandExecutionError) if "unfinished" in earlier_lines else nullcontext():
        minion.cli(earlier_lines)
    assert minion.cli("commit", raw=True) == "[admin@nodegrid /]# commit\n"
    assert device.settings[CLOCK]["zone"] == "utc"
    assert (device.transactions.owner, device.boots) == (None, 0)


def test_jobs_at_once_get_their_own_answers(minion, device):
    device.faults.latency = 0.005
    shell = minion.cli_shell
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: shell(f"echo {number}")[1]["output"], range(16)))
    assert answers == [f"{number}\n" for number in range(16)]
    assert device.logins == 1


def test_a_job_that_cannot_get_the_device_gives_up(connect, device):
    minion = connect(device, timeouts={"busy": 0.2})
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(minion.cli_shell, "sleep 2")
        eventually(lambda: device.count("sleep"))
        with pytest.raises(CommandExecutionError, match="another job still has the device"):
            minion.cli("hostname")
        assert slow.result()[1]["command"] == "sleep 2"


def test_a_fork_logs_in_itself_and_leaves_the_parents_login_alone(minion, device):
    minion.restart(multiprocessing=True)
    minion.ping()
    child_pid = os.fork()
    if child_pid == 0:
        try:
            answer = minion.cli("hostname")[0]["output"]
            minion.stop()
            os._exit(0 if answer == "nodegrid\n" else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child_pid, 0)[1] == 0
    assert minion.ping()
    assert device.logins == 2


def test_a_pillar_edit_reconnects_only_if_it_must(minion, device, make_device):
    minion.ping()
    minion.pillar["proxy"]["timeouts"] = {"command": 30}
    minion.ping()
    second_device = make_device(model="NSR")
    minion.pillar["proxy"].update(host=second_device.host, port=second_device.port)
    assert minion.get_system_about()["model"] == "NSR"
    assert (device.logins, second_device.logins) == (1, 1)


def test_a_refused_password_is_tried_once_until_pillar_changes_or_the_user_asks(connect, device):
    minion = connect(device, password="wrong-Secret-00")
    assert minion.ping() is False
    minion.restart()
    with pytest.raises(
        CommandExecutionError, match=r"(?s)refused the password of admin.*nodegrid.reconnect"
    ) as raised:
        minion.cli("hostname")
    assert "wrong-Secret" not in str(raised.value)
    assert minion.proxy["nodegrid.grains"]() == {}
    assert device.failed_logins == 1
    with pytest.raises(CommandExecutionError):
        minion.reconnect()
    assert device.failed_logins == 2
    minion.pillar["proxy"]["password"] = PASSWORD
    assert minion.ping() is True
    assert "wrong-Secret" not in "".join(file.read_text() for file in minion.folder.rglob("*.json"))


def test_a_password_of_digits_works_in_quotes(connect, make_device):
    assert connect(make_device(password="01234567"), password="01234567").ping()


def test_a_password_that_arrived_as_a_number_is_not_tried(connect, make_device):
    device = make_device(password="01234567")
    with pytest.raises(CommandExecutionError, match="proxy:password: YAML read this secret as a number"):
        connect(device, password=1234567).cli("hostname")
    assert device.failed_logins == 0


def test_a_password_from_sdb_is_looked_up_again_at_each_login(connect, device, emulator, monkeypatch):
    monkeypatch.setenv("unit", PASSWORD)
    minion = connect(device, password="sdb://store/unit")
    assert minion.ping()
    device.set_password("admin", NEW_PASSWORD)
    monkeypatch.setenv("unit", NEW_PASSWORD)
    emulator.disconnect(device)
    assert minion.ping()
    assert device.failed_logins == 0


def test_a_device_that_is_off_keeps_its_grains_and_is_found_later(minion, device, emulator):
    facts = {"model": "NSC-T48R", "version": "5.8.2", "serial_number": device.serial_number}
    assert minion.proxy["nodegrid.grains"]() == {"nodegrid": facts}
    emulator.call(device.power, False)
    minion.restart()
    assert minion.proxy["nodegrid.grains"]() == {"nodegrid": facts}
    assert minion.ping(retries=2, wait_secs=0) is False
    assert minion.check_version("5.8.2") is False
    with pytest.raises(CommandExecutionError, match="Connection refused"):
        minion.cli("hostname")
    emulator.call(device.power, True)
    assert minion.ping() is True


def test_the_keep_alive_fetches_grains_that_were_missing(minion, device, emulator):
    emulator.call(device.power, False)
    assert minion.proxy["nodegrid.alive"](minion.opts) is True
    assert minion.refreshes == 0
    emulator.call(device.power, True)
    assert minion.proxy["nodegrid.alive"](minion.opts) is True
    assert minion.refreshes == 1


def test_a_threaded_deltaproxy_is_refused(minion, device):
    minion.restart(subproxy=True)
    with pytest.raises(CommandExecutionError, match="one device would get another's settings"):
        minion.cli("hostname")
    minion.restart(subproxy=True, multiprocessing=True)
    assert minion.ping()


@pytest.mark.parametrize(("policy", "works"), [("accept-new", False), ("strict", False), ("ignore", True)])
def test_a_changed_host_key_gets_no_password(minion, device, emulator, policy, works):
    minion.ping()
    device.host_key_serial += 1
    emulator.disconnect(device)
    minion.pillar["proxy"]["host_keys"] = policy
    assert minion.ping() is works
    assert device.logins + device.failed_logins == 1 + works
    if not works:
        with pytest.raises(CommandExecutionError, match="host key has changed"):
            minion.cli("hostname")


def test_strict_needs_the_key_on_file(connect, device):
    with pytest.raises(CommandExecutionError, match="not on file"):
        connect(device, host_keys="strict").cli("hostname")


def test_a_key_file_needs_no_password(connect, device, key):
    minion = connect(device, key_file=key.file, password=None)
    with pytest.raises(CommandExecutionError, match="refused the key"):
        minion.cli("hostname")
    device.authorized_keys.append(key.public)
    assert minion.reconnect()
    assert device.failed_logins == 0


def test_a_jump_host_carries_commands_and_files(connect, device, make_device, key):
    bastion = make_device()
    bastion.forwards = True
    bastion.authorized_keys = [key.public]
    minion = connect(device, key_file=key.file, jump_host=f"salt@{bastion.host}:{bastion.port}")
    (minion.files / "via.txt").write_text("x")
    assert minion.cp_file("salt://via.txt", "/tmp")
    assert (bastion.logins, device.logins) == (2, 2)


@pytest.mark.parametrize("named_in", ["pillar", "ssh config"])
def test_logins_over_a_jump_hosts_limit_are_tried_again(connect, make_device, key, tmp_path, named_in):
    bastion = make_device()
    bastion.forwards = bastion.accepts_any_key = True
    bastion.faults.max_startups = 1
    device = make_device()
    jump = f"salt@{bastion.host}:{bastion.port}"
    (tmp_path / "config").write_text(
        f"Host {device.host}\n  ProxyJump {jump}\n"
        f"Host *\n  StrictHostKeyChecking accept-new\n  UserKnownHostsFile {tmp_path}/known_hosts\n"
        f"  IdentityFile {key.file}\n"
    )
    route = {"jump_host": jump} if named_in == "pillar" else {"ssh_config": str(tmp_path / "config")}
    minion = connect(device, key_file=key.file, **route)
    (minion.files / "via.txt").write_text("x")

    for work in (lambda: minion.cli("hostname"), lambda: minion.cp_file("salt://via.txt", "/tmp")):
        drops_before = bastion.dropped_connections
        with socket.create_connection((bastion.host, bastion.port)) as rival, ThreadPoolExecutor() as pool:
            rival.recv(100)  # its login has begun, and takes the only place
            freed = pool.submit(close_after_a_drop, rival, bastion, drops_before)
            assert work()
            freed.result()
    assert (device.logins, device.failed_logins) == (2, 0)


def close_after_a_drop(rival, bastion, drops_before):
    eventually(lambda: bastion.dropped_connections > drops_before, 30)
    rival.close()


def test_a_device_that_is_off_behind_a_jump_host_is_tried_once(connect, device, make_device, emulator, key):
    bastion = make_device()
    bastion.forwards = bastion.accepts_any_key = True
    minion = connect(device, key_file=key.file, jump_host=f"salt@{bastion.host}:{bastion.port}")
    emulator.call(device.power, False)
    with pytest.raises(CommandExecutionError, match="no login"):
        minion.cli("hostname")
    assert bastion.logins == 1


def test_a_python_that_cannot_spawn_a_session_logs_in_without_a_fork(minion, device, monkeypatch):
    """From Python 3.12 on, filelock refuses a fork while another thread makes one."""
    posix_spawn = os.posix_spawn

    def spawn_without_setsid(*arguments, setsid=False, **options):
        if setsid:
            raise NotImplementedError
        return posix_spawn(*arguments, **options)

    monkeypatch.setattr(os, "posix_spawn", spawn_without_setsid)
    monkeypatch.delattr(os, "forkpty")
    monkeypatch.delattr(os, "fork")
    assert (minion.ping(), device.logins) == (True, 1)


def test_the_users_ssh_config_applies(connect, device, tmp_path):
    (tmp_path / "config").write_text(f"Host rack7\n  HostName {device.host}\n  Port {device.port}\n")
    assert connect(device, host="rack7", port=None, ssh_config=str(tmp_path / "config")).ping()


@pytest.mark.parametrize("named_in", ["pillar", "ssh config"])
def test_a_jump_host_never_gets_the_devices_password(connect, device, make_device, tmp_path, named_in):
    bastion = make_device()
    bastion.forwards = True
    jump = f"admin@{bastion.host}:{bastion.port}"
    (tmp_path / "config").write_text(
        f"Host {device.host}\n  ProxyJump {jump}\n"
        f"Host *\n  StrictHostKeyChecking accept-new\n  UserKnownHostsFile {tmp_path}/known_hosts\n"
    )
    route = {"jump_host": jump} if named_in == "pillar" else {"ssh_config": str(tmp_path / "config")}
    with pytest.raises(CommandExecutionError, match=bastion.host):
        connect(device, **route).cli("hostname")
    assert (bastion.logins, bastion.failed_logins) == (0, 0)


def test_an_account_that_lands_in_bash_gets_to_the_cli(minion, device):
    device.settings["/settings/authorization/admin/profile"]["startup_application"] = "shell"
    assert minion.check_version("5.8.2") == (True, "5.8.2")


@pytest.mark.parametrize(
    "line", ["[admin@nodegrid /]# ", "admin@nodegrid:~$ ", "Password: ", "Error: keep out"]
)
def test_a_banner_cannot_pass_for_a_prompt(minion, device, line):
    device.quirks = Quirks(bell="none")
    device.faults.split_at_line_ends = True
    device.settings[PREFERENCES].update(enable_banner="yes", banner=f"Top\r\n{line}\r\nBottom")
    page = minion.show(PREFERENCES)
    assert (page["banner"], page["revision_tag"]) == (f"Top\n{line}\nBottom", "r1")
    assert minion.cli("hostname")[0]["output"] == "nodegrid\n"
    assert device.failed_logins == 0


@pytest.mark.parametrize("host", ["-oProxyCommand=true", "a b", "a;b", "admin@a", "a:22"])
def test_a_host_that_is_more_than_a_host_is_refused(connect, device, host):
    minion = connect(device, host=host)
    for function in (minion.get_system_about, minion.ping_icmp):
        with pytest.raises(CommandExecutionError, match="pillar proxy:host: need a host name"):
            function()
