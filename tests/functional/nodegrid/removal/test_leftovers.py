"""What happens on one device to each kind of thing that leaves pillar. No Salt loader takes part."""

import dataclasses
from unittest import mock

import pytest

from saltext_estate.core.errors import EstateError, PlanExceededError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.context import Allowed, PlanContext
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.errors import DeviceError, UnreachableError
from saltext_estate.nodegrid.fleet.operations.convergence import converge_licenses_and_settings
from saltext_estate.nodegrid.removal.leftovers import RemovalPlanner
from saltext_estate.nodegrid.removal.record_file import RecordFile
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.transport.connection import Connection
from tests.support import (
    ACCOUNTS,
    CLOCK,
    ETH0,
    INPUT,
    LICENCE,
    PASSWORD,
    POLICY,
    PREFERENCES,
    SERVERS,
    SERVICES,
    SNMP,
    login,
    snapshot,
)

BOB = f"{ACCOUNTS}/bob"
TEAM = "/settings/authorization/team"
GRANT = "/settings/authorization/user/devices/ttyS1"
VLAN = "/settings/network_connections/VLAN7"
TELNET = "enable_telnet_service_to_nodegrid"
ACCOUNT = {"password": "bobs-Secret-7", "user_group": "admin"}
LOOPBACK = {"input_interface": "lo"}
SSH = {"protocol": "tcp"}
WEB = {"protocol": "tcp", "destination_port": "443"}
RADIUS = {"method": "radius", "remote_server": "r", "radius_secret": "r-Secret-3", "status": "disabled"}


class Console:
    """A device with a record, on which ``run`` works as highstate does, and ``apply`` as a saved plan."""

    def __init__(self, device, folder):
        self.secrets = {}
        self.pillar = {"nodegrid": {}}
        self.file = RecordFile({"cachedir": folder, "pki_dir": folder}, "con-1")
        connection = Connection(folder, "con-1", forks=False)
        proxy = login(device, folder)
        self.api = Nodegrid(
            connection, proxy, self.pillar, self.secrets.get, None, list, record_file=self.file
        )
        self.changes = []

    def run(self, settings, **nodegrid):
        self.pillar["nodegrid"] = {"settings": settings, **nodegrid}
        return converge_licenses_and_settings(self.api, test=False)

    def plan(self, settings=None, **nodegrid):
        """Return the action of each removal, or "consent" if it waits, by the name in its address."""
        if settings is not None:
            self.pillar["nodegrid"] = {"settings": settings, **nodegrid}
        with context.activate(PlanContext(b"key", lists_removals=True)):
            self.changes = converge_licenses_and_settings(self.api, test=True).changes
        actions = {}
        for change in self.changes:
            if change.left_pillar:
                action = "consent" if change.needs_consent else change.action.value
                actions[change.address.name] = f"{actions.get(change.address.name, '')} {action}".strip()
        return actions

    def apply(self):
        changes = [change for change in self.changes if not change.needs_consent]
        allowed = Allowed(frozenset(value for change in changes for value in change.fingerprints.values()))
        with context.activate(PlanContext(b"key", allowed, is_applying=True)):
            return converge_licenses_and_settings(self.api, test=False).changes

    def remove(self, settings, **nodegrid):
        """Plan and apply, and return the plan. Only what needs consent may be left after that."""
        actions = self.plan(settings, **nodegrid)
        assert self.apply() == [change for change in self.changes if not change.needs_consent]
        assert self.plan() == {name: action for name, action in actions.items() if action == "consent"}
        return actions


@pytest.fixture
def console(device, tmp_path):
    console = Console(device, tmp_path)
    yield console
    console.api.connection.close()


