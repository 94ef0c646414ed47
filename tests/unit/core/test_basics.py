import hashlib
import json
import logging
from pathlib import Path

import pytest

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io, locks
from saltext_estate.core.output import results, text_table
from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.salt_internals import proxy_startup
from saltext_estate.nodegrid.memory import DeviceMemory


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file_io.write_atomic(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        file_io.write_atomic(tmp_path / "file", "not bytes")
    assert [(file.read_bytes(), file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [
        (b"old", 0o600)
    ]


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "estate/nodegrid/con").mkdir(parents=True)
    return tmp_path / "estate/nodegrid/con/memory.json"


def test_memory_of_version_1_opens_with_the_same_digests(tmp_path, stored):
    stored.write_text('{"version": 1, "salt": "00", "facts": {"model": "NSR"}}')
    memory = DeviceMemory(tmp_path, "con")
    assert (memory.get("facts"), memory.digest("a", 1)) == (
        {"model": "NSR"},
        "53a69fd274a464ae29dc9b5d08ba7c5b",
    )


def test_damaged_memory_is_rebuilt_and_newer_memory_is_kept(tmp_path, stored):
    stored.write_text('{"version": 1, "fac')
    DeviceMemory(tmp_path, "con").put("facts", {"a": "b"})
    assert json.loads(stored.read_text()) == {"version": 1, "facts": {"a": "b"}}
    stored.write_text('{"version": 2}')
    with pytest.raises(EstateError, match="later saltext-estate"):
        DeviceMemory(tmp_path, "con").put("facts", {"a": "b"})


@pytest.mark.parametrize(
    ("status", "exits", "stops_orchestration"),
    [("ok", 0, False), ("failed", 1, True), ("changes", 3, False), ("pending", 4, True)],
)
def test_runner_status(status, exits, stops_orchestration):
    context = {}
    assert results.runner_return(context, lambda: results.Report(status, "", {}, []))["retcode"] == exits
    assert bool(context["retcode"]) is stops_orchestration


def test_a_runners_table():
    found = {"a": {"errors": [], "warnings": []}, "b": {"errors": ["one", "t\x1bwo"], "warnings": []}}
    report = results.Report("failed", "1 of 2", found, ["b"])
    assert text_table.render_report(results.runner_return({}, lambda: report)).splitlines() == [
        "TARGET  STATUS  ERRORS",
        "a       ok",
        "b       failed  one",
        "                t?wo",
        "",
        "failed: 1 of 2",
    ]


@pytest.mark.parametrize(
    ("salt", "python", "affected"),
    [
        ((3008, 3), (3, 11), True),
        ((3008, 2), (3, 11), False),
        ((3008, 6), (3, 12), False),
        ((3006, 30), (3, 10), False),
    ],
)
def test_the_start_up_workaround_is_for_affected_versions(salt, python, affected):
    assert proxy_startup.is_affected(salt, python) is affected


def test_the_start_up_workaround_leaves_other_processes_alone(monkeypatch):
    wrapper = proxy_startup.salt.utils.asynchronous.SyncWrapper
    monkeypatch.setattr(proxy_startup, "is_affected", lambda *versions: True)
    monkeypatch.setattr(wrapper, "_task_is_orphan", "original", raising=False)
    for is_proxy in (False, True):
        monkeypatch.setattr("salt.utils.platform.is_proxy", lambda answer=is_proxy: answer)
        proxy_startup.apply_workaround()
        assert (wrapper._task_is_orphan != "original") is is_proxy


@pytest.mark.parametrize(
    ("sort_keys", "spelling"), [(True, b'{"a": "/x", "b": [1]}'), (False, b'{"b": [1], "a": "/x"}')]
)
def test_stored_digests_keep_their_spelling(sort_keys, spelling):
    found = hashing.sha256_of_json({"b": [1], "a": Path("/x")}, sort_keys=sort_keys)
    assert found == hashlib.sha256(spelling).hexdigest()


def test_a_lock_that_is_held_gives_the_caller_s_error(tmp_path):
    second = locks.file_lock(tmp_path / "lock", 0, "Busy.")
    with locks.file_lock(tmp_path / "lock", 0, ""), pytest.raises(EstateError, match="Busy"), second:
        pass


def test_a_duty_that_fails_is_answered(tmp_path):
    def refuse():
        raise InputError("No.", changes={"a": 1})

    assert rpc.run_handler(refuse) == {
        "result": False,
        "comment": "No.",
        "changes": {"a": 1},
        "invalid": True,
    }
    lost = rpc.run_handler((tmp_path / "lost").read_text)
    assert lost == {"result": False, "comment": f"{tmp_path}/lost: No such file or directory."}


def test_salt_runs_warning_about_itself_is_dropped_and_other_leaks_are_not(caplog):
    results.runner_return({}, lambda: results.Report("ok", "", {}, []))
    for kind in ("Runner", "RunnerClient", "MasterMinion"):
        logging.getLogger("salt.runner").warning(f"unclosed {kind} <object>")
    assert caplog.messages == ["unclosed MasterMinion <object>"]
