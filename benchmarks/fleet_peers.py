"""
What a user would write with netmiko or scrapli to run commands on a fleet. ``fleet`` times it as a program.

Usage: ``python -m benchmarks.fleet_peers PEER CONCURRENCY JOB_FILE``. It prints the outputs as JSON.
Neither peer verifies host keys. Each imports only its own library.
"""

from __future__ import annotations

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_HOST = "127.0.0.1"
_USERNAME = "admin"
_TIMEOUT = 120  # seconds. The defaults fail devices when the CPU is busy.


def run_netmiko(concurrency: int, ports: list[int], password: str, commands: list[str]) -> list[list[str]]:
    """Return the output of each command on each device, from netmiko in threads."""
    from netmiko import ConnectHandler

    timeout_names = ("conn_timeout", "auth_timeout", "banner_timeout", "read_timeout_override")
    timeouts = dict.fromkeys(timeout_names, _TIMEOUT)

    def run_on_device(port: int) -> list[str]:
        login = {"host": _HOST, "port": port, "username": _USERNAME, "password": password}
        with ConnectHandler(device_type="zpe_nodegrid", **login, **timeouts) as device:
            return [str(device.send_command(command)) for command in commands]

    with ThreadPoolExecutor(concurrency) as pool:
        return list(pool.map(run_on_device, ports))


def run_scrapli(concurrency: int, ports: list[int], password: str, commands: list[str]) -> list[list[str]]:
    """Return the same from scrapli's generic driver on asyncssh."""
    from scrapli.driver.generic import AsyncGenericDriver

    async def run_on_device(port: int, slots: asyncio.Semaphore) -> list[str]:
        device = AsyncGenericDriver(
            host=_HOST,
            port=port,
            auth_username=_USERNAME,
            auth_password=password,
            auth_strict_key=False,
            transport="asyncssh",
            comms_prompt_pattern=r"^\a?\[\S+@\S+ /\]#\s?$",
            timeout_socket=_TIMEOUT,
            timeout_transport=_TIMEOUT,
            timeout_ops=_TIMEOUT,
        )
        async with slots, device:
            await device.send_command(".sessionpageout undefined=no")
            return [response.result for response in await device.send_commands(commands)]

    async def run_on_all() -> list[list[str]]:
        slots = asyncio.Semaphore(concurrency)
        return await asyncio.gather(*(run_on_device(port, slots) for port in ports))

    return asyncio.run(run_on_all())


PEERS = {"netmiko": run_netmiko, "scrapli": run_scrapli}

if __name__ == "__main__":
    job = json.loads(Path(sys.argv[3]).read_text())
    json.dump(PEERS[sys.argv[1]](int(sys.argv[2]), **job), sys.stdout)
