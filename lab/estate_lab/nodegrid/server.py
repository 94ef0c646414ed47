"""The SSH server for many emulated devices. It uses one event loop, and listens only on loopback."""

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


class _SftpServer(asyncssh.SFTPServer):
    def exit(self) -> None:
        self.channel.exit(0)  # as sshd does; without a status, scp reports failure


class _Listener:
    """Keeps a device's listening socket at the address that its settings give it."""

    def __init__(self, device: Device, emulator: Emulator) -> None:
        self.device = device
        self._emulator = emulator
        self.logins: set[Login] = set()
        self.socket: socket.socket | None = None
        self._address: tuple[str, int] | None = None
        self._options_by_host_key: dict[int, asyncssh.SSHServerConnectionOptions] = {}
        self._handshakes: set[asyncio.Task[None]] = set()
        device.on_change = self.follow_device

    def follow_device(self) -> None:
        """Move the socket if the address has changed, and drop or hang the logins that are cut off."""
        device = self.device
        address = (device.host, device.port) if device.powered and device.host else None
        if address != self._address:
            self._listen(address)
        for login in list(self.logins):
            is_cut_off = login.address[0] != device.host or not device.allows_ssh("established")
            if not device.powered or (is_cut_off and device.quirks.cut_off_login == "drops"):
                login.drop()
            elif is_cut_off and device.quirks.cut_off_login == "hangs" and not login.is_hanging:
                login.hang()

    def _listen(self, address: tuple[str, int] | None) -> None:
        """Listen at ``address``, or nowhere for None. A device without an SSH port gets a free one."""
        loop = asyncio.get_running_loop()
        if self.socket:
            loop.remove_reader(self.socket)
            self.socket.close()
        self.socket = None
        self._address = address
        is_routed = self._emulator.on_routes is not None
        if address and (is_routed or ipaddress.ip_address(address[0]).is_loopback):
            self.socket = socket.create_server(("127.0.0.1", 0) if is_routed else address)
            self.socket.setblocking(False)
            loop.add_reader(self.socket, self._accept, self.socket)
            if not self.device.port:
                self.device.factory_port = self.socket.getsockname()[1]
                self.device.settings["/settings/services"]["ssh_tcp_port"] = str(self.device.factory_port)
                self._address = (address[0], self.device.port)
        self._emulator.publish_routes()

    def _accept(self, listening_socket: socket.socket) -> None:
        with suppress(BlockingIOError):
            task = asyncio.create_task(self._serve(listening_socket.accept()[0]))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)

    async def _serve(self, client_socket: socket.socket) -> None:
        if 0 < self.device.faults.max_startups < len(self._handshakes):
            self.device.dropped_connections += 1
            with client_socket, suppress(OSError):
                client_socket.send(b"Exceeded MaxStartups\r\n")
            self._handshakes.discard(asyncio.current_task())
            return
        key_serial = self.device.host_key_serial
        if key_serial not in self._options_by_host_key:
            self._options_by_host_key[key_serial] = asyncssh.SSHServerConnectionOptions(
                config=None,
                server_factory=lambda: Login(self.device, self.logins),
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                process_factory=lambda process: (
                    process.get_extra_info("connection").get_owner().serve(process)
                ),
                sftp_factory=lambda channel: _SftpServer(channel, bytes(self.device.disk)),
                allow_scp=True,
                encoding=None,
                line_editor=False,
                gss_host=None,
            )
        with suppress(asyncssh.Error, OSError):
            await asyncssh.run_server(
                client_socket, config=None, options=self._options_by_host_key[key_serial]
            )


class Emulator:
    """
    Runs devices in a background thread.

    A device listens at its own address, so only a loopback address is reachable. With ``on_routes`` a device
    may have any address, and listens on a free loopback port instead. The callback gets all devices with
    their ports whenever one changes.
    """

    def __init__(self, on_routes: Callable[[list[tuple[Device, int]]], None] | None = None) -> None:
        self.on_routes = on_routes
        self._listeners: dict[Device, _Listener] = {}
        self._disks_folder = Path(tempfile.mkdtemp(prefix="nodegrid-"))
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
        shutil.rmtree(self._disks_folder)

    async def _cancel_tasks(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def call(self, function: Callable[..., T], *args: object) -> T:
        """Run ``function`` in the emulator's thread. Anything that changes power or an address must."""

        async def run() -> T:
            return function(*args)

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(30)

    def add(self, device: Device) -> Device:
        """Give the device a disk, start listening for it, and return it."""
        device.disk = Path(tempfile.mkdtemp(dir=self._disks_folder))
        device.create_folders()
        self.call(self._listeners.__setitem__, device, _Listener(device, self))
        self.call(device.on_change)
        return device

    def remove(self, device: Device) -> None:
        """Switch the device off and stop serving it."""
        self.call(device.power, False)
        device.on_change = lambda: None
        self.call(self._listeners.pop, device)

    def open_logins(self, device: Device) -> int:
        """Return the number of connections to the device."""
        return len(self._listeners[device].logins)

    def disconnect(self, device: Device) -> None:
        """Close every connection to the device."""

        def drop_logins() -> None:
            for login in list(self._listeners[device].logins):
                login.drop()

        self.call(drop_logins)

    def publish_routes(self) -> None:
        """Call ``on_routes`` with each listening device and its real loopback port."""
        if self.on_routes:
            listeners = self._listeners.values()
            self.on_routes(
                [
                    (listener.device, listener.socket.getsockname()[1])
                    for listener in listeners
                    if listener.socket
                ]
            )