def test_dhcp_hosts_ranges_and_subnets_are_deleted_by_name(console, device):
    subnet = "/settings/dhcp_server/192.0.2.0|255.255.255.0"
    hosts = [{"hostname": name, "ip_address": f"192.0.2.{number}"} for number, name in enumerate("abc", 1)]
    settings = {f"{subnet}/settings": {"lease_time": "600"}, f"{subnet}/hosts": hosts}
    addresses = {"ip_address_start": "192.0.2.10", "ip_address_end": "192.0.2.19"}
    console.run(settings | {f"{subnet}/network_range": [addresses]})
    assert console.remove(settings | {f"{subnet}/hosts": hosts[2:]}) == {
        f"{subnet}/hosts/a": "delete",
        f"{subnet}/hosts/b": "delete",
        f"{subnet}/network_range/192.0.2.10|192.0.2.19": "delete",
    }
    assert (list(device.items(f"{subnet}/hosts")), device.items(f"{subnet}/network_range")) == (["1:[c]"], {})
    assert console.remove({}) == {subnet: "delete"}
    assert device.items("/settings/dhcp_server") == {}


ROUND_TRIPS = {
    "account, grant and switch": (
        {BOB: ACCOUNT, GRANT: {"session": "read-only"}, SERVICES: {TELNET: True}},
        {BOB: "delete", GRANT: "delete", SERVICES: "update"},
    ),
    "group with a member and a grant": (
        {
            f"{TEAM}/profile": {"shell_access": True},
            f"{TEAM}/devices": [{"name": "ttyS1", "session": "read-only"}],
            BOB: ACCOUNT | {"user_group": "team"},
        },
        {TEAM: "delete", BOB: "delete"},
    ),
    "fields that others enable": (
        {
            PREFERENCES: {"enable_banner": True, "banner": "Keep\nout"},
            "/settings/auditing/destinations/syslog": {
                "ipv4_remote_server": True,
                "ipv4_address": "192.0.2.1",
            },
            "/settings/authorization/user/profile": {
                "manage_devices_permissions": True,
                "manage_devices_logging": True,
            },
        },
        dict.fromkeys(
            [PREFERENCES, "/settings/auditing/destinations/syslog", "/settings/authorization/user/profile"],
            "update",
        ),
    ),
    "firewall": (
        {INPUT: [{"protocol": "udp", "destination_udp_port": "53"}, SSH, SSH], POLICY: {"INPUT": "DROP"}},
        {f"{INPUT}/0": "update forget", f"{INPUT}/1": "delete", f"{INPUT}/2": "delete", POLICY: "update"},
    ),
    "servers": (
        {SERVERS: [RADIUS, {"method": "local", "apply_2-factor_auth_for_admin_and_root_users": True}]},
        {f"{SERVERS}/1": "delete", f"{SERVERS}/local": "update"},
    ),
    "chain": (
        {"/settings/ipv6_firewall/chains": [{"chain": "MINE"}], "/settings/ipv6_firewall/chains/MINE": [WEB]},
        {"/settings/ipv6_firewall/chains/MINE": "delete"},
    ),
}


@pytest.mark.parametrize("case", ROUND_TRIPS)
def test_a_saved_plan_undoes_what_other_runs_only_note(console, device, case):
    settings, actions = ROUND_TRIPS[case]
    before = snapshot(device)
    console.run(settings)
    changed = snapshot(device)
    result = console.run({})
    assert (result.changes, len(result.warnings), snapshot(device)) == ([], len(actions), changed)
    assert console.remove({}) == actions
    assert snapshot(device) == before
    assert not console.file.read().entries


def test_a_changed_community_replaces_the_old_one_and_shows_only_as_a_digest(console, device):
    console.run({SNMP: [{"community": "hush_1"}, {"community": "hush_2"}]})
    [note] = console.run({SNMP: [{"community": "hush_2"}]}).warnings
    [name] = console.plan({SNMP: [{"community": "hush_2"}, {"community": "hush_3"}]})
    assert (name in note, len({change.address for change in console.changes})) == (True, 2)
    assert "hush" not in repr([console.changes, note, console.file.path.read_text()])
    console.apply()
    assert list(device.items(SNMP)) == ["hush_2_default", "hush_3_default"]


