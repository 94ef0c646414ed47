"""Run a task on a gateway minion, and give the gateway the pillar of its devices."""

from __future__ import annotations

import base64
import logging
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import salt.payload

from saltext_estate.core import cancellation, hashing
from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.runtime import pillar_loader, sealing
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.fleet.catalog import GATEWAY_PILLAR_KEY, DeviceCatalog
from saltext_estate.nodegrid.fleet.salt_lookups import SaltLookups
from saltext_estate.nodegrid.fleet.tasks import Task
from saltext_estate.nodegrid.fleet.worker_pool import DeviceOrder, WorkerPool
from saltext_estate.nodegrid.memory import DeviceMemory
from saltext_estate.nodegrid.removal import exchange
from saltext_estate.nodegrid.removal.record_file import RecordFile

log = logging.getLogger(__name__)

# The key in extra_minion_data with which a gateway asks for only some of its devices.
DEVICE_FILTER_KEY = "nodegrid_devices"
# The key in a device's order that names the pillar environment being planned. The task does not get it.
PILLARENV_KEY = "_pillarenv"

_SEALING_PURPOSE = "list of devices"


def render_device_pillars(
    opts: Mapping[str, Any], gateway_id: str, requested_ids: Collection[str] | None
) -> dict[str, Any]:
    """
    Return the pillar of each device that names this gateway. This runs on the master.

    ``requested_ids`` comes from the gateway, so it can only narrow the result.
    """
    catalog = DeviceCatalog(opts)
    if requested_ids is None:
        minion_ids = catalog.candidate_ids
    else:
        minion_ids = list(filter(catalog.is_known_id, map(str, requested_ids)))
    device_pillars = {}
    for device_id in catalog.filter_devices(minion_ids):
        try:
            device_pillar = pillar_loader.require_rendered(catalog.get_pillar(device_id))
            if pillar.read_gateway(device_pillar) == gateway_id:
                device_pillars[device_id] = device_pillar
        except InputError as error:  # the runner reports this device's pillar error itself
            log_failure(error)
    log.debug("Gateway %s gets the pillar of %d of %d ids", gateway_id, len(device_pillars), len(minion_ids))
    return device_pillars


def fetch_device_pillars(
    opts: Mapping[str, Any], grains: Mapping[str, Any], device_ids: list[str] | None = None
) -> dict[str, Any]:
    """Ask the master for the current pillar of this gateway's devices, or of only ``device_ids``."""
    gateway_pillar = pillar_loader.require_rendered(
        pillar_loader.render_pillar(opts, grains, opts["id"], {DEVICE_FILTER_KEY: device_ids})
    )
    if GATEWAY_PILLAR_KEY not in gateway_pillar:
        raise InputError(
            f"This minion has no devices. Name it in the master's ext_pillar {GATEWAY_PILLAR_KEY}."
        )
    return dict(validation.to_plain_data(gateway_pillar[GATEWAY_PILLAR_KEY]["devices"]))


def _stop_file(opts: Mapping[str, Any], tag: str) -> Path:
    return Path(opts["cachedir"], "estate", "stop", hashing.sha256_hex(tag))


def request_stop(opts: Mapping[str, Any], tag: str) -> None:
    """Ask the job with this tag to stop. It runs in another process, so the request is a file."""
    file_io.write_atomic(_stop_file(opts, tag), b"")


def new_public_key(opts: Mapping[str, Any]) -> str:
    """Create a one-time key pair on this gateway, and return the public key for ``seal_orders``."""
    return sealing.SealedReceiver(opts["cachedir"]).new_public_key()


def seal_orders(public_key: str, orders: Mapping[str, Any]) -> str:
    """Encrypt one gateway's device ids and arguments, since other minions can read any published job."""
    return sealing.seal(public_key, base64.b64encode(salt.payload.dumps(orders)).decode(), _SEALING_PURPOSE)


def _unseal_orders(opts: Mapping[str, Any], orders: str | Mapping[str, Any]) -> dict[str, Any]:
    """Return the task's arguments by device id. Orders typed on the command line are not sealed."""
    if not isinstance(orders, str):
        return dict(orders)
    encoded = sealing.SealedReceiver(opts["cachedir"]).unseal(orders, _SEALING_PURPOSE)
    return dict(salt.payload.loads(base64.b64decode(encoded)))


def _fetch_pillars_for(
    opts: Mapping[str, Any], grains: Mapping[str, Any], orders: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the pillar of the orders' devices, from the environment that the orders name, if any."""
    for arguments in orders.values():
        if PILLARENV_KEY in arguments:
            branch_opts = {**opts, "pillarenv": arguments[PILLARENV_KEY]}
            with pillar_loader.restoring_cached_pillar(opts, grains, opts["id"], {DEVICE_FILTER_KEY: []}):
                return fetch_device_pillars(branch_opts, grains, list(orders))
    return fetch_device_pillars(opts, grains, list(orders))


def run_job(
    opts: Mapping[str, Any],
    grains: Mapping[str, Any],
    function: Task,
    job: Mapping[str, Any],
    send_event: Callable[[str, dict[str, Any]], object],
) -> dict[str, Any]:
    """
    Run a task on this gateway's devices in the job, and return each one's reply, grains and record.

    ``job`` has the other arguments of ``nodegrid_gateway.work``.
    """
    arguments_by_device = _unseal_orders(opts, job["orders"].get(opts["id"], {}))
    device_pillars = _fetch_pillars_for(opts, grains, arguments_by_device)
    log.debug("The master gave pillar for %d of %d devices", len(device_pillars), len(arguments_by_device))
    orders = []
    offers = {}  # the master's copies of the records, by device
    results: dict[str, dict[str, Any]] = {}
    for device_id in filter(device_pillars.__contains__, arguments_by_device):
        arguments = dict(arguments_by_device[device_id])
        arguments.pop(PILLARENV_KEY, None)
        try:
            if exchange.RECORD_KEY in arguments:
                offers[device_id] = arguments.pop(exchange.RECORD_KEY)
                exchange.accept_offer(RecordFile(opts, device_id), offers[device_id])
            orders.append(DeviceOrder(device_id, device_pillars[device_id], arguments))
        except EstateError as error:
            log_failure(error)
            results[device_id] = {"data": {}, "error": str(error)}

    def on_message(device_id: str, message: str | Reply) -> None:
        if isinstance(message, Reply):
            facts = DeviceMemory(opts["cachedir"], device_id).get("facts")
            results[device_id] = {"data": message.data, "error": message.error, "facts": facts}
            if device_id in offers:
                results[device_id] |= exchange.answer_offer(RecordFile(opts, device_id), offers[device_id])
        else:
            send_event(job["tag"], {"device": device_id, "line": message})

    pool = WorkerPool(opts, SaltLookups(opts), on_message)
    stop_file = _stop_file(opts, job["tag"])
    try:
        pool.start(function, orders, job["concurrency"], job["max_concurrency"], job["seconds"])
        while pool.poll(cancellation.POLL_INTERVAL):
            pool.cancel_token.requested = stop_file.exists()
    finally:
        pool.shut_down()
        stop_file.unlink(missing_ok=True)
    return {"devices": results}
