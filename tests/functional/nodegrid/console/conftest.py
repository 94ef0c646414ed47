"""A unit with the lab's routers on ttyS1 to ttyS7, and pillar with their login."""

import re

import pytest

from estate_lab.nodegrid.access.dialects import DIALECTS
from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD, ROUTER_USERNAME
from estate_lab.nodegrid.access.routers import Router

LOGIN = {"username": ROUTER_USERNAME, "password": ROUTER_PASSWORD}
VERSION = "Lab OS, version 1.4\n{} uptime is 3 weeks, 2 days"

# All that the pack itself may run on a unit while it works on a console.
_OWN_COMMAND = re.compile(
    r"\.sessionpageout \S+|(show|cd) /\S*|connect|end[0-9a-f]{12}|exit|hostname|outlet_(status|cycle)"
)


@pytest.fixture
def device(make_device):
    return make_device(ports=8)


@pytest.fixture
def minion(connect, device):
    minion = connect(device)
    minion.pillar["nodegrid"]["console"] = dict(LOGIN)
    return minion


@pytest.fixture
def cable(device):
    """A function that puts a router on ttyS8, by default one that asks for the login, and returns it."""

    def cable_router(dialect="lab", hostname="r8", **options):
        router = Router(hostname, dialect=DIALECTS[dialect], **{**LOGIN, **options})
        device.serial_ports["ttyS8"].router = router
        return router

    return cable_router


def outputs(returned):
    return [entry["output"] for entry in returned["results"]]


def assert_unit_is_clean(minion, device):
    """Assert that no text for a router has run on the unit, and that its CLI serves the next job."""
    assert [command for command in device.commands if not _OWN_COMMAND.fullmatch(command)] == []
    assert minion.cli("hostname")[0]["output"] == "nodegrid\n"