def test_the_first_value_comes_back_whatever_drift_there_was_since(console, device):
    console.run({CLOCK: {"zone": "cet", "server": "pool.ntp.org"}})
    device.settings[CLOCK].update(zone="eet", server="drift.example.com")
    console.run({CLOCK: {"zone": "wet", "server": "pool.ntp.org"}})
    console.run({CLOCK: {"zone": "wet", "server": "ntp.example.com"}})
    assert console.remove({CLOCK: {"date_and_time": "network_time_protocol"}}) == {CLOCK: "update"}
    assert (device.settings[CLOCK]["zone"], device.settings[CLOCK]["server"]) == ("utc", "pool.ntp.org")


def test_secrets_and_licences_are_only_forgotten_and_never_recorded(console, device):
    port = "/settings/devices/ttyS1/access"
    device.settings[port].update(password="old-Secret-1", description="old-Secret-2")
    device.settings[PREFERENCES]["help_url"] = "https://me:old-Secret-3@example.com/"
    console.secrets["sdb://store/text"] = "new-Secret-4"
    settings = {
        port: {"password": "new-Secret-5", "description": "sdb://store/text"},
        PREFERENCES: {"help_url": "https://example.com/"},
        "/settings/hosts/192.0.2.1": {"ip_address": "192.0.2.1", "alias": "sdb://store/text"},
    }
    console.run(settings, licenses=[LICENCE])
    before = snapshot(device)
    del before["/settings/hosts/192.0.2.1"]
    assert sorted(console.plan({}).values()) == ["delete", "forget", "forget", "forget"]
    text = repr([console.changes, console.file.path.read_text()])
    assert ("Secret-" in text, LICENCE in text) == (False, False)
    console.remove({})
    assert snapshot(device) == before


def test_without_a_record_one_is_started_and_nothing_is_removed_on_a_guess(console, device):
    settings = {BOB: ACCOUNT, SERVICES: {TELNET: True}, INPUT: [LOOPBACK, WEB]}
    console.run(settings)
    console.file.path.unlink()
    console.plan(settings)
    assert not console.file.path.exists()
    console.run(settings)
    before = snapshot(device)
    assert console.remove({INPUT: [LOOPBACK]}) == {BOB: "forget", f"{INPUT}/1": "forget"}
    assert snapshot(device) == before


def test_only_pillar_is_recorded_and_a_lost_key_removes_nothing(console):
    console.api.set_settings(BOB, ACCOUNT)
    console.run({CLOCK: {"zone": "cet"}})
    assert console.plan({}) == {CLOCK: "update"}
    console.pillar["nodegrid"] = {"gateway": "from-the-inventory"}
    assert console.plan() == {}
    del console.pillar["nodegrid"]
    assert console.plan() == {}
    assert "no longer managed" in console.api.configure().warnings[0]


def test_the_record_of_a_replaced_unit_is_void(console, device):
    console.run({BOB: ACCOUNT})
    console.api.connection.close()
    device.serial_number = "4711"
    assert console.plan({}) == {}


@pytest.mark.long
def test_a_creation_that_failed_does_not_claim_a_later_namesake(console, device):
    with pytest.raises(EstateError, match="no group"):
        console.run({BOB: ACCOUNT | {"user_group": "nobody"}})
    device.settings[BOB] = {"user_group": "user"}
    assert console.plan({}) == {}


def run_until(step, console, settings):
    """Run, and lose the device at that method of ``Convergence``."""
    failing_step = mock.patch.object(Convergence, step, side_effect=UnreachableError("No answer."))
    with failing_step, pytest.raises(UnreachableError):
        console.run(settings)


@pytest.mark.parametrize("is_surveyed", [False, True])
def test_a_creation_that_was_cut_short_does_not_claim_a_later_namesake(console, device, is_surveyed):
    run_until("_write", console, {BOB: ACCOUNT, INPUT: [LOOPBACK, WEB]})
    device.settings[BOB] = {"user_group": "user"}
    device.settings[f"{INPUT}/1"] = {"description": "by hand"}
    if is_surveyed:
        with context.activate(PlanContext(is_applying=True)):
            console.api.configure(test=True)
    assert console.plan({INPUT: [LOOPBACK]}) == {BOB: "forget", f"{INPUT}/1": "forget"}


