"""Right and wrong calls of a runner, by ``salt-run`` and in an orchestration."""

import pytest
import salt.config
import salt.loader
import salt.runner

from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, write_yaml
from saltext_estate.estate import selection
from tests.support import CLOCK, PASSWORD, login
from tests.system.conftest import Operator
from tools import reference

pytestmark = pytest.mark.xdist_group("calls")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("calls")) as running:
        running.start_master()
        yield running


@pytest.fixture
def device(site, emulator, addresses):
    added = emulator.add(Device("con", host=next(addresses), password=PASSWORD))
    nodegrid_pillar = {"settings": {CLOCK: {"zone": "europe|london"}}}
    write_yaml(site.pillar / "con.sls", {"proxy": login(added, site.root), "nodegrid": nodegrid_pillar})
    site.assign_pillar("con", "con")
    yield added
    emulator.remove(added)


@pytest.fixture(scope="module")
def runners(site):
    return salt.loader.runner(salt.config.master_config(str(site.root / "etc/master")))


def test_a_mistyped_argument_fails_and_runs_nothing(site, device):
    refused = Operator(site).runner("estate.apply", "tset=plain-Secret")
    assert (refused.code, refused.status, device.logins) == (1, "failed", 0)
    assert "no argument tset. Did you mean test?" in refused.summary
    assert "plain-Secret" not in refused.summary


@pytest.mark.parametrize(
    "argument", ["password=0123", "values={destination_port: 22:23}", "values={password: ab,x123}", "1.10"]
)
def test_an_argument_that_yaml_would_alter_is_refused(site, device, argument):
    refused = Operator(site).runner("nodegrid.call", "con", "set_settings", argument)
    assert (refused.code, device.logins, "YAML would alter" in refused.summary) == (1, 0, True)
    assert "123" not in refused.summary


def test_every_runner_refuses_a_wrong_call(runners):
    for name, _ in reference.functions("_runners"):
        refused = runners[name](unheard_of=True)
        assert (refused["retcode"], refused["summary"].partition(":")[0]) == (1, name)


def test_a_missing_argument_stops_an_orchestration(site, device):
    steps = {
        "first": {"salt.runner": [{"name": "nodegrid.upgrade"}]},
        "second": {"salt.runner": [{"name": "estate.apply"}, {"require": ["first"]}]},
    }
    write_yaml(site.root / "files/steps.sls", steps)
    orchestration = site.run("salt-run", "state.orchestrate", "steps")
    assert (orchestration.returncode, device.logins) == (1, 0)
    assert "missing a required argument: 'tgt'" in orchestration.stdout


def test_a_type_error_in_the_work_is_not_taken_for_success(site, device, monkeypatch):
    monkeypatch.setattr(selection, "run_checked", None)
    opts = salt.config.master_config(str(site.root / "etc/master"))
    with salt.runner.RunnerClient(opts) as client:
        job_return = client.cmd("estate.stages", print_event=False, full_return=True)
    assert (job_return["success"], job_return["retcode"]) == (False, 1)


@pytest.mark.parametrize(
    ("runner", "argument"), [("estate.plan", "save"), ("estate.plan", "html"), ("nodegrid.inventory", "csv")]
)
def test_a_runner_replaces_only_a_file_that_it_wrote(runners, device, tmp_path, runner, argument):
    file = tmp_path / "file"
    for foreign in ('{"version": 1}', "<!doctype html>\n<title>Home</title>", "id,host,password\n"):
        file.write_text(foreign)
        refused = runners[runner](**{argument: str(file)})
        assert (refused["retcode"], file.read_text(), device.logins) == (1, foreign, 0)
        assert f"{argument}: {file} exists, and is not " in refused["summary"]
    file.write_text("")
    for _ in range(2):
        assert runners[runner](**{argument: str(file)})["summary"].endswith(str(file))
