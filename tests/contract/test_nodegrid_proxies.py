"""The contract for the ``salt-proxy`` services, with a stand-in for systemd that keeps its state in files."""

import random
import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from saltext_estate.core.host import systemd
from saltext_estate.nodegrid.proxy import services
from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    Subject,
    assert_apply_equals_plan,
    assert_converged,
    leave_something_behind,
    listed,
    removals_in,
)

pytestmark = pytest.mark.xdist_group("contract of nodegrid.proxies")


def unit_of(device_id):
    return f"nodegrid-proxy-{device_id}.service"


class Services(Subject):
    system = "nodegrid.proxies"
    actions = ("create", "update", "delete")
    rounds = 2

    def __init__(self, estate, monkeypatch):
        self.estate = estate
        self.plan_path = estate.folder / "plan.json"
        self.root = estate.folder / "host"
        self._states = estate.folder / "systemd"
        self._calls = estate.folder / "systemctl.log"
        (self.root / "units").mkdir(parents=True)
        self._states.mkdir()
        self._calls.touch()
        monkeypatch.setattr(services, "_UNIT_FOLDER", self.root / "units")
        monkeypatch.setattr(services, "_CONFIG_FOLDER", self.root / "config")
        monkeypatch.setattr(systemd, "systemctl", self._systemctl)
        self.proxies = {"devices": ["edited", "kept"], "absent": ["old"], "program": sys.executable}
        self._records = estate.folder / "records"
        estate.add_minion("hub", {"nodegrid": {"proxies": self.proxies}}, estate_state_dir=str(self._records))
        self._log = []
        self._seen = self._files()

    def _systemctl(self, verb, *arguments, check=True):
        if verb == "daemon-reload":
            return None
        active = self._states / f"{arguments[-1]}.active"
        enabled = self._states / f"{arguments[-1]}.enabled"
        if verb == "show":
            state = "active" if active.exists() else "inactive"
            file_state = "enabled" if enabled.exists() else "disabled"
            return SimpleNamespace(stdout=f"ActiveState={state}\nUnitFileState={file_state}")
        with self._calls.open("a") as calls:
            print(arguments[-1], file=calls)
        if verb in ("restart", "enable"):
            (active if verb == "restart" else enabled).touch()
            return None
        for flag in [active] if verb == "stop" else [active, enabled]:
            flag.unlink(missing_ok=True)
        return None

    def _files(self):
        return {path: path.read_text() for path in self.root.rglob("*") if path.is_file()}

    def writes(self):
        files = self._files()
        changed = [path for path in files | self._seen if files.get(path) != self._seen.get(path)]
        for path in changed:
            device_id = re.search(r"extra-\d+", str(path))
            is_leftover = device_id and path not in files  # its files are part of its service's change
            name = f"service:{unit_of(device_id[0])}" if is_leftover else f"file:{path}"
            self._log.append(f"{self.system}:hub:{name}")
        self._log += [f"{self.system}:hub:service:{unit}" for unit in self._calls.read_text().split()]
        self._calls.write_text("")
        self._seen = files
        return list(self._log)

    def drift(self, action):
        self.writes()
        if action == "create":
            (self.root / "units" / unit_of("kept")).unlink(missing_ok=True)
        elif action == "update":
            (self._states / f"{unit_of('kept')}.enabled").unlink(missing_ok=True)
        else:
            (self.root / "units" / unit_of("old")).write_text("by hand")
        self._seen = self._files()

    def edit_pillar(self, rng):
        self.proxies["device_config"] = {"edited": {"timeout": rng.randrange(10**6)}}

    def start_again(self):
        for action in self.actions:
            self.drift(action)

    def extend_pillar(self, rng):
        earlier = dict(self.proxies)
        extra_ids = [f"extra-{rng.randrange(10**6)}" for _ in range(rng.randint(1, 3))]
        self.proxies |= {
            "devices": [*earlier["devices"], *extra_ids],
            "config": {"timeout": rng.randrange(99)},
        }

        def revert():
            self.proxies.clear()
            self.proxies |= earlier

        return revert

    def contents(self):
        return self._files(), sorted(self._states.iterdir())

    def lose_record(self):
        shutil.rmtree(self._records)

    def plan(self):
        plan = super().plan()
        assert not [change for change in listed(plan) if ":file:/etc/" in change["address"]]
        return plan


@pytest.fixture(scope="class")
def subject(class_estate):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield Services(class_estate, monkeypatch)


def test_a_plan_creates_and_removes_services(estate, monkeypatch):
    subject = Services(estate, monkeypatch)
    subject.drift("delete")
    plan = subject.plan()
    actions = {change["address"].rpartition(":")[2]: change["action"] for change in listed(plan)}
    assert (actions[unit_of("kept")], actions[unit_of("old")]) == ("create", "delete")
    assert listed(subject.apply()) == listed(plan)


def test_without_a_record_only_a_declared_service_is_taken_on(estate, monkeypatch):
    subject = Services(estate, monkeypatch)
    subject.apply_without_plan()
    subject.lose_record()
    subject.proxies["devices"] = ["kept"]
    (note,) = listed(subject.apply_without_plan(), "notes")
    assert "edited are neither in pillar nor on record" in note
    subject.proxies["devices"] = []
    (removal,) = removals_in(subject.plan())
    assert (removal["address"], removal["action"]) == (
        f"{subject.system}:hub:service:{unit_of('kept')}",
        "delete",
    )


def test_a_service_that_leaves_pillar_is_removed_by_a_saved_plan_and_by_nothing_else(estate, monkeypatch):
    subject = Services(estate, monkeypatch)
    subject.rounds = 1
    RemovalContract().test_a_revert_is_undone_by_a_saved_plan_and_by_nothing_else(subject)


@pytest.mark.long
def test_a_unit_that_was_replaced_by_hand_stays(estate, monkeypatch):
    subject = Services(estate, monkeypatch)
    leave_something_behind(subject, random.Random(0))
    units = list((subject.root / "units").glob(unit_of("extra-*")))
    for unit in units:
        unit.write_text("by hand")
    assert removals_in(assert_apply_equals_plan(subject)) == []
    assert {unit.read_text() for unit in units} == {"by hand"}
    assert_converged(subject)


@pytest.mark.long
class TestServices(ProviderContract):
    subject_class = Services


@pytest.mark.long
class TestRemovals(RemovalContract):
    pass