@pytest.mark.long
def test_a_creation_that_was_not_read_back_is_recognised_by_the_next_run(console):
    settings = {BOB: ACCOUNT, INPUT: [LOOPBACK, WEB]}
    run_until("_read_back", console, settings)
    console.run(settings)
    assert console.plan({INPUT: [LOOPBACK]}) == {BOB: "delete", f"{INPUT}/1": "delete"}


def test_what_a_failed_apply_did_delete_does_not_claim_a_later_namesake(console, device):
    console.run({BOB: ACCOUNT})
    console.plan({INPUT: [LOOPBACK, {"target": "NOWHERE"}]})
    with pytest.raises(DeviceError):
        console.apply()
    assert list(device.items(ACCOUNTS)) == ["admin"]
    device.settings[BOB] = {"user_group": "user"}
    assert console.plan({INPUT: [LOOPBACK]}) == {}


def test_the_record_cannot_confirm_a_guess_of_a_secret(console, device):
    """Its key is in the same file as its digests."""

    def recorded_details(secret):
        console.run({SERVERS: [RADIUS | {"radius_secret": secret}]})
        return [entry.details for entry in console.file.read().entries]

    recorded_details("r-Secret-3")
    console.file.path.unlink()
    details = recorded_details("r-Secret-3")
    assert "radius_secret" not in details[0].unchanged
    assert recorded_details("r-Secret-4") == details


def test_an_item_that_has_changed_since_the_plan_is_not_deleted(console, device):
    console.run({BOB: ACCOUNT})
    console.plan({})
    device.settings[BOB]["user_group"] = "user"
    with pytest.raises(PlanExceededError):
        console.apply()


def test_absent_and_prune_need_no_plan_and_end_the_record(console, device):
    console.run({BOB: ACCOUNT, INPUT: [LOOPBACK, WEB]})
    result = console.run({INPUT: [LOOPBACK]}, absent=[BOB], prune=[INPUT])
    assert (len(result.changes), result.warnings) == (2, [])
    assert [entry.name for entry in console.file.read().entries] == [f"{INPUT}/0"]


def test_a_rule_is_followed_when_it_moves_and_left_when_it_is_altered(console, device):
    console.run({INPUT: [LOOPBACK, {"description": "gone"}, {"description": "altered"}, WEB]})
    device.settings[f"{INPUT}/2"]["target"] = "LOG"
    device.tree.find(INPUT.split("/")[2:]).delete("1")
    actions = console.remove({INPUT: [LOOPBACK]})
    assert actions == {f"{INPUT}/1": "forget", f"{INPUT}/2": "forget", f"{INPUT}/3": "delete"}
    assert [rule["description"] for rule in device.items(INPUT).values()] == ["", "altered"]


@pytest.mark.long
def test_a_rerun_after_a_kill_leaves_the_rule_that_has_moved_up(console, device, monkeypatch):
    console.run({INPUT: [LOOPBACK, WEB]})
    device.settings[f"{INPUT}/2"] = {"description": "by hand"}
    console.plan({INPUT: [LOOPBACK]})
    with monkeypatch.context() as patch:
        patch.setattr(RemovalPlanner, "_drop_finished", lambda planner: None)
        console.apply()
    assert [change.action for change in console.apply()] == ["forget"]
    assert device.settings[f"{INPUT}/1"]["description"] == "by hand"


@pytest.mark.long
def test_a_renamed_item_is_deleted_before_its_successor_is_created(console, device):
    vlan = {"type": "vlan", "vlan_id": "7"}
    console.run({VLAN: vlan})
    device.commands.clear()
    assert console.remove({f"{VLAN}b": vlan}) == {VLAN: "delete"}
    writes = [command.split()[0] for command in device.commands if command.startswith(("delete", "import"))]
    assert writes == ["delete", "import_settings"]


