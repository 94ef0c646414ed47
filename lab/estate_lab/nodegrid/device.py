"""One emulated unit: its settings, accounts, files and power, and counters that tests can check."""

from __future__ import annotations

import asyncio
import re
import shutil
import uuid
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import legacycrypt

from .access.activity import Activity
from .access.ports import cable_ports, list_port_names
from .access.quirks import AccessQuirks
from .quirks import Faults, Quirks
from .settings import failover, firewall, migration
from .settings.catalog import firmware
from .settings.editing import hash_password
from .settings.schema import Values
from .settings.tree import Entry, split_path
from .transactions import Transactions

FACTORY_PASSWORD = "admin"
REBOOT_SECONDS = 90
UPGRADE_SECONDS = 600
UPGRADE_DELAY_SECONDS = 60  # the unit stays up this long after the upgrade command
UPGRADE_FREE_BYTES = 5 * 10**9  # what an upgrade needs in /var, besides the image
LOCKOUT_FAILURES = 5
_FOLDERS = ("backup", "home/admin", "home/root", "tmp", "var/sw", "var/tmp")

_cached_password_hash = cache(hash_password)  # hashing would dominate the start of a large fleet


class _SettingsView:
    """Direct access for tests: ``settings[path]`` is the live mapping of that page's fields."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __getitem__(self, path: str) -> Values:
        entry = self._device.tree.find(split_path(path)[1:])
        if entry is None:
            raise KeyError(path)
        return entry.values

    def __setitem__(self, path: str, values: Values) -> None:
        self._device.tree.force(path.removeprefix("/settings"), values)


class Device:
    """The state of one Nodegrid. Add it to an ``Emulator`` to reach it by SSH."""

    def __init__(
        self,
        name: str = "nodegrid",
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        password: str | None = None,
        version: str = "5.8.2",
        model: str = "NSC-T48R",
        ports: int | Sequence[str] | None = None,
        speed: float = 1.0,
        quirks: Quirks | None = None,
    ) -> None:
        """
        Create a unit, which is factory fresh unless it has a ``password``.

        ``port`` is the SSH port, or 0 for any free one, and ``ports`` the number or the names of the serial
        ports, if not the model's. The unit's clock runs ``speed`` times as fast as real time.
        """
        self.name = name
        self.version = version
        self.model = model
        self.speed = speed
        self.serial_number = str(10**9 + int.from_bytes(name.encode(), "big") % 899_999_963)
        self.quirks = quirks or Quirks()
        self.access_quirks = AccessQuirks()
        self.faults = Faults()
        self.dhcp_address = host
        self.factory_port = port
        self.activity = Activity()
        self.serial_ports = cable_ports(self, list_port_names(model, ports))
        self._factory_version = version
        self.transactions = Transactions(self)
        self.settings = _SettingsView(self)
        self.authorized_keys: list[bytes] = []
        self.accepts_any_key = False
        self.forwards = False  # whether it acts as a jump host, to loopback only
        self.rival: dict[str, Values] = {}  # by path: what another user commits when `rival_before` fires
        self.remote_files: dict[str, bytes] = {}  # by URL: the files that the remote_server forms can reach
        self.disk = Path()  # the folder with the unit's files, which the emulator sets
        self.free_bytes = 20 * 10**9  # the size of /var
        self.upgrade_seconds: float | None = None  # if set, the real duration of an upgrade at any speed
        self.boot_id = uuid.uuid4()
        self._power_timers: list[asyncio.TimerHandle] = []
        self.on_change: Callable[[], None] = lambda: None  # the emulator's listener follows the address

        # What has happened to the unit so far.
        self.logins = 0
        self.dropped_connections = 0  # by the fault max_startups
        self.failed_logins = 0
        self.boots = 0
        self.flashes = 0
        self.commands: list[str] = []
        self.imported: list[str] = []  # the lines that import_settings has received

        self.powered = True
        self.host_key_serial = 0  # a new value gives the unit a new SSH host key
        self.generation = 0  # the number of commits
        self.tree = self._build_factory_tree()
        if password is not None:
            self.settings["/settings/local_accounts/admin"].update(
                password=_cached_password_hash(password), password_change_at_login="no"
            )

    def _build_factory_tree(self) -> Entry:
        tree = firmware.build_factory_tree(self.model, self.version, self.serial_ports)
        tree.force("services", {"ssh_tcp_port": str(self.factory_port)})
        admin_account = {
            "password": _cached_password_hash(FACTORY_PASSWORD),
            "password_change_at_login": "yes",
            "user_group": "admin",
        }
        tree.force("local_accounts/admin", admin_account)
        return tree

    @property
    def host(self) -> str:
        """The IPv4 address of ETH0, or ``""`` if it has none."""
        eth0 = self.settings["/settings/network_connections/ETH0"]
        return {"static": eth0["ipv4_address"], "dhcp": self.dhcp_address}.get(eth0["ipv4_mode"], "")

    @property
    def port(self) -> int:
        """The SSH port in the unit's settings."""
        return int(self.settings["/settings/services"]["ssh_tcp_port"])

    @property
    def hostname(self) -> str:
        """The host name in the unit's settings, which its prompts show."""
        return self.settings["/settings/network_settings"]["hostname"]

    @property
    def has_transactions(self) -> bool:
        """Whether the firmware is new enough to have ``config_start``."""
        return [int(part) for part in self.version.split(".")] > [5, 6, 0]

    @property
    def available_bytes(self) -> int:
        """The space in ``/var`` that its files leave free."""
        used_bytes = sum(file.stat().st_size for file in self.file("/var").rglob("*") if file.is_file())
        return max(0, self.free_bytes - used_bytes)

    def items(self, path: str) -> dict[str, Values]:
        """Return the values of each entry directly below ``path``, by name."""
        entry = self.tree.find(split_path(path)[1:])
        return {name: item.values for name, item in entry.children.items()} if entry else {}

    def count(self, pattern: str) -> int:
        """Return how many of the commands received so far start with the regular expression."""
        return sum(bool(re.match(pattern, command)) for command in self.commands)

    def allows_ssh(self, connection_state: str) -> bool:
        """Return whether firewall, lockout and failover let a ``new`` or ``established`` connection in."""
        services = self.settings["/settings/services"]
        lockout = services.get(firmware.LOCKOUT_SWITCH) or services[firmware.RENAMED_LOCKOUT_SWITCH]
        is_blocked = lockout == "yes" and self.failed_logins >= LOCKOUT_FAILURES
        if connection_state == "new" and (is_blocked or failover.is_on_standby(self.tree, "ETH0")):
            return False
        return firewall.allows_ssh(self.tree, self.port, connection_state)

    def accepts(self, username: str, password: str) -> bool:
        """
        Return whether this password would log in.

        No remote authentication server knows the user, so each enabled one must fall back to local accounts.
        """
        for server in self.items("/settings/authentication/servers").values():
            is_enabled = server["status"] == "enabled"
            if server["method"] == "local" and not is_enabled:
                return False
            if server["method"] != "local" and is_enabled and server["fallback_if_denied_access"] == "no":
                return False
        password_hash = self.items("/settings/local_accounts").get(username, {}).get("password")
        return bool(password_hash) and legacycrypt.crypt(password, password_hash) == password_hash

    def rights(self, username: str) -> set[str]:
        """Return the ``field=value`` pairs in the profiles of the user's groups."""
        groups = self.items("/settings/local_accounts").get(username, {}).get("user_group", "")
        profiles = [
            self.items(f"/settings/authorization/{name}").get("profile") for name in groups.split(",")
        ]
        return {f"{name}={value}" for profile in profiles if profile for name, value in profile.items()}

    def set_password(self, username: str, password: str) -> None:
        """Change an account's password as ``passwd`` would, without a commit."""
        account = self.settings[f"/settings/local_accounts/{username}"]
        account.update(password=hash_password(password), password_change_at_login="no")

    def replace(self, tree: Entry) -> None:
        """Make ``tree`` the committed settings."""
        self.tree = tree
        self.changed()

    def changed(self) -> None:
        """Count a commit, and let the emulator react to a new address or firewall."""
        self.generation += 1
        self.on_change()

    def power(self, on: bool) -> None:
        """Switch the unit on or off, which reverts an open transaction. Call it through ``Emulator.call``."""
        self.powered = on
        self.boots += on
        self.boot_id = uuid.uuid4()
        self.transactions.end(revert=True)
        self.on_change()

    def reboot(self, *, version: str = "", wipe: bool = False) -> None:
        """Go down shortly and come back: on ``version`` after an upgrade, and factory fresh with ``wipe``."""
        loop = asyncio.get_running_loop()
        delay_seconds = UPGRADE_DELAY_SECONDS if version else 0.2
        total_seconds = delay_seconds + (UPGRADE_SECONDS if version else REBOOT_SECONDS)
        speed = total_seconds / self.upgrade_seconds if version and self.upgrade_seconds else self.speed
        self.flashes += bool(version)

        def boot() -> None:
            if version:
                self._install_version(version)
            if wipe:
                self.tree = self._build_factory_tree()
                self.host_key_serial += 1
            self.power(True)

        self._power_timers += [
            loop.call_later(delay_seconds / speed, self.power, False),
            loop.call_later(total_seconds / speed, boot),
        ]

    def _install_version(self, version: str) -> None:
        if self.faults.upgrade_fails:
            self.faults.upgrade_fails = False
            return
        self.version = version
        self.tree = migration.migrate(self.tree, firmware.describe_settings(self.model, version))
        lost_path, _, lost_field = self.faults.upgrade_loses.partition(" ")
        entry = self.tree.find(split_path(lost_path)[1:]) if lost_path else None
        if entry:
            entry.values[lost_field] = entry.node.fields[lost_field].default
            self.faults.upgrade_loses = ""

    def replace_unit(self) -> None:
        """Swap this unit for a factory-fresh one at its first address. Call it through ``Emulator.call``."""
        while self._power_timers:
            self._power_timers.pop().cancel()
        self.power(False)
        shutil.rmtree(self.disk)
        self.create_folders()
        self.serial_number = str(int(self.serial_number) + 7919)
        self.version = self._factory_version
        self.tree = self._build_factory_tree()
        self.host_key_serial += 1
        self.generation += 1
        self.authorized_keys = []
        self.failed_logins = 0
        self.power(True)

    def create_folders(self) -> None:
        """Create the folders that a new unit has, under ``disk``."""
        for folder in _FOLDERS:
            (self.disk / folder).mkdir(parents=True)

    def file(self, path: str) -> Path:
        """Return the real location of an absolute path on the device. ``..`` cannot leave ``disk``."""
        parts: list[str] = []
        for part in split_path(path):
            parts = parts[:-1] if part == ".." else [*parts, part]
        return self.disk.joinpath(*parts)
