"""Opens what is remembered about a Nodegrid device."""

from pathlib import Path
from unittest import mock

import pytest

from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid import factory_login
from saltext_estate.nodegrid.errors import LoginRejectedError
from saltext_estate.nodegrid.firmware.installation import FirmwareInstaller
from saltext_estate.nodegrid.settings import licenses, open_transactions
from saltext_estate.nodegrid.settings.secret_digests import SecretDigests
from saltext_estate.nodegrid.transport.connection import Connection

DEVICE_ID = "con/ams 07"
SERIAL_NUMBER = "140561817"
PROXY = {
    "proxytype": "nodegrid",
    "host": "con-ams-07.invalid",
    "port": 2222,
    "username": "admin",
    "password": "new-Secret-2",
    "previous": {"password": "old-Secret-1"},
}
FIRMWARE = {"version": "6.0.5", "image": "salt://Nodegrid_v6.0.5.iso", "sha256": "0" * 64}
RADIUS_SERVER = "/settings/authentication/servers/1"
LICENSE_KEY = "AAAAA-BBBBB-CCCCC-DDDDD"
LICENSE_TABLE = "  application  number\n  ===========  ======\n  Docker       1\n"
FRESH_SETTINGS = {"/settings/date_and_time": {"zone": "utc", "server": "pool.ntp.org"}}


class ScriptedSession:
    """The answers of a device that hides its licence keys, on firmware without transactions."""

    has_transactions = False

    def __init__(self, serial_number):
        self._answers = {
            "show /system/about": f"serial_number: {serial_number}\n",
            "show /settings/license": LICENSE_TABLE,
        }

    def run(self, command, timeout=None):
        return self._answers[command]


class OfflineConnection(Connection):
    """Reads from a scripted session, and fails the test at any login."""

    serial_number = SERIAL_NUMBER

    def read_with_reconnect(self, read):
        return read(ScriptedSession(self.serial_number))

    def new_session(self, endpoint, timeout, new_password=None):
        pytest.fail(f"A login at {endpoint} was tried, although its refusal is stored.")


def read_nodegrid_memory(folder: Path):
    connection = OfflineConnection(folder, DEVICE_ID, forks=False)
    memory = connection.memory

    def was_written(secret):
        return SecretDigests(connection).was_written(RADIUS_SERVER, "radius_secret", secret, "********")

    def is_installed(key):
        return not licenses.ensure_installed(connection, {"license": key}, True).changes

    def seconds_waited():
        with mock.patch.object(Deadline, "sleep", autospec=True) as sleep:
            open_transactions.wait_for_recorded(connection)
        return round(sum(call.args[0].seconds for call in sleep.call_args_list))

    with connection.lock(PROXY, None):
        with pytest.raises(LoginRejectedError) as refusal:
            factory_login.find_fresh_endpoint(connection)
        upgrade = FirmwareInstaller(
            connection, {"nodegrid": {"firmware": FIRMWARE}}, None, print
        ).unfinished_upgrade
        contents = {
            "grains": memory.get("facts"),
            "named by a runner": memory.get("named"),
            "password rotation": {"begun": bool(memory.get("transaction"))},
            "refused logins": str(refusal.value).splitlines()[:-1],
            "secret was written": {secret: was_written(secret) for secret in ("radius-Secret-3", "another")},
            "licence is installed": {key: is_installed(key) for key in (LICENSE_KEY, "EEEEE-FFFFF")},
            "unfinished upgrade": {
                "from": upgrade.old,
                "to": upgrade.new,
                "serial number": upgrade.serial_number,
                "boot id": upgrade.boot,
                "began": upgrade.began,
                "settings": upgrade.settings,
            },
            "settings are as when provisioning began": (
                memory.get("provisioning")["settings"] == memory.digest(FRESH_SETTINGS)
            ),
        }
        connection.serial_number = "999999999"
        contents["a replacement unit has the secret"] = was_written("radius-Secret-3")
        contents["a replacement unit has the licence"] = is_installed(LICENSE_KEY)
        connection.rollback_timeout = 100
        waits = [seconds_waited(), seconds_waited()]
        contents["seconds that each of two jobs waits for its rollback, with a timer of 100"] = waits
    return contents