def test_the_account_and_the_group_in_use_stay_and_the_rest_goes(console, device):
    team = {f"{TEAM}/profile": {"configure_system": True}}
    console.run(team | {BOB: {"password": PASSWORD, "user_group": "team"}, CLOCK: {"zone": "cet"}})
    console.api.proxy = console.api.proxy | {"username": "bob"}
    assert console.remove({}) == {BOB: "consent", TEAM: "consent", CLOCK: "update"}
    assert device.accepts("bob", PASSWORD)


def test_what_would_cut_the_connection_waits(console, device):
    static = {"ipv4_mode": "static", "ipv4_address": device.host, "ipv4_bitmask": "8"}
    firewall = {POLICY: {"INPUT": "DROP"}}
    console.run(firewall | {ETH0: static, INPUT: [LOOPBACK, SSH, WEB]})
    actions = console.remove(firewall | {INPUT: [LOOPBACK]})
    assert actions == {ETH0: "consent", f"{INPUT}/1": "consent", f"{INPUT}/2": "delete"}


@pytest.mark.long
def test_a_port_goes_back_once_pillar_proxy_expects_it(console, device):
    proxy = console.api.proxy
    console.api.proxy = proxy | {"port": 2022, "previous": {"port": proxy["port"]}}
    console.run({SERVICES: {"ssh_tcp_port": "2022"}})
    assert console.remove({}) == {SERVICES: "consent"}
    console.api.proxy = proxy | {"previous": {"port": 2022}}
    assert (console.remove({}), device.port) == ({SERVICES: "update"}, proxy["port"])


@pytest.mark.long
def test_the_primary_connection_is_kept_and_then_gives_its_role_back(console, device):
    before = snapshot(device)
    settings = {VLAN: {"type": "vlan", "vlan_id": "7", "set_as_primary_connection": True}}
    console.run(settings)
    assert console.plan(settings) == {}
    assert console.plan({}) == {VLAN: "consent", ETH0: "update"}
    console.apply()
    assert (console.remove({}), snapshot(device)) == ({VLAN: "delete"}, before)


@pytest.mark.long
def test_giving_the_primary_role_back_does_not_record_who_loses_it(console):
    first = {ETH0: {"description": "first"}}
    vlan = {"type": "vlan", "vlan_id": "7", "set_as_primary_connection": True}
    console.run(first | {VLAN: vlan})
    console.api.set_settings(f"{VLAN}b", vlan | {"vlan_id": "8"})
    assert console.remove(first) == {ETH0: "update", VLAN: "delete"}


def test_a_rule_stays_while_a_later_one_is_declared_by_its_position(console):
    console.run({f"{INPUT}/1": WEB, f"{INPUT}/2": SSH})
    assert console.remove({f"{INPUT}/2": SSH}) == {f"{INPUT}/1": "consent"}


@pytest.mark.long
def test_firmware_without_transactions_removes_only_what_cannot_lock_out(console, device):
    device.version = "5.4.0"
    console.run({BOB: ACCOUNT, f"{INPUT}/1": WEB}, allow_unprotected_access_changes=True)
    assert console.remove({}) == {BOB: "delete", f"{INPUT}/1": "consent"}


@pytest.mark.long
def test_the_record_costs_no_command_while_nothing_has_left(console, device):
    def commands_of(api):
        api.connection.close()
        device.settings[CLOCK]["zone"] = "utc"
        device.commands.clear()
        api.configure()
        return list(device.commands)

    console.pillar["nodegrid"] = {"settings": {CLOCK: {"zone": "cet"}, PREFERENCES: {"idle_timeout": "300"}}}
    assert commands_of(console.api) == commands_of(dataclasses.replace(console.api, record_file=None))


@pytest.mark.long
@pytest.mark.usefixtures("any_firmware")
def test_everything_at_once_comes_back_on_any_firmware(console, device):
    before = snapshot(device)
    console.run({path: page for settings, _ in ROUND_TRIPS.values() for path, page in settings.items()})
    console.remove({})
    assert snapshot(device) == before
