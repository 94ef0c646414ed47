"""Plugins, hooks and fixtures that apply to every test."""

import itertools
import os
import shutil
import signal
import tempfile

import hypothesis
import pytest
import salt._logging
from saltfactories.plugins.event_listener import EventListener

from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from tests.support import PASSWORD, skip_or_fail

pytest_plugins = [
    "tests.reporting",
    "tests.scheduling",
    "tests.functional.nodegrid.fleet_bed",
    "tests.functional.infralib.testbed",
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    session.config.pluginmanager.get_plugin("saltfactories-log-server").log_host = "127.0.0.1"
    # Salt holds back log records until a daemon configures logging, and prints them at exit.
    salt._logging.shutdown_temp_handler()
    # A shell's background job ignores Ctrl-C, and so would every command that a test starts and interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Without credentials, the clouds' libraries would ask the metadata address.
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}


@pytest.fixture(scope="session")
def emulator():
    """The SSH server that hosts every emulated Nodegrid of this test process."""
    with Emulator() as server:
        yield server


@pytest.fixture(scope="session")
def addresses():
    """Loopback addresses that no other test process uses, so that a freed port can be bound again."""
    pid = os.getpid()
    return (f"127.{pid % 200 + 20}.{number // 250}.{number % 250 + 2}" for number in itertools.count())


@pytest.fixture
def make_device(emulator, addresses):
    """A function that adds an emulated Nodegrid for the duration of the test."""
    devices = []

    def make(**options):
        options = {"name": f"unit-{len(devices)}", "host": next(addresses), "password": PASSWORD, **options}
        options.setdefault("ports", 4)  # fewer than any model has, which keeps exports short
        devices.append(emulator.add(Device(**options)))
        return devices[-1]

    yield make
    for device in devices:
        emulator.remove(device)


@pytest.fixture
def device(make_device):
    return make_device()


@pytest.fixture(scope="session")
def need():
    """A function that skips the test, or fails it in CI, if a program is not installed."""

    def require_program(name):
        if not shutil.which(name):
            skip_or_fail(f"{name} is not installed")

    return require_program


@pytest.fixture(scope="session")
def salt_factories_config():
    """
    Give pytest-salt-factories a short, private root folder.

    Its default is the whole temporary folder, and pytest's folder is too long for a socket's path.
    """
    with tempfile.TemporaryDirectory(prefix="salt-", ignore_cleanup_errors=True) as root:
        yield {"log_server_host": "127.0.0.1", "start_timeout": 180, "root_dir": root}


@pytest.fixture(scope="session")
def event_listener():
    """Bind the plugin's event listener to loopback. By default it listens on every address."""
    listener = EventListener()
    listener.host = "127.0.0.1"
    listener.address = f"tcp://127.0.0.1:{listener.port}"
    with listener:
        yield listener
