"""The contract for Nodegrids that the master reaches itself, and what is particular to their plans."""

import copy
import itertools
import random

import pytest

from estate_lab.nodegrid.device import Device
from saltext_estate.core.errors import PlanExceededError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.context import Allowed, PlanContext
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.fleet.operations.convergence import converge_licenses_and_settings
from saltext_estate.nodegrid.removal.record_file import RecordFile
from saltext_estate.nodegrid.transport.connection import Connection
from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    Subject,
    actions_by_address,
    assert_converged,
    comments,
    leave_something_behind,
    listed,
)
from tests.support import (
    ACCOUNTS,
    CLOCK,
    INPUT,
    LICENCE,
    PASSWORD,
    PREFERENCES,
    SERVERS,
    SERVICES,
    SNMP,
    login,
    snapshot,
)

pytestmark = pytest.mark.xdist_group("contract of nodegrid")

BOB = f"{ACCOUNTS}/bob"
GUEST = f"{ACCOUNTS}/guest"
RULE = f"{INPUT}/0"


class Console(Subject):
    """Its first apply has three writes: the licence, the ordinary settings, and the firewall."""

    system = "nodegrid"
    actions = ("create", "update", "delete")
    rounds = 1

    def __init__(self, estate, device):
        self.estate = estate
        self.plan_path = estate.folder / "plan.json"
        self.device = device
        self.settings = {
            CLOCK: {"zone": "utc-3"},
            PREFERENCES: {"idle_timeout": "600"},
            BOB: {"password": "bobs-Secret-7", "user_group": "admin"},
            INPUT: [{"target": "ACCEPT", "description": "all"}],
        }
        nodegrid = {"settings": self.settings, "absent": [GUEST], "licenses": [LICENCE]}
        estate.pillar["con-1"] = {"proxy": login(device, estate.folder), "nodegrid": nodegrid}
        self._numbers = itertools.count(10)
        self._log = []
        self._command_count = 0
        self._import_count = 0

    def writes(self):
        paths = [line.split()[0] for line in self.device.imported[self._import_count :]]
        for command in self.device.commands[self._command_count :]:
            if command.startswith("delete "):
                paths.append("/".join(command.split()[1:]))
            elif command.startswith("set license_key"):
                self._log.append("nodegrid:con-1:license:nodegrid:licenses:0")
        self._log += [f"nodegrid:con-1:setting:{path}" for path in paths]
        self._import_count = len(self.device.imported)
        self._command_count = len(self.device.commands)
        return list(self._log)

    def drift(self, action):
        if action == "create":
            self.device.tree.find(["local_accounts"]).children.pop("bob", None)
        elif action == "update":
            self.device.settings[CLOCK]["zone"] = "utc"
        else:
            self.device.settings[GUEST] = {"user_group": "user"}

    def edit_pillar(self, rng):
        self.settings[PREFERENCES]["idle_timeout"] = str(rng.randrange(1000, 9000))

    def start_again(self):
        for action in self.actions:
            self.drift(action)
        self.device.settings[RULE]["description"] = "by hand"
        self.device.tree.find(["license"]).children.clear()

    def kill_points(self):
        return [2]

    def extend_pillar(self, rng):
        """Each addition is new, since a forgotten one stays on the device."""
        number = next(self._numbers)
        telnet = "enable_telnet_service_to_nodegrid"
        server = {"method": "radius", "remote_server": f"r{number}", "status": "disabled"}
        additions = {
            "/settings/authorization/user/devices/ttyS1": {"session": rng.choice(["read-only", "no_access"])},
            "/settings/devices/ttyS2/access": {"allow_telnet_protocol": "yes", "telnet_port": f"70{number}"},
            f"/settings/hosts/192.0.2.{number}": {"ip_address": f"192.0.2.{number}"},
            CLOCK: {"server": f"ntp{number}.example.com", "zone": "cet"},
            INPUT: [*self.settings[INPUT], {"protocol": "tcp", "destination_port": f"80{number}"}],
            PREFERENCES: {**self.settings[PREFERENCES], "enable_banner": "yes", "banner": f"No. {number}"},
            SERVERS: [server],
            SERVICES: {telnet: "no" if self.device.settings[SERVICES][telnet] == "yes" else "yes"},
        }
        original = copy.deepcopy(self.settings)
        self.settings.update(rng.sample(sorted(additions.items()), rng.randint(4, len(additions))))
        self.settings[f"/settings/authorization/team{number}/profile"] = {"shell_access": "yes"}
        self.settings[f"{ACCOUNTS}/eve{number}"] = {
            "password": "eves-Secret-8",
            "user_group": f"team{number}",
        }

        def revert():
            self.settings.clear()
            self.settings.update(original)

        return revert

    def contents(self):
        return snapshot(self.device)

    def lose_record(self):
        RecordFile(self.estate.opts, "con-1").path.unlink()


