"""The master's side of work that runs on gateway minions."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.memory import DeviceMemory

from .gateway_minion import seal_orders
from .tasks import TASK_NAMES, Task

OrdersByGateway = Mapping[
    str, Mapping[str, Mapping[str, Any]]
]  # by gateway, then by device: the task's arguments

_TAG = "estate/nodegrid/gateway/"
_GRACE = 300  # seconds, for the gateway's pillar and for a transaction that outlasts its device's time
_PATIENCE = 120  # seconds for a gateway, amid its logins, to tell Salt that the job still runs
_FACTS = ("model", "version", "serial_number")
_FACT = re.compile(r"\w[\w .+/()-]{0,99}")  # Jinja puts grains into pillar, so nothing that YAML would read


def run_on_gateways(
    opts: Mapping[str, Any],
    function: Task,
    orders: OrdersByGateway,
    concurrency: int,
    seconds: float,
    heard: Callable[[str, str | Reply], None],
    meanwhile: Callable[[], object],
) -> None:
    """``heard`` gets each device's lines of progress, and then its reply."""
    try:
        if not progress.bus_is_up(opts):
            raise EstateError("It can be reached only while the master is running.")
        answers = _publish_job(opts, function, orders, concurrency, seconds, heard, meanwhile)
    except EstateError as err:
        answers = dict.fromkeys(orders, Reply({}, str(err)))
    for gateway, (data, error) in answers.items():
        for device in orders[gateway]:  # whatever it says of another's device is not heard
            own = _mapping(_mapping(data, "devices"), device)
            if facts := _facts(_mapping(own, "facts")):
                DeviceMemory(opts["cachedir"], device).put("facts", facts)
            if isinstance(own.get("data"), dict) and isinstance(own.get("error"), str):
                heard(device, Reply(own["data"], own["error"]))
            else:
                heard(device, Reply({}, f"Its gateway {gateway}: {error or 'no result.'}"))


def _mapping(within: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return found if isinstance(found := within.get(key), Mapping) else {}


def _facts(said: Mapping[str, Any]) -> dict[str, str]:
    return {name: one for name in _FACTS if isinstance(one := said.get(name), str) and _FACT.fullmatch(one)}


def _publish_job(
    opts: Mapping[str, Any],
    function: Task,
    orders: OrdersByGateway,
    concurrency: int,
    seconds: float,
    heard: Callable[[str, str], None],
    meanwhile: Callable[[], object],
) -> dict[str, Reply]:
    # A dead gateway is found out quickly here, so that the work can be patient with a busy one.
    answers = salt_jobs.JobClient(opts, meanwhile).run(
        list(orders), "nodegrid_gateway.new_key", Deadline(_PATIENCE)
    )
    sealed_orders = {}
    for gateway, (data, error) in answers.items():
        if not error:
            try:
                sealed_orders[gateway] = seal_orders(str(data.get("public_key")), orders[gateway])
            except EstateError as err:
                answers[gateway] = Reply({}, str(err))
    awake = list(sealed_orders)
    tag, rounds = _TAG + uuid.uuid4().hex, math.ceil(max(map(len, orders.values())) / concurrency)

    def relay(gateway: str, data: dict[str, Any]) -> None:
        if data.get("device") in orders.get(gateway, ()):
            heard(data["device"], str(data.get("line")))

    with progress.relay_minion_events(opts, tag, relay) as drain:

        def both() -> None:
            drain()
            meanwhile()

        job = {
            "task": TASK_NAMES[function],
            "orders": sealed_orders,
            "concurrency": concurrency,
            "seconds": seconds,
        }
        try:
            deadline = Deadline(seconds * rounds + _GRACE)
            patient = salt_jobs.JobClient(opts, both, _PATIENCE)
            return answers | patient.run(awake, "nodegrid_gateway.work", deadline, tag=tag, **job)
        except (KeyboardInterrupt, SystemExit):
            with suppress(EstateError):
                salt_jobs.JobClient(opts).run(awake, "nodegrid_gateway.stop", Deadline(10), tag=tag)
            raise
