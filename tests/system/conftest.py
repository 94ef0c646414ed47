"""Fixtures and helpers for tests that run real Salt commands."""

import json
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from estate_lab.hosts import image
from tests.support import skip_or_fail


@pytest.fixture(scope="session")
def hosts_can_run():
    """Skip the test, or fail it in CI, if this machine cannot start hosts in namespaces."""
    reason = image.unavailable_reason()
    if reason:
        skip_or_fail(reason)


@contextmanager
def events_recorded(site):
    """Write every event on the master's bus to the file ``events`` in the site's root, during the block."""
    with (
        (site.root / "events").open("w") as file,
        subprocess.Popen(
            ["salt-run", "state.event"], env=site.env, stdout=file, stderr=subprocess.DEVNULL
        ) as watcher,
    ):
        try:
            yield
        finally:
            watcher.kill()


class Operator:
    """Runs Salt commands against a site as a user would, and parses their output."""

    def __init__(self, site):
        self.site = site

    def call(self, minion, *args):
        """Run a function on one minion, and return the exit code, its return and the raw output."""
        process = self.site.run("salt", minion, *args, "--out=json", "-lquiet", timeout=900)
        return SimpleNamespace(
            code=process.returncode, data=json.loads(process.stdout)[minion], text=process.stdout
        )

    def apply(self, minion, *args):
        """Run ``state.apply``, and add the states and changes by id, and the comments of failed states."""
        # Otherwise salt gives up on a minion that is too busy to say that the job still runs.
        result = self.call(minion, "state.apply", *args, "--timeout=600")
        assert isinstance(result.data, dict), result.data
        result.states = {state["__id__"]: state for state in result.data.values()}
        result.changes = {
            state["__id__"]: state["changes"] for state in result.data.values() if state["changes"]
        }
        result.failures = "\n".join(
            state["comment"] for state in result.data.values() if state["result"] is False
        )
        return result

    def converge(self, minion, *args):
        """Apply and return the changes. Check that a dry run predicts them and a second run has none."""
        dry_run = self.apply(minion, *args, "test=True")
        real_run = self.apply(minion, *args)
        second_run = self.apply(minion, *args)
        assert (real_run.code, real_run.failures) == (0, "")
        assert dry_run.failures == ""
        assert {name for name, state in dry_run.states.items() if state["result"] is None} == set(
            real_run.changes
        )
        assert (second_run.code, second_run.changes) == (0, {})
        return real_run.changes

    def runner(self, *args):
        """Run ``salt-run``, and return the runner's report with the exit code and the progress lines."""
        process = self.site.run("salt-run", *args, "--out=json", "-lquiet", timeout=1800)
        return SimpleNamespace(code=process.returncode, progress=process.stderr, **json.loads(process.stdout))
