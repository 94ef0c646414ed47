"""Jobs on a real minion that is busy, restarted or dead, and through a master that is slow."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
import salt.config

from estate_lab.site import Site
from saltext_estate.core.errors import EstateError
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER, JobClient, Reply, with_skipped_minions
from saltext_estate.core.waiting import Deadline
from tests.support import eventually

pytestmark = pytest.mark.xdist_group("jobs")

HOST = "host"
RECORD_RUN = 'echo ran >>"{0}/runs"'
RUN_UNTIL_RELEASED = RECORD_RUN + '; until test -e "{0}/end"; do sleep 0.1; done'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("jobs")) as running:
        running.start_master()
        running.start_local_minion(HOST)
        running.wait_for([HOST])
        yield running


@pytest.fixture
def start_job(site, tmp_path):
    """Return a function that starts a shell command as a job, with some options of the master changed."""

    def run(command, seconds, options):
        opts = {**salt.config.master_config(str(site.root / "etc/master")), **options}
        arguments = {"cmd": command.format(tmp_path), "python_shell": True}
        return JobClient(opts).run([HOST], "cmd.run_all", Deadline(seconds), **arguments)[HOST]

    with ThreadPoolExecutor(1) as pool:
        yield lambda command, seconds=240, **options: pool.submit(run, command, seconds, options)
        (tmp_path / "end").touch()


@contextmanager
def suspended(*processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def workers_of(master):
    for child in psutil.Process(master).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "MWorker-" in " ".join(child.cmdline()):
                yield child


def test_a_minion_that_misses_a_question_has_not_failed(site, start_job, tmp_path):
    """Salt's own client gives up after 5 s and one ``gather_job_timeout``."""
    job = start_job(RUN_UNTIL_RELEASED, gather_job_timeout=5)
    eventually((tmp_path / "runs").exists, 60)
    with suspended(psutil.Process(site.pid(HOST))):
        Deadline(11).sleep()
    (tmp_path / "end").touch()
    assert job.result().error == ""
    assert job.result().data["retcode"] == 0


def test_a_job_is_logged_without_its_arguments_values_or_its_return(start_job, caplog):
    caplog.set_level(logging.DEBUG, "saltext_estate")
    assert start_job("echo s3cret").result().data["stdout"] == "s3cret"
    log = "\n".join(record.message for record in caplog.records if record.name.startswith("saltext_estate"))
    assert "publishing cmd.run_all to ['host'], with arguments ['cmd', 'python_shell']" in log
    assert "host returned data" in log
    assert "s3cret" not in log


def test_a_job_that_outlasts_its_deadline_is_told_from_a_silent_minion(start_job):
    assert (
        start_job(RUN_UNTIL_RELEASED, 1)
        .result()
        .error.startswith("No result after 1 s. The job may still run")
    )


def test_a_job_that_a_slow_master_is_sent_again_runs_once(site, start_job, tmp_path):
    with suspended(*workers_of(site.pid("master"))):
        job = start_job(RECORD_RUN, publish_timeout=6)
        Deadline(8).sleep()
        assert not (tmp_path / "runs").exists()
    assert job.result().error == ""
    site.wait_for([HOST])
    eventually(lambda: site.run("salt", HOST, "saltutil.running", "--out=txt").stdout == f"{HOST}: []\n", 60)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_ping_finds_a_frozen_minion_and_not_a_busy_one(site, start_job, tmp_path):
    opts = salt.config.master_config(str(site.root / "etc/master"))
    start_job(RUN_UNTIL_RELEASED)
    eventually((tmp_path / "runs").exists, 60)
    assert JobClient(opts).find_silent([HOST]) == set()
    with suspended(psutil.Process(site.pid(HOST))):
        assert JobClient({**opts, "gather_job_timeout": 1}).find_silent([HOST]) == {HOST}


def test_a_skipped_minion_gets_only_the_jobs_of_other_runs(start_job, tmp_path):
    assert start_job(RECORD_RUN, **with_skipped_minions({}, [HOST])).result() == Reply({}, NO_ANSWER)
    assert start_job(RECORD_RUN).result().error == ""
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_minion_that_has_lost_the_job_has_failed(site, start_job, tmp_path):
    job = start_job(RUN_UNTIL_RELEASED, gather_job_timeout=2)
    eventually((tmp_path / "runs").exists, 60)
    site.restart(HOST)
    assert job.result() == Reply({}, NO_ANSWER)
    site.wait_for([HOST])


def test_a_dead_minion_is_silent_and_a_dead_master_is_an_error(site, start_job):
    site.stop(HOST)
    assert start_job(RECORD_RUN, gather_job_timeout=1).result() == Reply({}, NO_ANSWER)
    site.stop("master")
    with pytest.raises(EstateError, match=r"cmd\.run_all could not be published\. Is the master running\?"):
        start_job(RECORD_RUN).result()
