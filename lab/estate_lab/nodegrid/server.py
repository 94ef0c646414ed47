"""Serves many devices from one event loop, on loopback only."""

from __future__ import annotations

import asyncio
import ipaddress
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import asyncssh

from .device import Device
from .login import Login

T = TypeVar("T")
_FOLDERS = ("backup", "home/admin", "home/root", "tmp", "var/sw", "var/tmp")


class _Files(asyncssh.SFTPServer):
    def exit(self) -> None:
        self.channel.exit(0)  # as sshd does; without a status, scp reports failure


class _Listener:
    """Keeps a device's socket at the address that its settings give it."""

    def __init__(self, device: Device, emulator: Emulator) -> None:
        self.device, self._emulator = device, emulator
        self.logins: set[Login] = set()
        self.socket: socket.socket | None = None
        self._address: tuple[str, int] | None = None
        self._options: dict[int, asyncssh.SSHServerConnectionOptions] = {}  # by host key
        self._handshakes: set[asyncio.Task[None]] = set()
        device.on_change = self.follow

    def follow(self) -> None:
        device = self.device
        address = (device.host, device.port) if device.powered and device.host else None
        if address != self._address:
            self._listen(address)
        for login in list(self.logins):
            cut_off = login.address[0] != device.host or not device.admits("established")
            if not device.powered or (cut_off and device.quirks.cut_off_login == "drops"):
                login.drop()
            elif cut_off and device.quirks.cut_off_login == "hangs" and not login.hanging:
                login.hang()

    def _listen(self, address: tuple[str, int] | None) -> None:
        loop = asyncio.get_running_loop()
        if self.socket:
            loop.remove_reader(self.socket)
            self.socket.close()
        self.socket, self._address = None, address
        routed = self._emulator.on_routes is not None
        if address and (routed or ipaddress.ip_address(address[0]).is_loopback):
            self.socket = socket.create_server(("127.0.0.1", 0) if routed else address)
            self.socket.setblocking(False)
            loop.add_reader(self.socket, self._accept, self.socket)
            if not self.device.port:
                self.device.factory_port = self.socket.getsockname()[1]
                self.device.settings["/settings/services"]["ssh_tcp_port"] = str(self.device.factory_port)
                self._address = (address[0], self.device.port)
        self._emulator.publish_routes()

    def _accept(self, listening: socket.socket) -> None:
        with suppress(BlockingIOError):
            task = asyncio.create_task(self._serve(listening.accept()[0]))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)

    async def _serve(self, client: socket.socket) -> None:
        serial = self.device.host_key_serial
        if serial not in self._options:
            self._options[serial] = asyncssh.SSHServerConnectionOptions(
                config=None,
                server_factory=lambda: Login(self.device, self.logins),
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                process_factory=lambda process: (
                    process.get_extra_info("connection").get_owner().serve(process)
                ),
                sftp_factory=lambda channel: _Files(channel, bytes(self.device.disk)),
                allow_scp=True,
                encoding=None,
                line_editor=False,
                gss_host=None,
            )
        with suppress(asyncssh.Error, OSError):
            await asyncssh.run_server(client, config=None, options=self._options[serial])


class Emulator:
    """
    Runs devices in a background thread.

    A device listens at its own address, which must be a loopback one to be reachable. With
    ``on_routes`` it may hold any address: it listens on a spare loopback port instead, and the
    callback gets each device with that port whenever one changes.
    """

    def __init__(self, on_routes: Callable[[list[tuple[Device, int]]], None] | None = None) -> None:
        self.on_routes = on_routes
        self._listeners: dict[Device, _Listener] = {}
        self._disks = Path(tempfile.mkdtemp(prefix="nodegrid-"))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Emulator:
        return self

    def __exit__(self, *exc: object) -> None:
        for device in list(self._listeners):
            self.remove(device)
        asyncio.run_coroutine_threadsafe(self._cancel_tasks(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(30)
        self._loop.close()
        shutil.rmtree(self._disks)

    async def _cancel_tasks(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def call(self, function: Callable[..., T], *args: object) -> T:
        """Run ``function`` in the emulator's thread, as anything that moves a device must."""

        async def run() -> T:
            return function(*args)

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(30)

    def add(self, device: Device) -> Device:
        device.disk = Path(tempfile.mkdtemp(dir=self._disks))
        for folder in _FOLDERS:
            (device.disk / folder).mkdir(parents=True)
        self.call(self._listeners.__setitem__, device, _Listener(device, self))
        self.call(device.on_change)
        return device

    def remove(self, device: Device) -> None:
        self.call(device.power, False)
        device.on_change = lambda: None
        self.call(self._listeners.pop, device)

    def open_logins(self, device: Device) -> int:
        return len(self._listeners[device].logins)

    def disconnect(self, device: Device) -> None:
        """Close every connection to the device."""
        self.call(lambda: [login.drop() for login in list(self._listeners[device].logins)])  # type: ignore[func-returns-value]

    def publish_routes(self) -> None:
        if self.on_routes:
            listeners = self._listeners.values()
            self.on_routes([(one.device, one.socket.getsockname()[1]) for one in listeners if one.socket])
