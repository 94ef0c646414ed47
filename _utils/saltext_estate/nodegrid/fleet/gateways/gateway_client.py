"""Send a task from the master to gateway minions, and check what they return."""

from __future__ import annotations

import logging
import math
import re
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.fleet.tasks import TASK_NAMES, Task
from saltext_estate.nodegrid.fleet.worker_pool import MessageCallback
from saltext_estate.nodegrid.fleet_config import FleetConfig
from saltext_estate.nodegrid.memory import DeviceMemory
from saltext_estate.nodegrid.removal.exchange import RECORD_KEY, RecordExchange

from .gateway_minion import seal_orders

log = logging.getLogger(__name__)

# Gateway id -> device id -> the task's arguments.
OrdersByGateway = Mapping[str, Mapping[str, Mapping[str, Any]]]

_EVENT_TAG_PREFIX = "estate/nodegrid/gateway/"
# Added to a job's time limit, to render the gateway's pillar and to finish a transaction that runs late.
_EXTRA_JOB_SECONDS = 300
# How long a gateway that is busy with logins may take to tell Salt that its job is still running.
_BUSY_GATEWAY_SECONDS = 120
_STOP_JOB_SECONDS = 10
_FACT_NAMES = ("model", "version", "serial_number")
# Jinja can put grains into pillar, so a fact must hold nothing that YAML would read as structure.
_SAFE_FACT = re.compile(r"\w[\w .+/()-]{0,99}")


def run_on_gateways(
    opts: Mapping[str, Any],
    function: Task,
    orders: OrdersByGateway,
    settings: FleetConfig,
    seconds: float,
    on_message: MessageCallback,
    while_waiting: Callable[[], object],
    records: RecordExchange,
) -> None:
    """
    Run a task on the gateways' devices, and store the grains and records that the gateways report for them.

    ``on_message`` gets each device's progress lines and then its reply. ``while_waiting`` is called
    repeatedly until the gateways have returned.
    """
    try:
        if not progress.bus_is_up(opts):
            raise EstateError("It can be reached only while the master is running.")
        gateway_replies = _publish_job(opts, function, orders, settings, seconds, on_message, while_waiting)
    except EstateError as error:
        log_failure(error)
        gateway_replies = dict.fromkeys(orders, Reply({}, str(error)))
    for gateway_id, gateway_reply in gateway_replies.items():
        # Anything that a gateway returns for a device that was not sent to it is ignored.
        for device_id in orders[gateway_id]:
            result = _get_mapping(_get_mapping(gateway_reply.data, "devices"), device_id)
            facts = _filter_safe_facts(_get_mapping(result, "facts"))
            if facts:
                DeviceMemory(opts["cachedir"], device_id).put("facts", facts)
            if isinstance(result.get("data"), dict) and isinstance(result.get("error"), str):
                if RECORD_KEY in orders[gateway_id][device_id] and RECORD_KEY in result:
                    records.receive_from_gateway(device_id, result[RECORD_KEY])
                on_message(device_id, Reply(result["data"], result["error"]))
            else:
                log.debug("%s: gateway %s returned no usable result", device_id, gateway_id)
                reason = gateway_reply.error or "no result."
                on_message(device_id, Reply({}, f"Its gateway {gateway_id}: {reason}"))


def _get_mapping(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return ``parent[key]`` if it is a mapping, and otherwise an empty one."""
    value = parent.get(key)
    return value if isinstance(value, Mapping) else {}


def _filter_safe_facts(reported_facts: Mapping[str, Any]) -> dict[str, str]:
    facts = {}
    for name in _FACT_NAMES:
        value = reported_facts.get(name)
        if isinstance(value, str) and _SAFE_FACT.fullmatch(value):
            facts[name] = value
    return facts


def _publish_job(
    opts: Mapping[str, Any],
    function: Task,
    orders: OrdersByGateway,
    settings: FleetConfig,
    seconds: float,
    on_progress: Callable[[str, str], None],
    while_waiting: Callable[[], object],
) -> dict[str, Reply]:
    """Get a one-time key from each gateway, send it its sealed orders, and return the replies by gateway."""
    # This short job finds a dead gateway quickly, so the long one can afford to wait for a busy gateway.
    key_replies = salt_jobs.JobClient(opts, while_waiting).run(
        list(orders), "nodegrid_gateway.new_key", Deadline(_BUSY_GATEWAY_SECONDS)
    )
    sealed_orders = {}
    for gateway_id, reply in key_replies.items():
        if not reply.error:
            try:
                sealed_orders[gateway_id] = seal_orders(str(reply.data.get("public_key")), orders[gateway_id])
            except EstateError as error:
                log_failure(error)
                key_replies[gateway_id] = Reply({}, str(error))
    live_gateways = list(sealed_orders)
    log.debug("Sending task %s to %s, of the gateways %s", TASK_NAMES[function], live_gateways, list(orders))
    tag = _EVENT_TAG_PREFIX + uuid.uuid4().hex
    rounds = math.ceil(max(map(len, orders.values())) / settings.concurrency)

    def relay_progress(gateway_id: str, event: dict[str, Any]) -> None:
        if event.get("device") in orders.get(gateway_id, ()):
            on_progress(event["device"], str(event.get("line")))

    with progress.relay_minion_events(opts, tag, relay_progress) as drain_events:

        def poll() -> None:
            drain_events()
            while_waiting()

        job = {
            "task": TASK_NAMES[function],
            "orders": sealed_orders,
            "concurrency": settings.concurrency,
            "max_concurrency": settings.max_concurrency,
            "seconds": seconds,
        }
        try:
            deadline = Deadline(seconds * rounds + _EXTRA_JOB_SECONDS)
            client = salt_jobs.JobClient(opts, poll, _BUSY_GATEWAY_SECONDS)
            return key_replies | client.run(live_gateways, "nodegrid_gateway.work", deadline, tag=tag, **job)
        except (KeyboardInterrupt, SystemExit):
            _stop_job(opts, live_gateways, tag)
            raise


def _stop_job(opts: Mapping[str, Any], gateway_ids: list[str], tag: str) -> None:
    """Ask the gateways to stop the job with this tag. A failure must not hide the interrupt that led here."""
    try:
        salt_jobs.JobClient(opts).run(
            gateway_ids, "nodegrid_gateway.stop", Deadline(_STOP_JOB_SECONDS), tag=tag
        )
    except EstateError as error:
        log_failure(error)
