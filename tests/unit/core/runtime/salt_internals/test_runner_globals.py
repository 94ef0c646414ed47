"""Salt's own runner client must treat a wrapped runner as the original."""

from pathlib import Path
from unittest import mock

import pytest
import salt.config
import salt.runner

RUNNER = '''
from saltext_estate.core.errors import EstateError
from saltext_estate.core.runtime.runner_arguments import make_argument_checker
from saltext_estate.core.runtime.salt_internals import runner_globals

_checked = make_argument_checker("example", dict)


@_checked
def whoami(greeting="hello"):
    """Say who calls."""
    opts, user, tag = runner_globals.read_call_context(whoami)
    return {"greeting": greeting, "user": user, "tag": tag, "id": opts["id"], "module_user": __user__}


@_checked
def crash():
    try:
        raise EstateError("s3" + "cret")
    except EstateError:
        return len(1)
'''


@pytest.fixture(scope="module")
def call_runner(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    (folder / "runners").mkdir()
    (folder / "runners/example.py").write_text(RUNNER)
    config = {"id": "master", "root_dir": str(folder), "runner_dirs": [str(folder / "runners")]}
    opts = salt.config.apply_master_config(config) | {"conf_file": str(folder / "master")}
    Path(opts["cachedir"], "proc").mkdir(parents=True)
    client = salt.runner.RunnerClient(opts)

    def call(function, **kwargs):
        low = {"fun": function, "arg": [], "kwarg": kwargs, "__user__": "ann", "__tag__": "salt/run/1"}
        with mock.patch("salt.utils.event.SaltEvent.fire_event"):  # no master is listening
            return client.low(function, low, print_event=False, full_return=True)

    yield call
    if hasattr(client, "destroy"):  # Salt 3006 has none
        client.destroy()


def test_the_runners_module_learns_who_calls(call_runner):
    assert call_runner("example.whoami", greeting="hi")["return"] == {
        "greeting": "hi",
        "user": "ann",
        "tag": "salt/run/1",
        "id": "master",
        "module_user": "ann",
    }


def test_an_unknown_argument_reaches_the_packs_check(call_runner):
    report = call_runner("example.whoami", greting="hi")["return"]
    assert report["retcode"] == 1
    assert "there is no argument greting. Did you mean greeting?" in report["summary"]


def test_a_type_error_fails_the_job_with_its_line_and_without_its_causes(call_runner):
    job = call_runner("example.crash")
    assert job["success"] is False
    assert "example.crash aborted: object of type 'int' has no len()" in job["return"]
    assert "return len(1)" in job["return"]
    assert "s3cret" not in job["return"]
