import json
import multiprocessing
import os
import signal

import pytest

from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import run_history
from saltext_estate.estate.history import listing, terminal

OK_REPORT = Report("ok", "done", {}, [])


@pytest.fixture
def opts(tmp_path):
    return {"cachedir": str(tmp_path)}


def record_run(opts, runner="x.run", work=lambda: OK_REPORT, user="ann", **arguments):
    return run_history.RunRecorder(opts, user, runner, **arguments).wrap(work)()


def list_runs(opts, limit=20, runner=None):
    return list(listing.list_runs(opts, limit, runner).results.values())


def test_a_run_is_running_until_it_is_killed(opts):
    context = multiprocessing.get_context("fork")
    started = context.Event()
    process = context.Process(
        target=record_run, args=(opts, "x.run", lambda: (started.set(), signal.pause()))
    )
    process.start()
    try:
        assert started.wait(30)
        assert list_runs(opts)[0]["status"] == "running"
    finally:
        process.kill()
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


def test_only_the_newest_are_kept(opts, monkeypatch):
    monkeypatch.setattr(run_history, "MAX_RECORDS", 2)
    for name in "abc":
        record_run(opts, name)
    assert [run["runner"] for run in list_runs(opts)] == ["c", "b"]
