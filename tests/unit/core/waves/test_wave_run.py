import json
import logging
import os
import signal

import pytest

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waves import claims
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import WaveRun

WAVES = [["a"], {"hosts": ["b", "c", "d"], "batch": 2}, {"name": "last", "hosts": "e", "gate": "Ready?"}]


def load_waves(**overrides):
    return validation.load_or_raise(Waves, {"waves": WAVES, **overrides}, "x")


class FakeFleet:
    """An executor whose hosts, a to e, have nothing but a version."""

    def __init__(self, folder):
        self.folder = folder
        self.goal = "2"
        self.versions = dict.fromkeys("abcde", "1")
        self.surveys = {}  # by host, in place of the true ones
        self.failing_change = set()
        self.failing_health_check = set()
        self.rolls_back = False
        self.before_apply = lambda hosts: None
        self.batches = []
        self.checks = []  # whether each health check was the final one
        self.lines = []  # of progress

    def upgrade_of(self, host):
        diff = describe_change(self.versions[host], self.goal)
        return [Change(Address("x", host, "package", "v"), Action.UPDATE, {"v": diff})]

    def survey(self, hosts, deadline):
        changes = {host: self.upgrade_of(host) if self.versions[host] != self.goal else [] for host in hosts}
        return {host: self.surveys.get(host, Result(changes=changes[host], goal=self.goal)) for host in hosts}

    def apply(self, hosts, deadline):
        self.before_apply(hosts)
        self.batches.append("".join(hosts))
        results = {
            host: Result(
                changes=self.upgrade_of(host), status="failed" if host in self.failing_change else "ok"
            )
            for host in hosts
        }
        self.versions |= {host: self.goal for host in hosts if host not in self.failing_change}
        return results

    def check(self, hosts, deadline, final):
        self.checks.append(final)
        failure = Result("checked", status="failed", rolled_back=self.rolls_back)
        return {host: failure if host in self.failing_health_check else Result("checked") for host in hosts}

    def new_run(self, scope="m", **overrides):
        waves = load_waves(**overrides)
        hosts = waves.assign_hosts(self.versions, "x")
        return WaveRun("x.run", scope, self.folder, waves, hosts, self, self.emit)

    def emit(self, kind, line, data):
        self.lines.append(line)

    def run(self, *approved, **overrides):
        return self.new_run(**overrides).execute(approved)

    def journals(self):
        return sorted(self.folder.glob("estate/runs/x.run/m/*"))


@pytest.fixture
def fleet(tmp_path):
    return FakeFleet(tmp_path)


def statuses(report):
    return [result["status"] for result in report.results.values()]


def test_batches_run_in_order_up_to_the_gate_and_a_rerun_goes_on(fleet):
    first = fleet.run()
    assert (first.status, fleet.batches) == ("pending", ["a", "bc", "d"])
    assert first.results["e"]["comment"] == "Ready?"
    second = fleet.run("last")
    assert (second.status, fleet.batches[3:]) == ("ok", ["e"])
    assert second.results["a"]["comment"] == "Changed earlier in this run."
    assert len(fleet.journals()) == 1
    assert (fleet.run().status, len(fleet.batches), len(fleet.journals())) == ("ok", 4, 2)


def test_a_dry_run_touches_and_stores_nothing(fleet):
    report = fleet.new_run().preview()
    assert (report.status, set(statuses(report))) == ("changes", {"would change"})
    assert (fleet.batches, list(fleet.folder.iterdir())) == ([], [])


@pytest.mark.parametrize("fault", ["failing_change", "failing_health_check"])
@pytest.mark.parametrize(
    ("budget", "batches"), [(0, ["a", "bc"]), (1, ["a", "bc", "d", "e"]), ("19%", ["a", "bc"])]
)
def test_the_run_stops_over_its_budget_and_fails_within_it(fleet, fault, budget, batches):
    getattr(fleet, fault).add("b")
    report = fleet.run("last", failure_budget=budget)
    assert (report.status, report.failed, fleet.batches) == ("failed", ["b"], batches)


def test_a_failed_pilot_stops_the_run_whatever_the_budget(fleet):
    fleet.failing_change.add("a")
    assert statuses(fleet.run(failure_budget="100%")) == ["failed", *["waiting"] * 4]


@pytest.mark.parametrize(("rolls_back", "changes"), [(False, {"v": {"old": "1", "new": "2"}}), (True, {})])
def test_a_host_reports_its_changes_unless_they_were_rolled_back(fleet, rolls_back, changes):
    fleet.failing_health_check.add("a")
    fleet.rolls_back = rolls_back
    assert fleet.run().results["a"]["changes"] == changes


def test_bad_input_on_the_last_host_stops_the_first(fleet):
    fleet.surveys["e"] = Result("pillar x: wrong", status="failed", invalid=True)
    report = fleet.run("last")
    assert (report.status, report.failed, fleet.batches, fleet.journals()) == ("failed", ["e"], [], [])


