import json
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from estate_lab.hosts import image
from tests.support import skip_or_fail


@pytest.fixture(scope="session")
def hosts_can_run():
    if reason := image.unavailable_reason():
        skip_or_fail(reason)


@contextmanager
def events_recorded(site):
    """Meanwhile, whatever crosses the master's bus goes to the file ``events`` in the site's root."""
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
    """The commands that a user types, with their output parsed."""

    def __init__(self, site):
        self.site = site

    def call(self, minion, *args):
        done = self.site.run("salt", minion, *args, "--out=json", "-lquiet", timeout=900)
        return SimpleNamespace(code=done.returncode, data=json.loads(done.stdout)[minion], text=done.stdout)

    def apply(self, minion, *args):
        ret = self.call(minion, "state.apply", *args)
        assert isinstance(ret.data, dict), ret.data
        ret.states = {state["__id__"]: state for state in ret.data.values()}
        ret.changes = {state["__id__"]: state["changes"] for state in ret.data.values() if state["changes"]}
        ret.failures = "\n".join(state["comment"] for state in ret.data.values() if state["result"] is False)
        return ret

    def converge(self, minion, *args):
        """Apply, check that a dry run foretold the steps and that a second run is idle."""
        dry, real, again = (
            self.apply(minion, *args, "test=True"),
            self.apply(minion, *args),
            self.apply(minion, *args),
        )
        assert (real.code, real.failures) == (0, "")
        assert dry.failures == ""
        assert {name for name, state in dry.states.items() if state["result"] is None} == set(real.changes)
        assert (again.code, again.changes) == (0, {})
        return real.changes

    def runner(self, *args):
        done = self.site.run("salt-run", *args, "--out=json", "-lquiet", timeout=1800)
        return SimpleNamespace(code=done.returncode, progress=done.stderr, **json.loads(done.stdout))
