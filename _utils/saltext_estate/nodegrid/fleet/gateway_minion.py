"""A gateway minion's side of the work, and the pillar that it gets for it."""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import salt.payload

from saltext_estate.core import cancellation, hashing
from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.runtime import pillar_loader, sealing
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.memory import DeviceMemory

from .salt_lookups import SaltLookups
from .targeting import GATEWAY_PILLAR_KEY, DeviceCatalog
from .tasks import Task
from .worker_pool import DeviceOrder, WorkerPool

DEVICE_FILTER_KEY = "nodegrid_devices"  # the key by which a gateway asks for some of its devices

_PURPOSE = "list of devices"


def render_device_pillars(
    opts: Mapping[str, Any], gateway: str, only: Collection[str] | None
) -> dict[str, Any]:
    """Runs on the master. ``only`` comes from the gateway, and can but narrow what it gets."""
    devices, found = DeviceCatalog(opts), {}
    asked = devices.candidate_ids if only is None else filter(devices.is_known_id, map(str, only))
    for device in devices.filter_devices(asked):
        with suppress(InputError):
            if (
                pillar.read_gateway(own := pillar_loader.require_rendered(devices.get_pillar(device)))
                == gateway
            ):
                found[device] = own
    return found


def fetch_device_pillars(
    opts: Mapping[str, Any], grains: Mapping[str, Any], only: list[str] | None = None
) -> dict[str, Any]:
    given = pillar_loader.require_rendered(
        pillar_loader.render_pillar(opts, grains, opts["id"], {DEVICE_FILTER_KEY: only})
    )
    if GATEWAY_PILLAR_KEY not in given:
        raise InputError(
            f"This minion has no devices. Name it in the master's ext_pillar {GATEWAY_PILLAR_KEY}."
        )
    return dict(validation.to_plain_data(given[GATEWAY_PILLAR_KEY]["devices"]))


def _stop_file(opts: Mapping[str, Any], tag: str) -> Path:
    return Path(opts["cachedir"], "estate", "stop", hashing.sha256_hex(tag))


def request_stop(opts: Mapping[str, Any], tag: str) -> None:
    file_io.write_atomic(_stop_file(opts, tag), b"")


def new_public_key(opts: Mapping[str, Any]) -> str:
    return sealing.SealedReceiver(opts["cachedir"]).new_public_key()


def seal_orders(public_key: str, orders: Mapping[str, Any]) -> str:
    """Seal one gateway's devices and their arguments. Other minions can read any job that Salt publishes."""
    return sealing.seal(public_key, base64.b64encode(salt.payload.dumps(orders)).decode(), _PURPOSE)


def _open_orders(opts: Mapping[str, Any], orders: str | Mapping[str, Any]) -> dict[str, Any]:
    """The runner seals them. On the command line they are a plain mapping."""
    if not isinstance(orders, str):
        return dict(orders)
    packed = sealing.SealedReceiver(opts["cachedir"]).unseal(orders, _PURPOSE)
    return dict(salt.payload.loads(base64.b64decode(packed)))


def run_job(
    opts: Mapping[str, Any],
    grains: Mapping[str, Any],
    function: Task,
    job: Mapping[str, Any],
    send: Callable[[str, dict[str, Any]], object],
) -> dict[str, Any]:
    mine = _open_orders(opts, job["orders"].get(opts["id"], {}))
    known, replies = fetch_device_pillars(opts, grains, list(mine)), {}

    def heard(device: str, news: str | Reply) -> None:
        if isinstance(news, Reply):
            replies[device] = {**news._asdict(), "facts": DeviceMemory(opts["cachedir"], device).get("facts")}
        else:
            send(job["tag"], {"device": device, "line": news})

    pool, stop_file = WorkerPool(opts, SaltLookups(opts), heard), _stop_file(opts, job["tag"])
    orders = [DeviceOrder(device, known[device], own) for device, own in mine.items() if device in known]
    try:
        pool.start(function, orders, job["concurrency"], job["seconds"])
        while pool.listen(cancellation.POLL_INTERVAL):
            pool.stop.requested = stop_file.exists()
    finally:
        pool.halt()
        stop_file.unlink(missing_ok=True)
    return {"devices": replies}
