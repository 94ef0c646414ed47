"""The story of ``estate-lab demo --full`` at debug level, with a marker in every secret."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from estate_lab.infralib.google import Google
from estate_lab.systems import estate, estate_story
from tests.support import eventually
from tests.system.conftest import events_recorded
from tests.system.estate.full.markers import (
    Markers,
    declared_secrets,
    mark_host_secrets,
    mark_infralib_secrets,
    mark_kubernetes_secrets,
    mark_nodegrid_secrets,
    mark_notification_secret,
    written_files,
)
from tests.system.estate.full.runner_tour import run_every_runner
from tests.system.estate.full.secret_search import command_lines

DEBUG_LOGGING = {"log_level": "debug", "log_level_logfile": "debug"}


STORIES = [
    pytest.param(estate_story.build_estate, id="first apply"),
    pytest.param(estate_story.run_demo, id="whole demo", marks=pytest.mark.long),
]


@pytest.fixture(scope="package", params=STORIES)
def full_demo(request, hosts_can_run, tmp_path_factory):
    """Run a story and every runner. Yield the lab, the markers, and the content to search for them."""
    root = tmp_path_factory.mktemp("full")
    markers = Markers()
    output = []
    with ExitStack() as stack:
        google = stack.enter_context(Google(root / "google"))
        lab = stack.enter_context(estate.running(root, print, options=DEBUG_LOGGING, full=True))
        mark_nodegrid_secrets(lab, markers.new)
        mark_infralib_secrets(lab, markers.new, google)
        mark_host_secrets(lab, markers.new)
        stack.enter_context(mark_kubernetes_secrets(lab, markers.new))
        chat = stack.enter_context(mark_notification_secret(lab, markers.new))
        for field, value in declared_secrets(lab):
            if not any(marker in value for marker in markers):
                markers.new(field, value)
        stack.enter_context(events_recorded(lab.site))
        eventually(
            lambda: lab.site.wait_for(lab.minions) or "test.true" in (root / "events").read_text(), 120
        )

        def record_output(text):
            output.append(text)
            if not text.startswith(("[DEBUG", "[INFO")):
                print(text)

        with command_lines() as processes:
            request.param(lab, record_output, f"{estate_story.FIRST_PLAN_COMMAND} html=plan.html")
            output += run_every_runner(lab.site)
        for secret in lab.rancher.rancher.secrets():
            markers.setdefault(secret, "a token of Rancher's")
        for line in lab.deployd.ledger.read_text().splitlines():
            markers.new("a minted grant", line.rpartition(".")[2])
        places = written_files(lab) | {
            "output": "\n".join(output).encode(),
            "notifications": b"\n".join(request.body for request in chat.requests),
            "processes": b"\n".join(processes),
        }
        yield SimpleNamespace(lab=lab, markers=markers, places=places)
