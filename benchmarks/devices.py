"""A thousand emulated Nodegrids that are as slow as real ones, and their pillar."""

from __future__ import annotations

import multiprocessing
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection as Pipe

import psutil

from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml

PASSWORD = "benchmark-only"
DEVICE_COUNT = 1000
_LOGIN_SECONDS = 2
_REPLY_SECONDS = 0.05


def _serve_devices(pipe: Pipe) -> None:
    """Emulate the devices, send their ports, and wait for the word to stop."""
    with Emulator() as emulator:
        devices = [
            emulator.add(Device(f"con-{index}", password=PASSWORD, ports=4)) for index in range(DEVICE_COUNT)
        ]
        for device in devices:
            device.faults.login_seconds = _LOGIN_SECONDS
            device.faults.latency = _REPLY_SECONDS
        pipe.send([device.port for device in devices])
        pipe.recv()


@contextmanager
def emulated_devices() -> Iterator[tuple[list[int], psutil.Process]]:
    """Run devices in a process of their own. Yield their ports and that process."""
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    parent_pipe, child_pipe = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve_devices, args=(child_pipe,))
    process.start()
    try:
        yield parent_pipe.recv(), psutil.Process(process.pid)
    finally:
        parent_pipe.send(None)
        process.join(120)


def write_pillar(site: Site, ports: list[int], shared_text: str, **other_ids: list[str]) -> None:
    """
    Write pillar as the vendor documents it: a line in the top file and a file for each device.

    All devices also get a file with ``shared_text``. ``other_ids`` are further entries of the top file.
    """
    names = [f"con-{index}" for index in range(len(ports))]
    write_yaml(site.pillar / "top.sls", {"base": {name: ["shared", name] for name in names} | other_ids})
    (site.pillar / "shared.sls").write_text(shared_text)
    login = {"proxytype": "nodegrid", "host": "127.0.0.1", "password": PASSWORD, "ssh_config": os.devnull}
    for name, port in zip(names, ports, strict=True):
        proxy = login | {"port": port, "known_hosts": str(site.root / "known_hosts")}
        write_yaml(site.pillar / f"{name}.sls", {"proxy": proxy})