class ConsoleAtLength(Console):
    rounds = 10

    def kill_points(self):
        return itertools.count(1)


@pytest.fixture(scope="class")
def subject(request, class_estate, emulator, addresses):
    device = emulator.add(Device("con-1", host=next(addresses), password=PASSWORD, ports=4))
    yield request.cls.subject_class(class_estate, device)
    emulator.remove(device)


class TestConsole(ProviderContract):
    subject_class = Console


class TestConsoleRemovals:
    subject_class = Console
    test_a_revert_is_undone = RemovalContract.test_a_revert_is_undone_by_a_saved_plan_and_by_nothing_else


@pytest.mark.long
class TestConsoleAtLength(ProviderContract):
    subject_class = ConsoleAtLength


@pytest.mark.long
class TestConsoleRemovalsAtLength(RemovalContract):
    subject_class = ConsoleAtLength

    @pytest.mark.parametrize("write_number", [1, 2, 3])
    def test_after_a_kill_a_rerun_finishes_the_removals(self, subject, write_number):
        contents = leave_something_behind(subject, random.Random(write_number))
        subject.plan()
        subject.apply_killed(write_number)
        rerun = subject.apply()
        assert (rerun.status, subject.contents()) == ("ok", contents), comments(rerun)
        assert_converged(subject)


def test_a_plan_shows_an_account_as_new_and_leaves_out_a_dead_device(estate, device, make_device, emulator):
    console = Console(estate, device)
    dead_device = make_device()
    estate.pillar["dead"] = {"proxy": login(dead_device, estate.folder)}
    emulator.call(dead_device.power, False)
    firmware = {"version": "6.0.5", "image": "salt://v6.0.5.iso", "sha256": "0" * 64}
    estate.merge_pillar("con-1", {"nodegrid": {"firmware": firmware}})
    plan = console.plan()
    changes = {change["address"].removeprefix("nodegrid:con-1:setting:"): change for change in listed(plan)}
    assert (plan.failed, changes[RULE]["disruptive"]) == (["nodegrid:dead"], True)
    assert (changes[BOB]["action"], list(changes[BOB]["attributes"])) == (
        "create",
        ["password", "user_group"],
    )
    assert plan.results["nodegrid:con-1"]["notes"] == [
        "Firmware 5.8.2 stays until nodegrid.upgrade moves it to 6.0.5."
    ]
    assert not [secret for secret in ("Secret-", LICENCE) if secret in console.plan_path.read_text()]
    applied = console.apply()
    assert actions_by_address(applied) == actions_by_address(plan), comments(applied)
    assert applied.results["nodegrid:dead"]["status"] == "skipped"


def test_a_mistyped_pillar_id_does_not_take_devices_out_of_their_waves(estate, device):
    Console(estate, device)
    estate.pillar["master"] = {"estate": {"stages": {"one": {"system": "nodegrid", "pillar_id": "prdo"}}}}
    assert "stages:one:pillar_id: the pillar of prdo has no nodegrid:" in estate.run("estate.plan").summary


