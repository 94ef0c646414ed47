"""Jobs on a real minion that is busy, restarted or dead, and through a master that is slow."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
import salt.config

from estate_lab.site import Site
from saltext_estate.core.errors import EstateError
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER, JobClient, Reply
from saltext_estate.core.waiting import Deadline
from tests.support import eventually

pytestmark = pytest.mark.xdist_group("jobs")

HOST = "host"
NOTE = 'echo ran >>"{0}/runs"'
HOLD = NOTE + '; until test -e "{0}/end"; do sleep 0.1; done'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("jobs")) as running:
        running.start_master()
        running.start_local_minion(HOST)
        running.wait_for([HOST])
        yield running


@pytest.fixture
def start(site, tmp_path):
    """Starts a shell command as a job, with some options of the master changed."""

    def run(command, seconds, options):
        opts = {**salt.config.master_config(str(site.root / "etc/master")), **options}
        given = {"cmd": command.format(tmp_path), "python_shell": True}
        return JobClient(opts).run([HOST], "cmd.run_all", Deadline(seconds), **given)[HOST]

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


def test_a_minion_that_misses_a_question_has_not_failed(site, start, tmp_path):
    """Salt's own client gives up after 5 s and one ``gather_job_timeout``."""
    job = start(HOLD)
    eventually((tmp_path / "runs").exists, 60)
    with suspended(psutil.Process(site.pid(HOST))):
        Deadline(17).sleep()
    (tmp_path / "end").touch()
    assert job.result().error == ""
    assert job.result().data["retcode"] == 0


def test_a_job_that_outlasts_its_deadline_is_told_from_a_silent_minion(start):
    assert start(HOLD, 1).result().error.startswith("No result after 1 s. The job may still run")


def test_a_job_that_a_slow_master_is_sent_again_runs_once(site, start, tmp_path):
    with suspended(*workers_of(site.pid("master"))):
        job = start(NOTE, publish_timeout=6)
        Deadline(8).sleep()
        assert not (tmp_path / "runs").exists()
    assert job.result().error == ""
    site.wait_for([HOST])
    eventually(lambda: site.run("salt", HOST, "saltutil.running", "--out=txt").stdout == f"{HOST}: []\n", 60)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_minion_that_has_lost_the_job_has_failed(site, start, tmp_path):
    job = start(HOLD, gather_job_timeout=2)
    eventually((tmp_path / "runs").exists, 60)
    site.restart(HOST)
    assert job.result() == Reply({}, NO_ANSWER)
    site.wait_for([HOST])


def test_a_dead_minion_is_silent_and_a_dead_master_is_an_error(site, start):
    site.stop(HOST)
    assert start(NOTE, gather_job_timeout=1).result() == Reply({}, NO_ANSWER)
    site.stop("master")
    with pytest.raises(EstateError, match=r"cmd\.run_all could not be published\. Is the master running\?"):
        start(NOTE).result()
