import json
import multiprocessing
import os
import signal
from contextlib import contextmanager

import pytest

from saltext_estate.core.notifications import notifier
from saltext_estate.core.output import change_log
from saltext_estate.core.output.change_log import LoggedChange
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import run_history, salt_jobs
from saltext_estate.core.waves import journal
from saltext_estate.estate.history import listing, terminal
from tests.unit.core.waves.test_wave_run import FakeFleet

OK_REPORT = Report("ok", "done", {}, [])


@pytest.fixture
def opts(tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "render_master_pillar", lambda opts: {})
    return {"cachedir": str(tmp_path)}


def record_run(opts, runner="x.run", work=lambda: OK_REPORT, user="ann", **arguments):
    return run_history.RunRecorder(opts, user, runner, **arguments).wrap(work)()


def list_runs(opts, limit=20, runner=None, target=None):
    return list(listing.list_runs(opts, limit, runner, target).results.values())


def record_changes(opts, addresses, runner="x.run"):
    def work():
        change_log.append(change_log.MADE, {address: [LoggedChange(address)] for address in addresses})
        return OK_REPORT

    record_run(opts, runner, work)


def outcomes(run):
    return {change["address"].split(":")[1]: change["outcome"] for change in run["changes"]}


@contextmanager
def running_elsewhere(opts):
    """Yield another process in which a run is recorded, and then kill it."""
    context = multiprocessing.get_context("fork")
    started = context.Event()
    process = context.Process(
        target=record_run, args=(opts, "x.run", lambda: (started.set(), signal.pause()))
    )
    process.start()
    try:
        assert started.wait(30)
        yield process
    finally:
        process.kill()


def test_a_run_is_running_until_it_is_killed(opts):
    with running_elsewhere(opts) as process:
        assert list_runs(opts)[0]["status"] == "running"
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # leaves it a zombie
    assert (list_runs(opts)[0]["status"], list_runs(opts)[0]["seconds"]) == ("interrupted", None)
    process.join(30)
    (path,) = run_history.record_paths(opts)
    record_with_reused_pid = json.loads(path.read_text())
    record_with_reused_pid["process"]["pid"] = os.getpid()
    path.write_text(json.dumps(record_with_reused_pid))
    assert list_runs(opts)[0]["status"] == "interrupted"


@pytest.mark.parametrize(("raised", "status"), [(KeyboardInterrupt, "interrupted"), (ValueError, "failed")])
def test_an_exception_ends_the_record_without_its_text(opts, raised, status):
    def work():
        raise raised("a-Secret-1")

    with pytest.raises(raised):
        record_run(opts, work=work)
    assert list_runs(opts)[0]["status"] == status
    assert "Secret" not in run_history.record_paths(opts)[0].read_text()


def test_a_history_that_cannot_be_written_stops_no_run(opts, tmp_path, caplog):
    (tmp_path / "estate").touch()
    assert record_run(opts, part_of=1) == OK_REPORT
    assert "cannot be written" in caplog.text


@pytest.mark.parametrize(
    "text",
    ["", "[1]", '{"version": 1}', '{"version": 2}', '{"version": 1, "status": "running", "process": 3}'],
)
def test_a_damaged_record_hides_no_other(opts, text):
    record_run(opts)
    record_run(opts)
    run_history.record_paths(opts)[0].write_text(text)
    assert [run["status"] for run in list_runs(opts)] == ["unreadable", "ok"]
    report = listing.list_runs(opts, 20, None)._asdict()
    assert max(map(len, terminal.render(report).split("\n"))) <= 110


def test_a_stage_is_under_its_apply_and_has_its_user(opts):
    def stage():
        return record_run(opts, "estate.stage", user="UNKNOWN", part_of=os.getpid(), stage="vms")

    record_run(opts, "estate.apply", stage, user="sudo_bob")
    record_run(opts, "infralib.run")
    (apply,) = list_runs(opts, 1, "estate")
    assert [(stage_run["user"], stage_run["arguments"]) for stage_run in apply["stages"]] == [
        ("sudo_bob", {"stage": "vms"})
    ]
    assert [run["runner"] for run in list_runs(opts, 1)] == ["infralib.run"]
    assert [run["runner"] for run in list_runs(opts, runner="estate.stage")] == ["estate.stage"]