class Worker:
    """What a worker thread does for one device, without the waves' survey before it."""

    def __init__(self, device, folder):
        self.device = device
        self.secrets = {}
        self.nodegrid = {}
        self.connection = Connection(folder, "con-1", forks=False)
        pillar = {"nodegrid": self.nodegrid}
        self._api = Nodegrid(self.connection, login(device, folder), pillar, self.secrets.get, None, list)
        self._allowed = None

    def plan(self, **nodegrid):
        self.nodegrid.update(nodegrid)
        with context.activate(PlanContext(b"key")):
            changes = converge_licenses_and_settings(self._api, test=True).changes
        self._allowed = Allowed(
            frozenset(value for change in changes for value in change.fingerprints.values())
        )
        return changes

    def apply(self):
        with context.activate(PlanContext(b"key", self._allowed)):
            return converge_licenses_and_settings(self._api, test=False).changes

    def apply_unchecked(self):
        converge_licenses_and_settings(self._api, test=False)

    def assert_refused(self):
        settings = snapshot(self.device)
        with pytest.raises(PlanExceededError):
            self.apply()
        assert snapshot(self.device) == settings


@pytest.fixture
def worker(device, tmp_path):
    worker = Worker(device, tmp_path)
    yield worker
    worker.connection.close()


def test_a_secret_that_has_changed_in_its_store_is_refused_and_so_is_the_licence(worker):
    worker.secrets["sdb://store/bob"] = "first-Secret-1"
    worker.plan(settings={BOB: {"password": "sdb://store/bob", "user_group": "user"}}, licenses=[LICENCE])
    worker.secrets["sdb://store/bob"] = "second-Secret-2"
    worker.assert_refused()


def test_a_namesake_of_an_item_to_delete_is_safe(worker, device):
    device.settings[GUEST] = {"user_group": "user"}
    worker.plan(absent=[GUEST])
    device.settings[GUEST] = {"user_group": "admin"}
    worker.assert_refused()


@pytest.mark.parametrize(
    "nodegrid", [{"settings": {RULE: {"target": "LOG"}}}, {"settings": {INPUT: []}, "prune": [INPUT]}]
)
def test_a_rule_that_has_moved_to_a_planned_position_is_safe(worker, device, nodegrid):
    device.settings[RULE] = {"description": "planned"}
    worker.plan(**nodegrid)
    device.settings[RULE] = {"description": "another"}
    worker.assert_refused()


def test_two_communities_are_told_apart_though_their_addresses_are_masked(worker, device):
    def declare(*names):
        return {SNMP: [{"community": name, "source": "192.0.2.1"} for name in names]}

    changes = worker.plan(settings=declare("hush", "quiet"))
    assert len({change.address for change in changes}) == 2
    assert "hush" not in repr(changes)
    worker.nodegrid["settings"] = declare("other")
    worker.assert_refused()
    for names in (["hush"], ["hush", "quiet"]):  # as after a kill, when the second has the first's address
        worker.nodegrid["settings"] = declare(*names)
        assert len(worker.apply()) == 1


def test_the_plan_is_checked_again_after_a_conflict(worker, device):
    device.settings[RULE] = {"description": "planned"}
    worker.plan(settings={INPUT: []}, prune=[INPUT])
    device.rival = {f"{INPUT}/1": {"target": "LOG"}}
    device.faults.rival_before = "config_start"
    device.faults.skipped_matches = 2  # those around the export
    with pytest.raises(PlanExceededError) as refusal:
        worker.apply()
    assert [change.address.name for change in refusal.value.unplanned] == [f"{INPUT}/1"]
    assert len(device.items(INPUT)) == 2


def test_checking_sends_no_further_command(worker, device):
    worker.plan(settings={CLOCK: {"zone": "utc-3"}})
    device.commands.clear()
    worker.apply()
    checked_commands = list(device.commands)
    device.settings[CLOCK]["zone"] = "utc"
    device.commands.clear()
    worker.apply_unchecked()
    assert checked_commands == device.commands
