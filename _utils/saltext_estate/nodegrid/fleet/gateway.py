"""A gateway minion's side of the work, and the pillar that it gets for it."""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import salt.payload

from ...core import config, digests, files, pillars, sealed, stopping
from ...core.errors import InputError
from ...core.jobs import Reply
from .. import pillar
from ..memory import Memory
from .devices import GATEWAY_PILLAR, Devices
from .lookups import Lookups
from .pool import Order, Pool
from .unit import Task

ONLY = "nodegrid_devices"  # the key by which a gateway asks for some of its devices

_PURPOSE = "list of devices"


def devices_of(opts: Mapping[str, Any], gateway: str, only: Collection[str] | None) -> dict[str, Any]:
    """Runs on the master. ``only`` comes from the gateway, and can but narrow what it gets."""
    devices, found = Devices(opts), {}
    asked = devices.candidates if only is None else filter(devices.is_vouched_for, map(str, only))
    for device in devices.among(asked):
        with suppress(InputError):
            if pillar.gateway_of(own := pillars.whole(devices.pillar(device))) == gateway:
                found[device] = own
    return found


def own_devices(
    opts: Mapping[str, Any], grains: Mapping[str, Any], only: list[str] | None = None
) -> dict[str, Any]:
    given = pillars.whole(pillars.render(opts, grains, opts["id"], {ONLY: only}))
    if GATEWAY_PILLAR not in given:
        raise InputError(f"This minion has no devices. Name it in the master's ext_pillar {GATEWAY_PILLAR}.")
    return dict(config.plain(given[GATEWAY_PILLAR]["devices"]))


def _stop_file(opts: Mapping[str, Any], tag: str) -> Path:
    return Path(opts["cachedir"], "estate", "stop", digests.of(tag))


def stop(opts: Mapping[str, Any], tag: str) -> None:
    files.write_atomic(_stop_file(opts, tag), b"")


def new_key(opts: Mapping[str, Any]) -> str:
    return sealed.Mailbox(opts["cachedir"]).new_key()


def seal_orders(public_key: str, orders: Mapping[str, Any]) -> str:
    """Seal one gateway's devices and their arguments. Other minions can read any job that Salt publishes."""
    return sealed.seal(public_key, base64.b64encode(salt.payload.dumps(orders)).decode(), _PURPOSE)


def _open_orders(opts: Mapping[str, Any], orders: str | Mapping[str, Any]) -> dict[str, Any]:
    """The runner seals them. On the command line they are a plain mapping."""
    if not isinstance(orders, str):
        return dict(orders)
    packed = sealed.Mailbox(opts["cachedir"]).open(orders, _PURPOSE)
    return dict(salt.payload.loads(base64.b64decode(packed)))


def work(
    opts: Mapping[str, Any],
    grains: Mapping[str, Any],
    function: Task,
    job: Mapping[str, Any],
    send: Callable[[str, dict[str, Any]], object],
) -> dict[str, Any]:
    mine = _open_orders(opts, job["orders"].get(opts["id"], {}))
    known, replies = own_devices(opts, grains, list(mine)), {}

    def heard(device: str, news: str | Reply) -> None:
        if isinstance(news, Reply):
            replies[device] = {**news._asdict(), "facts": Memory(opts["cachedir"], device).get("facts")}
        else:
            send(job["tag"], {"device": device, "line": news})

    pool, stop_file = Pool(opts, Lookups(opts), heard), _stop_file(opts, job["tag"])
    orders = [Order(device, known[device], own) for device, own in mine.items() if device in known]
    try:
        pool.start(function, orders, job["concurrency"], job["seconds"])
        while pool.listen(stopping.LOOK_EVERY):
            pool.stop.asked = stop_file.exists()
    finally:
        pool.halt()
        stop_file.unlink(missing_ok=True)
    return {"devices": replies}
