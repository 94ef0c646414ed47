"""What the pack reads about the Salt process that it runs in, checked against the installed Salt."""

import inspect
import logging
import socket
import sys
import tempfile

import pytest
import salt.config
import salt.runner
import salt.utils.event
import salt.utils.schedule
import salt.version

from saltext_estate.core.output import results
from saltext_estate.core.runtime.salt_internals import master_process


@pytest.mark.parametrize(
    ("program", "is_daemon"), [("salt-master", True), ("salt-api", True), ("salt-run", False)]
)
def test_the_options_name_the_program_that_loaded_them(tmp_path, monkeypatch, program, is_daemon):
    monkeypatch.setattr(sys, "argv", [f"/usr/bin/{program}"])
    opts = salt.config.apply_master_config({"id": "master", "root_dir": str(tmp_path)})
    assert master_process.runs_in_daemon(opts) is is_daemon


def test_the_scheduler_tags_its_jobs_differently_from_salt_run():
    assert 'tagify(jid, prefix="salt/scheduler/")' in inspect.getsource(salt.utils.schedule.Schedule)
    assert master_process.is_scheduled_job(salt.utils.event.tagify("123", prefix="salt/scheduler/"))
    assert not master_process.is_scheduled_job(salt.utils.event.tagify("123", prefix="run"))


def test_salt_sends_events_to_that_socket():
    # The path of tmp_path is too long for a socket.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        opts = salt.config.apply_master_config({"id": "master", "root_dir": folder}) | {"sock_dir": folder}
        listener.bind(str(master_process.event_socket_path(opts)))
        listener.listen()
        listener.settimeout(30)
        with salt.utils.event.get_master_event(opts, folder, listen=False) as bus:
            bus.fire_event({}, "estate/example")
        with listener.accept()[0] as connection:
            assert b"estate/example" in connection.recv(4096)


def test_salt_3008_warns_of_unclosed_runner_clients_in_these_words():
    warns = 'f"unclosed {type(self).__name__} ' in inspect.getsource(salt.runner.RunnerClient)
    assert warns or salt.version.__version_info__[0] < 3008


def test_salt_runs_warning_about_itself_is_dropped_and_other_leaks_are_not(caplog):
    results.runner_return({}, lambda: results.Report("ok", "", {}, []))
    for class_name in ("Runner", "RunnerClient", "MasterMinion"):
        logging.getLogger("salt.runner").warning(f"unclosed {class_name} <object>")
    assert caplog.messages == ["unclosed MasterMinion <object>"]
