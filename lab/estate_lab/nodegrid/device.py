"""One emulated unit: its settings, accounts, files, power and counters."""

from __future__ import annotations

import asyncio
import re
import shutil
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path

import legacycrypt

from estate_lab.nodegrid.settings.catalog import SETTINGS, factory_items
from estate_lab.nodegrid.settings.editing import hash_password
from estate_lab.nodegrid.settings.schema import Values
from estate_lab.nodegrid.settings.tree import Entry, split_path

from .quirks import Faults, Quirks
from .settings import firewall
from .transactions import Transactions

FACTORY_PASSWORD = "admin"
REBOOT_SECONDS = 90
UPGRADE_SECONDS = 600
UPGRADE_LINGER = 60  # the unit stays up this long after the command
UPGRADE_SPACE = 5 * 10**9  # beyond the image
LOCKOUT_FAILURES = 5
FOLDERS = ("backup", "home/admin", "home/root", "tmp", "var/sw", "var/tmp")

_first_hash = cache(hash_password)  # hashing would dominate the start of a large fleet


class _Settings:
    """``settings[path]`` is the live mapping of that page's fields."""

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
    def __init__(
        self,
        name: str = "nodegrid",
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        password: str | None = None,
        version: str = "5.8.2",
        model: str = "NSC-T48R",
        ports: int = 4,
        speed: float = 1.0,
        quirks: Quirks | None = None,
    ) -> None:
        """Without ``password`` the unit is factory fresh. Its clock runs ``speed`` times as fast as ours."""
        self.name, self.version, self.model, self.speed = name, version, model, speed
        self.serial_number = str(10**9 + int.from_bytes(name.encode(), "big") % 899_999_963)
        self.quirks, self.faults = quirks or Quirks(), Faults()
        self.lease, self.factory_port, self._ports = host, port, ports
        self.transactions = Transactions(self)
        self.settings = _Settings(self)
        self.authorized_keys: list[bytes] = []
        self.accepts_any_key = False
        self.forwards = False  # acts as a jump host, to loopback only
        self.rival: dict[str, Values] = {}
        self.remote_files: dict[str, bytes] = {}  # what the remote_server forms can reach, by URL
        self.disk = Path()  # set by the server
        self.free_bytes = 20 * 10**9  # of /var, before the files in it
        self.upgrade_seconds: float | None = None  # real ones for a whole upgrade, whatever the speed
        self._first_version = version
        self.boot_id = uuid.uuid4()
        self._timers: list[asyncio.TimerHandle] = []
        self.on_change: Callable[[], None] = lambda: None

        self.logins = self.failed_logins = self.boots = self.flashes = 0
        self.commands: list[str] = []
        self.imported: list[str] = []

        self.powered = True
        self.host_key_serial = 0
        self.generation = 0  # counts commits
        self.tree = self._factory_tree()
        if password is not None:
            self.settings["/settings/local_accounts/admin"].update(
                password=_first_hash(password), password_change_at_login="no"
            )

    def _factory_tree(self) -> Entry:
        tree = Entry(SETTINGS)
        for path, values in factory_items(self._ports).items():
            tree.force(path, values)
        tree.force("services", {"ssh_tcp_port": str(self.factory_port)})
        admin = {"password": _first_hash(FACTORY_PASSWORD), "password_change_at_login": "yes"}
        tree.force("local_accounts/admin", {**admin, "user_group": "admin"})
        return tree

    @property
    def host(self) -> str:
        eth0 = self.settings["/settings/network_connections/ETH0"]
        return {"static": eth0["ipv4_address"], "dhcp": self.lease}.get(eth0["ipv4_mode"], "")

    @property
    def port(self) -> int:
        return int(self.settings["/settings/services"]["ssh_tcp_port"])

    @property
    def hostname(self) -> str:
        return self.settings["/settings/network_settings"]["hostname"]

    @property
    def has_transactions(self) -> bool:
        return [int(part) for part in self.version.split(".")] > [5, 6, 0]

    @property
    def available_bytes(self) -> int:
        used = sum(file.stat().st_size for file in self.file("/var").rglob("*") if file.is_file())
        return max(0, self.free_bytes - used)

    def items(self, path: str) -> dict[str, Values]:
        entry = self.tree.find(split_path(path)[1:])
        return {name: item.values for name, item in entry.children.items()} if entry else {}

    def count(self, pattern: str) -> int:
        """How many of the commands received so far start with ``pattern``."""
        return sum(bool(re.match(pattern, command)) for command in self.commands)

    def admits(self, state: str) -> bool:
        blocking = self.settings["/settings/services"]["block_host_with_multiple_authentication_fails"]
        if state == "new" and blocking == "yes" and self.failed_logins >= LOCKOUT_FAILURES:
            return False
        return firewall.admits(self.tree, self.port, state)

    def accepts(self, username: str, password: str) -> bool:
        """No remote server knows our users, so each enabled one must fall back to the local method."""
        for server in self.items("/settings/authentication/servers").values():
            enabled = server["status"] == "enabled"
            if server["method"] == "local" and not enabled:
                return False
            if server["method"] != "local" and enabled and server["fallback_if_denied_access"] == "no":
                return False
        stored = self.items("/settings/local_accounts").get(username, {}).get("password")
        return bool(stored) and legacycrypt.crypt(password, stored) == stored

    def rights(self, username: str) -> set[str]:
        """The ``field=value`` pairs in the profiles of the user's groups."""
        groups = self.items("/settings/local_accounts").get(username, {}).get("user_group", "")
        profiles = [
            self.items(f"/settings/authorization/{name}").get("profile") for name in groups.split(",")
        ]
        return {f"{name}={value}" for profile in profiles if profile for name, value in profile.items()}

    def set_password(self, username: str, password: str) -> None:
        account = self.settings[f"/settings/local_accounts/{username}"]
        account.update(password=hash_password(password), password_change_at_login="no")

    def replace(self, tree: Entry) -> None:
        self.tree = tree
        self.changed()

    def changed(self) -> None:
        self.generation += 1
        self.on_change()

    def power(self, on: bool) -> None:
        self.powered = on
        self.boots += on
        self.boot_id = uuid.uuid4()
        self.transactions.end(revert=True)
        self.on_change()

    def reboot(self, *, version: str = "", wipe: bool = False) -> None:
        """Go down shortly and come back, on ``version`` if this is an upgrade."""
        loop = asyncio.get_running_loop()
        linger, away = (UPGRADE_LINGER, UPGRADE_SECONDS) if version else (0.2, REBOOT_SECONDS)
        speed = (linger + away) / self.upgrade_seconds if version and self.upgrade_seconds else self.speed
        self.flashes += bool(version)

        def boot() -> None:
            if version:
                self._install(version)
            if wipe:
                self.tree = self._factory_tree()
                self.host_key_serial += 1
            self.power(True)

        self._timers += [
            loop.call_later(linger / speed, self.power, False),
            loop.call_later((linger + away) / speed, boot),
        ]

    def _install(self, version: str) -> None:
        faults = self.faults
        if faults.upgrade_fails:
            faults.upgrade_fails = False
            return
        self.version = version
        path, _, name = faults.upgrade_loses.partition(" ")
        if entry := path and self.tree.find(split_path(path)[1:]):
            entry.values[name], faults.upgrade_loses = entry.node.fields[name].default, ""

    def replace_unit(self) -> None:
        """Put a factory-fresh unit in this one's place, at its first address. For ``Emulator.call``."""
        while self._timers:
            self._timers.pop().cancel()
        self.power(False)
        shutil.rmtree(self.disk)
        for folder in FOLDERS:
            (self.disk / folder).mkdir(parents=True)
        self.serial_number = str(int(self.serial_number) + 7919)
        self.version, self.tree = self._first_version, self._factory_tree()
        self.host_key_serial += 1
        self.generation += 1
        self.authorized_keys, self.failed_logins = [], 0
        self.power(True)

    def file(self, path: str) -> Path:
        """Where an absolute path of the device is kept."""
        parts: list[str] = []
        for part in split_path(path):
            parts = parts[:-1] if part == ".." else [*parts, part]
        return self.disk.joinpath(*parts)