def test_a_stage_cannot_take_the_user_of_an_apply_that_did_not_start_it(opts):
    with running_elsewhere(opts) as process:
        record_run(opts, "estate.stage", user="eve", part_of=process.pid)
    process.join(30)
    assert [run["user"] for run in list_runs(opts)] == ["eve", "ann"]


def test_only_the_newest_are_kept(opts, monkeypatch):
    monkeypatch.setattr(run_history, "MAX_RECORDS", 2)
    for name in "abc":
        record_changes(opts, ["x:a"], name)
    assert [run["runner"] for run in list_runs(opts)] == ["c", "b"]
    assert len(list(run_history.record_paths(opts)[0].parent.iterdir())) == 4


def test_a_killed_run_keeps_its_changes_and_marks_the_batch_that_had_started(opts, tmp_path):
    fleet = FakeFleet(tmp_path)
    fleet.before_apply = lambda hosts: "b" in hosts and os.kill(os.getpid(), signal.SIGKILL)
    process = multiprocessing.get_context("fork").Process(target=record_run, args=(opts, "x.run", fleet.run))
    process.start()
    process.join(30)
    with run_history.change_log_path(run_history.record_paths(opts)[0]).open("a") as file:
        file.write('{"outcome": "ma')
    (run,) = list_runs(opts)
    assert (run["status"], outcomes(run)) == (
        "interrupted",
        {"a": "made", "b": "unconfirmed", "c": "unconfirmed"},
    )


def test_a_failed_run_tells_apart_what_was_made_rolled_back_refused_and_lost(opts, tmp_path):
    fleet = FakeFleet(tmp_path)
    fleet.rolls_back = True
    fleet.failing_health_check.add("b")
    failures = {
        "c": Result.failure("It was refused."),
        "d": Result.failure(salt_jobs.NO_ANSWER),
        "e": Result(status="failed", rolled_back=True),
    }
    apply = fleet.apply
    fleet.apply = lambda hosts, deadline: {
        host: failures.get(host, result) for host, result in apply(hosts, deadline).items()
    }
    record_run(opts, work=lambda: fleet.run(waves=["a", ["b", "c", "d", "e"]], failure_budget="100%"))
    assert outcomes(list_runs(opts)[0]) == {
        "a": "made",
        "b": "rolled back",
        "d": "unconfirmed",
        "e": "rolled back",
    }


def test_a_gate_keeps_its_approver_when_someone_else_resumes(opts, tmp_path):
    fleet = FakeFleet(tmp_path)
    fleet.failing_change.add("e")
    record_run(opts, work=lambda: fleet.run("last"), user="ann")
    record_run(opts, work=fleet.run, user="bob")
    assert [(run["user"], run["approvals"]) for run in list_runs(opts)] == [
        (user, [{"of": "gate last", "by": "ann"}]) for user in ("bob", "ann")
    ]
    entries = journal.read_entries(fleet.journals()[0])
    assert [entry["user"] for entry in entries if "user" in entry] == ["ann", "bob"]


@pytest.mark.parametrize(
    ("target", "matches"),
    [
        ("a", "012"),
        ("x:*-1", "3"),
        ("y:*,b-1", "23"),
        ("x:a:file:/f-1", "0"),
        ("y:a:file:/any", "2"),
        ("c", ""),
    ],
)
def test_a_target_selects_changes_and_the_runs_that_have_them(opts, target, matches):
    addresses = ["x:a:file:/f-1", "x:a:file:/g:h", "y:a", "x:b-1:file:/f-1"]
    record_changes(opts, addresses)
    record_run(opts)
    listed = [[change["address"] for change in run["changes"]] for run in list_runs(opts, 1, target=target)]
    assert listed == ([[addresses[int(index)] for index in matches]] if matches else [])


def test_the_table_counts_the_changes_of_a_big_run_unless_they_are_targeted(opts):
    record_changes(opts, [f"x:con-{number}:file:/f" for number in range(5000)])
    table = terminal.render(listing.list_runs(opts, 20, None)._asdict())
    assert (len(table.split("\n")) < 15, "5000 changes: 5000 made" in table) == (True, True)
    assert terminal.render(listing.list_runs(opts, 20, None, "con-4?")._asdict()).count(":file:") == 10