def test_a_silent_host_fails_in_its_turn(fleet):
    fleet.surveys["c"] = Result.failure("silent")
    assert statuses(fleet.run("last")) == ["changed", "changed", "failed", "waiting", "waiting"]


def test_an_approval_outlasts_a_failure_but_not_a_new_goal(fleet):
    fleet.failing_change.add("e")
    assert fleet.run("last").status == "failed"
    assert fleet.run().status == "failed"
    fleet.goal = "3"
    fleet.failing_change.clear()
    assert (fleet.run().status, fleet.versions["e"]) == ("pending", "1")


def test_only_a_gated_wave_can_be_approved(fleet):
    with pytest.raises(InputError, match=r"approve: lats is not a wave with a gate\. Did you mean last"):
        fleet.run("lats")


def test_no_batch_starts_after_the_deadline(fleet):
    report = fleet.run(deadline=1e-9)
    assert (report.status, fleet.batches) == ("failed", [])


def test_a_soak_ends_with_the_final_check(fleet, monkeypatch):
    monkeypatch.setattr("saltext_estate.core.waves.wave_run._HEALTH_CHECK_INTERVAL", 0)
    fleet.run(waves=[{"hosts": "a", "soak": 0.3}])
    assert fleet.checks[-1] is True
    assert set(fleet.checks[:-1]) == {False}


def test_a_killed_run_frees_its_hosts_and_its_torn_journal_resumes(fleet):
    child = os.fork()
    if child == 0:
        fleet.before_apply = lambda hosts: hosts == ["d"] and os.kill(os.getpid(), signal.SIGKILL)
        fleet.run()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    fleet.versions |= dict.fromkeys("abc", "2")
    (journal,) = fleet.journals()
    journal.write_bytes(journal.read_bytes() + b'{"event": "do')
    assert (fleet.run("last").status, fleet.batches) == ("ok", ["d", "e"])
    assert fleet.lines[0].startswith(f"Resuming run {journal.stem}")
    assert [json.loads(line) for line in journal.read_text().splitlines()][-1]["status"] == "ok"


def test_a_journal_from_a_later_release_is_refused(fleet):
    fleet.run()
    fleet.journals()[0].write_text('{"version": 2}\n')
    with pytest.raises(EstateError, match="later saltext-estate"):
        fleet.run()


def test_two_runs_cannot_hold_one_host(fleet):
    with claims.claim(fleet.folder / "estate/claims", ["d", "z"], "y.run"):
        with pytest.raises(EstateError, match=r"y\.run \(process \d+\) holds d\."):
            fleet.run()
        assert fleet.run(waves=["a"]).status == "ok"
    assert fleet.batches == ["a"]


def test_an_id_outranks_a_glob_and_a_star_takes_the_rest():
    waves = load_waves(waves=["qa-*", "dev-*", "*", {"hosts": ["dev-1", "gone"]}])
    assigned = waves.assign_hosts(["dev-1", "dev-2", "other", "qa-1"], "x")
    assert list(assigned.values()) == [["qa-1"], ["dev-2"], ["other"], ["dev-1", "gone"]]


@pytest.mark.parametrize(
    ("waves", "error"),
    [
        (["env-*", "env-prod-*"], "env-prod-1 matches both wave-1 and wave-2"),
        (["evn-qa-*", "*"], "no minion matches evn-qa-"),
        (["a", ["b", "a"]], "the host a appears twice"),
        ([{"hosts": "a", "batch": "half"}], "x:waves:0:batch: need a number of hosts"),
        ([{"host": "a"}], "x:waves:0:host: unknown key. Did you mean hosts"),
        ([{"hosts": "a", "gate": None}], "x:waves:0:gate: the key is empty"),
        ([{"hosts": "a", "gate": ""}], "x:waves:0:gate: the key is empty"),
        ([], "x:waves: the list is empty"),
    ],
)
def test_waves_that_could_mean_two_things_are_refused(waves, error):
    with pytest.raises(InputError, match=error):
        load_waves(waves=waves).assign_hosts(["env-prod-1"], "x")


def test_the_debug_log_gives_each_decision_and_nothing_that_a_host_returned(fleet, caplog):
    caplog.set_level(logging.DEBUG, "saltext_estate")
    fleet.goal = "s3cret"
    fleet.versions["a"] = fleet.goal
    fleet.surveys["c"] = Result.failure("it printed s3cret")
    fleet.failing_health_check.add("d")
    fleet.run(failure_budget=2)
    assert {
        "a needs no change, and is skipped",
        "b needs 1 change",
        "c failed its survey",
        "Skipping wave-1: it has no host to change",
        "Starting a batch of wave-2: ['b', 'c']",
        "d passed its change",
        "d failed its health check",
        "Failures so far: 2, with a budget of 2",
        "The gate of last has no approval for its present hosts and goals",
    } <= set(caplog.messages)
    assert "s3cret" not in caplog.text
