"""Constants and helpers that several test modules use."""

import os
from pathlib import Path

import pytest

from saltext_estate.core.waiting import Deadline, retry_until

ROOT = Path(__file__).parent.parent
PASSWORD = "first-Secret-41"
NEW_PASSWORD = "second-Secret-52"
LICENCE = "AAAAA-BBBBB-CCCCC-D0CK3"

ACCOUNTS = "/settings/local_accounts"
CLOCK = "/settings/date_and_time"
ETH0 = "/settings/network_connections/ETH0"
INPUT = "/settings/ipv4_firewall/chains/INPUT"
NETWORK = "/settings/network_settings"
POLICY = "/settings/ipv4_firewall/policy"
PREFERENCES = "/settings/system_preferences"
SERVERS = "/settings/authentication/servers"
SERVICES = "/settings/services"
SNMP = "/settings/snmp/v1_v2_v3"


def login(device, folder, **overrides):
    """Return the ``proxy`` pillar for an emulated device. It uses none of the user's own ssh files."""
    return {
        "proxytype": "nodegrid",
        "host": device.host,
        "port": device.port,
        "username": "admin",
        "password": PASSWORD,
        "known_hosts": str(folder / "known_hosts"),
        "ssh_config": "/dev/null",
        **overrides,
    }


def skip_or_fail(reason):
    """Skip the test for a missing prerequisite, or fail it in CI, where everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def eventually(condition, seconds=30):
    """Wait until ``condition()`` is true, and fail the test if that takes more than ``seconds``."""

    def check():
        assert condition()

    retry_until(Deadline(seconds), check, also_on=(AssertionError,), longest_pause=0.2)


def snapshot(device):
    """Return a copy of all settings of an emulated device, by path."""
    return {path: dict(entry.values) for path, entry in device.tree.walk("/settings")}
