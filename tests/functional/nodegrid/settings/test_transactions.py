"""Lock-outs, the rollback timer and other writers. The device's timer is scaled down to seconds."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import asyncssh
import pytest

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.settings.failover import UNREACHABLE_ADDRESS
from tests.support import (
    ACCOUNTS,
    CLOCK,
    ETH0,
    INPUT,
    NETWORK,
    NEW_PASSWORD,
    PASSWORD,
    POLICY,
    SERVERS,
    SERVICES,
    eventually,
    snapshot,
)

TIMER = 3
SHORT_TIMER = 1.5  # for a test that waits for the timer, and needs no second login within it
ETH1 = "/settings/network_connections/ETH1"


@pytest.fixture
def minion(connect, device):
    minion = connect(device, timeouts={"connect": 3, "command": 3})
    set_timer(minion, device, TIMER)
    return minion


def set_timer(minion, device, seconds):
    device.transactions.timeout = seconds
    minion.pillar["nodegrid"]["rollback_timeout"] = seconds


def static_address(address):
    return {ETH0: {"ipv4_mode": "static", "ipv4_address": address, "ipv4_bitmask": 8}}


def edit_proxy(minion, **new):
    minion.pillar["proxy"].update(new, previous={key: minion.pillar["proxy"][key] for key in new})


def test_access_changes_go_last_and_are_confirmed_after_a_second_login(minion, device):
    minion.converge({POLICY: {"INPUT": "DROP"}, f"{INPUT}/1": {"protocol": "tcp"}, CLOCK: {"zone": "cet"}})
    assert [line.split()[0] for line in device.imported] == [CLOCK, f"{INPUT}/1", POLICY]
    milestones = [
        command
        for command in device.commands
        if command.startswith(("import", "config_confirm", ".sessionpageout"))
    ]
    login = milestones[0]
    assert milestones == [
        login,
        "import_settings",
        "config_confirm",
        "import_settings",
        login,
        "config_confirm",
    ]


@pytest.mark.parametrize(
    "lock_out",
    [
        {SERVERS: [{"method": "radius", "remote_server": "r"}]},
        {f"{INPUT}/1": {"target": "DROP", "enable_state_match": True, "new": True}},
        {f"{SERVERS}/1": {"status": "disabled"}},
        {f"{ACCOUNTS}/admin": {"password_change_at_login": True}},
    ],
    ids=["auth server", "firewall", "local method", "expiry"],
)
def test_a_change_that_refuses_new_logins_is_reverted(minion, device, lock_out):
    before = snapshot(device)
    ret = minion.apply(lock_out | {CLOCK: {"zone": "cet"}})
    assert (ret.result, list(ret.changes)) == (False, [CLOCK])
    assert "a fresh login failed" in ret.comment
    assert "was reverted" in ret.comment
    assert snapshot(device) == before | {CLOCK: before[CLOCK] | {"zone": "cet"}}
    assert device.failed_logins <= 1
    assert minion.reconnect()


@pytest.mark.parametrize(
    "lock_out",
    [
        {"primary_connection": "ETH1", "secondary_connection": "ETH0"},
        {"trigger_ip_address": UNREACHABLE_ADDRESS},
    ],
    ids=["connections", "trigger"],
)
def test_failover_that_leaves_our_connection_on_standby_is_reverted(minion, device, lock_out):
    device.settings[NETWORK].update(
        enable_network_failover="yes", trigger="ip_address", trigger_ip_address="192.0.2.1"
    )
    before = snapshot(device)
    ret = minion.apply({NETWORK: lock_out})
    assert (ret.result, ret.changes, snapshot(device)) == (False, {}, before)
    assert "a fresh login failed" in ret.comment


@pytest.mark.parametrize(
    "quirks",
    [
        Quirks(cut_off_login="drops"),
        Quirks(cut_off_login="drops", on_disconnect="revert"),
        Quirks(cut_off_login="hangs", activity_restarts_timer=True, timer_starts_at="first change"),
        Quirks(cut_off_login="survives"),
    ],
    ids=["drops", "reverts", "hangs", "survives"],
)
def test_a_firewall_that_cuts_us_off_is_rolled_back(minion, device, quirks):
    set_timer(minion, device, SHORT_TIMER)
    device.quirks = quirks
    before = snapshot(device)
    ret = minion.apply({POLICY: {"INPUT": "DROP"}})
    assert (ret.result, ret.changes, snapshot(device)) == (False, {}, before)
    assert "nothing has changed" in ret.comment
    assert minion.ping()


def test_a_device_that_stays_away_is_reported_as_unknown(minion, device):
    set_timer(minion, device, SHORT_TIMER)
    minion.pillar["proxy"]["timeouts"]["connect"] = 2
    device.quirks.on_disconnect = "keep"
    ret = minion.apply({POLICY: {"INPUT": "DROP"}})
    assert ret.result is False
    assert "What it holds now is unknown. Use its console port." in ret.comment


MOVES = [
    *itertools.product(["drops"], ["wait"], ["works", "error", "ignored"]),
    *itertools.product(["drops"], ["revert", "keep"], ["error"]),
    *itertools.product(["hangs"], ["wait"], ["works", "ignored"]),
    ("survives", "wait", "error"),
]


@pytest.mark.parametrize(("cut_off", "on_disconnect", "other_login"), MOVES)
def test_a_move_reports_where_the_device_ends_up(
    minion, device, addresses, cut_off, on_disconnect, other_login
):
    device.quirks = Quirks(
        cut_off_login=cut_off, on_disconnect=on_disconnect, confirm_from_other_login=other_login
    )
    minion.ping()
    old = device.host
    new = next(addresses)
    edit_proxy(minion, host=new)
    minion.pillar["proxy"]["host_keys"] = "strict"
    ret = minion.apply(static_address(new))
    is_kept = cut_off == "survives" or on_disconnect == "keep" or other_login == "works"
    assert (ret.result, bool(ret.changes)) == (is_kept, is_kept), ret.comment
    assert (device.host, device.transactions.owner) == (new if is_kept else old, None)
    assert (len(device.imported), minion.refreshes) == (3, is_kept)
    minion.restart()
    assert minion.ping()


def test_address_port_and_password_change_in_one_pillar_edit(minion, device, addresses):
    new = next(addresses)
    edit_proxy(minion, host=new, port=2022, password=NEW_PASSWORD)
    minion.converge(static_address(new) | {SERVICES: {"ssh_tcp_port": 2022}})
    assert (device.host, device.port, device.accepts("admin", NEW_PASSWORD)) == (new, 2022, True)
    del minion.pillar["proxy"]["previous"]
    assert minion.reconnect()
    assert device.failed_logins == 0


def test_a_new_password_in_pillar_is_carried_out_by_highstate(minion, device):
    edit_proxy(minion, password=NEW_PASSWORD)
    assert minion.converge({}) == {f"{ACCOUNTS}/admin": {"password": {"old": "********", "new": "********"}}}
    minion.restart()
    assert minion.ping()
    assert (device.accepts("admin", PASSWORD), device.failed_logins) == (False, 1)


def test_a_device_halfway_through_a_change_is_still_found(minion, device, addresses):
    edit_proxy(minion, host=next(addresses), password=NEW_PASSWORD)
    minion.converge({})
    minion.restart()
    assert "still answers only to proxy:previous" in minion.apply().warnings[0]


def test_another_machine_at_the_new_address_gets_no_password(minion, device, make_device):
    minion.ping()
    other_machine = make_device(port=device.port)
    edit_proxy(minion, host=other_machine.host)
    ret = minion.apply(static_address(other_machine.host))
    assert (ret.result, device.host != other_machine.host) == (False, True)
    assert (other_machine.logins, other_machine.failed_logins) == (0, 0)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        (static_address("127.0.0.77"), "Set proxy:host"),
        ({SERVICES: {"ssh_tcp_port": 2022}}, "Set proxy:port"),
        ({f"{ACCOUNTS}/admin": {"password": NEW_PASSWORD}}, "proxy:previous:password"),
        ({f"{ACCOUNTS}/admin": {"user_group": "user"}}, "no group that has configure_system"),
        ({"authorization/admin/profile": {"configure_system": False}}, "no group that has configure_system"),
    ],
)
def test_a_change_that_is_sure_to_lock_out_the_proxy_is_refused(minion, device, settings, hint):
    device.settings[ETH0].update(ipv4_mode="static", ipv4_address=device.host, ipv4_bitmask="8")
    ret = minion.apply(settings | {CLOCK: {"zone": "cet"}})
    assert (ret.result, device.imported) == (False, [])
    assert hint in ret.comment


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("host", ["localhost", "alias"])
def test_a_name_meets_the_same_address_guard_as_an_address(connect, make_device, tmp_path, host, dry_run):
    device = make_device(host="127.0.0.1")
    device.settings[ETH0].update(ipv4_mode="static", ipv4_address=device.host, ipv4_bitmask="8")
    device.settings[ETH1].update(ipv4_mode="static", ipv4_address="192.0.2.1", ipv4_bitmask="24")
    (tmp_path / "ssh_config").write_text("AddressFamily inet\nHost alias\n  HostName localhost\n")
    minion = connect(device, host=host, ssh_config=str(tmp_path / "ssh_config"))
    ret = minion.apply(static_address("127.0.0.77"), test=dry_run)
    assert (ret.result, device.imported) == (False, [])
    assert "would move the device from 127.0.0.1 to 127.0.0.77" in ret.comment
    assert list(minion.converge({ETH1: {"ipv4_address": "192.0.2.2"}})) == [ETH1]


def test_a_move_from_a_name_to_an_address_is_carried_out(connect, make_device, addresses):
    device = make_device(host="127.0.0.1")
    device.settings[ETH0].update(ipv4_mode="static", ipv4_address=device.host, ipv4_bitmask="8")
    device.quirks.cut_off_login = "survives"
    new = next(addresses)
    connect(device, host=new, previous={"host": "localhost"}).converge(static_address(new))
    assert device.host == new


def test_a_name_that_only_a_jump_host_resolves_guards_the_primary_connection(minion, make_device):
    jump = make_device()
    jump.forwards = jump.accepts_any_key = True
    key = minion.folder / "key"
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(key)
    key.chmod(0o600)
    device = make_device(host="127.0.0.1")
    device.settings[ETH0].update(ipv4_mode="static", ipv4_address=device.host, ipv4_bitmask="8")
    jump_host = f"admin@{jump.host}:{jump.port}"
    minion.pillar["proxy"].update(host="localhost", port=device.port, jump_host=jump_host, key_file=str(key))
    ret = minion.apply(static_address("127.0.0.77"))
    assert (ret.result, device.imported) == (False, [])
    assert "Set proxy:host" in ret.comment


@pytest.mark.parametrize("dry_run", [True, False])
def test_old_firmware_gets_no_access_change_without_an_opt_in(minion, device, dry_run):
    device.version = "5.4.9"
    ret = minion.apply({f"{INPUT}/1": {"protocol": "tcp"}, CLOCK: {"zone": "cet"}}, test=dry_run)
    assert (ret.result, device.imported) == (False, [])
    assert "allow_unprotected_access_changes" in ret.comment
    minion.converge(allow_unprotected_access_changes=True)
    assert not device.count("config_")


def test_version_numbers_compare_as_numbers(minion, device):
    device.version = "5.10.0"
    minion.converge({f"{INPUT}/1": {"protocol": "tcp"}})
    assert device.transactions.confirmed == 1


@pytest.mark.parametrize(
    "settings",
    [
        {SERVERS: [{"method": "radius", "remote_server": "r"}]},
        {CLOCK: {"zone": "cet"}, "hosts/h": {"colour": "red"}},
    ],
    ids=["lock-out", "refused value"],
)
def test_old_firmware_gets_its_old_values_back(minion, device, settings):
    device.version = "5.4.9"
    before = snapshot(device)
    ret = minion.apply(settings, allow_unprotected_access_changes=True)
    assert (ret.result, ret.changes, snapshot(device)) == (False, {}, before)
    assert "The old values were put back" in ret.comment


@pytest.mark.parametrize("fault", ["drop_before", "drop_after"])
def test_an_import_is_not_sent_again_after_a_drop(minion, device, fault):
    set_timer(minion, device, SHORT_TIMER)
    setattr(device.faults, fault, "import_settings")
    ret = minion.apply({CLOCK: {"zone": "cet"}})
    assert (ret.result, ret.changes, device.settings[CLOCK]["zone"]) == (False, {}, "utc")
    assert len(device.imported) == (fault == "drop_after")
    set_timer(minion, device, TIMER)
    minion.converge()


def test_a_drop_after_the_confirmation_reports_what_stayed(minion, device):
    set_timer(minion, device, SHORT_TIMER)
    device.faults.drop_after = "config_confirm"
    ret = minion.apply({CLOCK: {"zone": "cet"}})
    assert (ret.result, ret.changes) == (False, {CLOCK: {"zone": {"old": "utc", "new": "cet"}}})


def test_an_import_of_2000_lines_outlasts_the_timer_without_tripping_it(connect, make_device):
    device = make_device(ports=500, speed=15)
    device.faults.import_seconds_per_line = 0.045  # 90 s in all, against a timer of 60 s
    minion = connect(device)
    minion.pillar["nodegrid"]["rollback_timeout"] = 60 / device.speed
    values = ("baud_rate=115200", "parity=Even", "stop_bits=2", f'description="{"long text " * 20}"')
    lines = [f"/settings/devices/ttyS{port}/access {value}" for port in range(1, 501) for value in values]
    assert minion.import_settings("\n".join(lines)) is True
    assert device.imported == sorted(
        device.imported, key=lambda line: int(line.split("ttyS")[1].split("/")[0])
    )
    assert len(device.imported) == 2000
    assert {page["parity"] for path, page in snapshot(device).items() if path.endswith("access")} == {"Even"}
    assert (device.transactions.timed_out, device.transactions.confirmed > 1) == (0, True)


@pytest.mark.parametrize("wording", [0, 1])
def test_a_timer_shorter_than_pillar_says_is_noticed(minion, device, wording):
    device.quirks.wording = wording
    device.transactions.timeout = 0.5
    device.faults.import_seconds_per_line = 0.35
    ret = minion.apply({CLOCK: {"zone": "cet"}, "snmp/system": {"syscontact": "noc"}})
    assert ret.result is False
    assert CLOCK not in ret.changes
    assert (device.settings[CLOCK]["zone"], device.transactions.timed_out) == ("utc", 1)


@pytest.mark.parametrize("conflict_at", ["start", "write"])
def test_a_rivals_transaction_is_waited_for_and_left_alone(minion, device, emulator, conflict_at):
    device.quirks.conflict_at = conflict_at
    device.transactions.timeout = 60
    emulator.call(device.transactions.start, "rival")
    with ThreadPoolExecutor(1) as pool:
        our_run = pool.submit(minion.apply, {CLOCK: {"zone": "cet"}})
        eventually(lambda: device.count("config_start") >= 2)
        assert (device.transactions.owner, device.imported) == ("rival", [])
        emulator.call(device.transactions.finish, "rival", "config_confirm")
        assert our_run.result().result is True
    assert device.settings[CLOCK]["zone"] == "cet"


def test_a_rival_that_stays_fails_the_state(minion, device, emulator):
    device.transactions.timeout = 60
    minion.pillar["proxy"]["timeouts"]["conflict"] = minion.pillar["nodegrid"]["rollback_timeout"] = 0.3
    emulator.call(device.transactions.start, "rival")
    ret = minion.apply({CLOCK: {"zone": "cet"}})
    assert ret.result is False
    assert "Another configuration transaction is underway" in ret.comment


def test_a_rivals_commit_makes_us_compare_again(minion, device):
    device.rival = {CLOCK: {"server": "theirs"}}
    device.faults.rival_before = "^commit"
    device.settings[f"{ACCOUNTS}/bob"] = {}
    assert minion.apply({}, absent=[f"{ACCOUNTS}/bob"]).result is True
    assert (device.count("delete"), "bob" in device.items(ACCOUNTS)) == (2, False)


def test_a_rival_that_shifts_the_rules_does_not_make_us_delete_the_wrong_one(minion, device):
    device.settings[f"{INPUT}/1"] = {"description": "doomed"}
    device.rival = {f"{INPUT}/1": {"description": "theirs"}, f"{INPUT}/2": {"description": "doomed"}}
    device.faults.rival_before = "config_start"
    device.faults.skipped_matches = 2  # those around the export
    ret = minion.apply({}, absent=[{INPUT: {"description": "doomed"}}])
    assert [rule["description"] for rule in device.items(INPUT).values()] == ["", "theirs"]
    assert list(ret.changes) == [f"{INPUT}/2"]
