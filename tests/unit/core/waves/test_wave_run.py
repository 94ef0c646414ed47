import json
import os
import signal

import pytest

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.waves import claims
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey, WaveRun

WAVES = [["a"], {"hosts": ["b", "c", "d"], "batch": 2}, {"name": "last", "hosts": "e", "gate": "Ready?"}]


def settings(**given):
    findings = Diagnostics()
    return findings.value_or_raise(validation.load(Waves, {"waves": WAVES, **given}, "x", findings, None))


class World:
    """Hosts that are a number each."""

    def __init__(self, folder):
        self.folder, self.goal, self.now = folder, "2", dict.fromkeys("abcde", "1")
        self.batches, self.checks, self.lines, self.surveys = [], [], [], {}
        self.broken, self.sickens, self.before_apply = set(), set(), lambda hosts: None

    def survey(self, hosts, deadline):
        due = {host: {"v": self.goal} if self.now[host] != self.goal else {} for host in hosts}
        return {host: self.surveys.get(host, HostSurvey(self.goal, due[host])) for host in hosts}

    def apply(self, hosts, deadline):
        self.before_apply(hosts)
        self.batches.append("".join(hosts))
        self.now |= {host: self.goal for host in hosts if host not in self.broken}
        return {host: HostResult(host not in self.broken, "", {"v": self.goal}) for host in hosts}

    def check(self, hosts, deadline, final):
        self.checks.append(final)
        return {host: HostResult(host not in self.sickens, "checked") for host in hosts}

    def make(self, scope="m", **given):
        waves = settings(**given)
        tell = lambda what, line, data: self.lines.append(line)  # noqa: E731
        return WaveRun("x.run", scope, self.folder, waves, waves.assign_hosts(self.now, "x"), self, tell)

    def run(self, *approved, **given):
        return self.make(**given).execute(approved)

    def journals(self):
        return sorted(self.folder.glob("estate/runs/x.run/m/*"))


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def statuses(report):
    return [result["status"] for result in report.results.values()]


def test_batches_run_in_order_up_to_the_gate_and_a_rerun_goes_on(world):
    first = world.run()
    assert (first.status, world.batches) == ("pending", ["a", "bc", "d"])
    assert first.results["e"]["comment"] == "Ready?"
    second = world.run("last")
    assert (second.status, world.batches[3:]) == ("ok", ["e"])
    assert second.results["a"]["comment"] == "Changed earlier in this run."
    assert len(world.journals()) == 1
    assert (world.run().status, len(world.batches), len(world.journals())) == ("ok", 4, 2)


def test_a_dry_run_touches_and_stores_nothing(world):
    report = world.make().preview()
    assert (report.status, set(statuses(report))) == ("changes", {"would change"})
    assert (world.batches, list(world.folder.iterdir())) == ([], [])


@pytest.mark.parametrize("fault", ["broken", "sickens"])
@pytest.mark.parametrize(
    ("budget", "batches"), [(0, ["a", "bc"]), (1, ["a", "bc", "d", "e"]), ("19%", ["a", "bc"])]
)
def test_the_run_stops_over_its_budget_and_fails_within_it(world, fault, budget, batches):
    getattr(world, fault).add("b")
    report = world.run("last", failure_budget=budget)
    assert (report.status, report.failed, world.batches) == ("failed", ["b"], batches)


def test_a_failed_pilot_stops_the_run_whatever_the_budget(world):
    world.broken.add("a")
    assert statuses(world.run(failure_budget="100%")) == ["failed", *["waiting"] * 4]


def test_bad_input_on_the_last_host_stops_the_first(world):
    world.surveys["e"] = HostSurvey(error="pillar x: wrong", invalid=True)
    report = world.run("last")
    assert (report.status, report.failed, world.batches, world.journals()) == ("failed", ["e"], [], [])


def test_a_silent_host_fails_in_its_turn(world):
    world.surveys["c"] = HostSurvey(error="silent")
    assert statuses(world.run("last")) == ["changed", "changed", "failed", "waiting", "waiting"]


def test_an_approval_outlasts_a_failure_but_not_a_new_goal(world):
    world.broken.add("e")
    assert world.run("last").status == "failed"
    assert world.run().status == "failed"
    world.goal, world.broken = "3", set()
    assert (world.run().status, world.now["e"]) == ("pending", "1")


def test_only_a_gated_wave_can_be_approved(world):
    with pytest.raises(InputError, match=r"approve: lats is not a wave with a gate\. Did you mean last"):
        world.run("lats")


def test_no_batch_starts_after_the_deadline(world):
    report = world.run(deadline=1e-9)
    assert (report.status, world.batches) == ("failed", [])


def test_a_soak_ends_with_the_final_check(world, monkeypatch):
    monkeypatch.setattr("saltext_estate.core.waves.wave_run._HEALTH_CHECK_INTERVAL", 0)
    world.run(waves=[{"hosts": "a", "soak": 0.3}])
    assert world.checks[-1] is True
    assert set(world.checks[:-1]) == {False}


def test_a_killed_run_frees_its_hosts_and_its_torn_journal_resumes(world):
    if (child := os.fork()) == 0:
        world.before_apply = lambda hosts: hosts == ["d"] and os.kill(os.getpid(), signal.SIGKILL)
        world.run()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    world.now |= dict.fromkeys("abc", "2")
    (journal,) = world.journals()
    journal.write_bytes(journal.read_bytes() + b'{"event": "do')
    assert (world.run("last").status, world.batches) == ("ok", ["d", "e"])
    assert world.lines[0].startswith(f"Resuming run {journal.stem}")
    assert [json.loads(line) for line in journal.read_text().splitlines()][-1]["status"] == "ok"


def test_a_journal_from_a_later_release_is_refused(world):
    world.run()
    world.journals()[0].write_text('{"version": 2}\n')
    with pytest.raises(EstateError, match="later saltext-estate"):
        world.run()


def test_two_runs_cannot_hold_one_host(world):
    with claims.claim(world.folder / "estate/claims", ["d", "z"], "y.run"):
        with pytest.raises(EstateError, match=r"y\.run \(process \d+\) holds d\."):
            world.run()
        assert world.run(waves=["a"]).status == "ok"
    assert world.batches == ["a"]


def test_an_id_outranks_a_glob_and_a_star_takes_the_rest():
    waves = settings(waves=["qa-*", "dev-*", "*", {"hosts": ["dev-1", "gone"]}])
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
        settings(waves=waves).assign(["env-prod-1"], "x")
