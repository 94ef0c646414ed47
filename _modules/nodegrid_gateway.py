"""The part of the ``nodegrid`` runner that runs on a gateway minion."""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    saltext_estate.require_packages("pexpect", "legacycrypt")
    from saltext_estate.core.errors import as_salt_error

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__salt__: dict[str, Any]

# Every minion loads this module, so each function imports the slow fleet code only when it is called.


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def devices() -> list[str]:
    """
    Return the ids of the devices whose gateway is this minion.

    CLI Example:

    .. code-block:: bash

        salt 'gw-*' nodegrid_gateway.devices
    """
    from saltext_estate.nodegrid.fleet.gateways import gateway_minion

    with as_salt_error():
        return sorted(gateway_minion.fetch_device_pillars(__opts__, __grains__))


def new_key() -> dict[str, str]:
    """
    Return a one-time public key. The runner uses it to encrypt the ``orders`` that it passes to ``work``.

    CLI Example:

    .. code-block:: bash

        salt gw-ams nodegrid_gateway.new_key
    """
    from saltext_estate.nodegrid.fleet.gateways import gateway_minion

    with as_salt_error():
        return {"public_key": gateway_minion.new_public_key(__opts__)}


def work(
    task: str, orders: dict[str, Any], concurrency: int, seconds: float, tag: str, max_concurrency: int = 0
) -> dict[str, Any]:
    """
    Run one task of the ``nodegrid`` runner on this gateway's devices. The runner calls this.

    ``orders`` has the task's arguments, by gateway and then by device. ``seconds`` is the time limit for one
    device, and ``tag`` the event tag for progress lines. A task that only reads may take up to
    ``max_concurrency`` devices at once, if that is more than ``concurrency``.

    CLI Example:

    .. code-block:: bash

        salt gw-ams nodegrid_gateway.work fleet.greet '{gw-ams: {con-ams-07: {}}}' 32 60 check
    """
    from saltext_estate.nodegrid.fleet import task_registry
    from saltext_estate.nodegrid.fleet.gateways import gateway_minion

    job = {
        "orders": orders,
        "concurrency": concurrency,
        "max_concurrency": max_concurrency,
        "seconds": seconds,
        "tag": tag,
    }
    with as_salt_error():
        return gateway_minion.run_job(
            __opts__, __grains__, task_registry.find_task(task), job, __salt__["event.send"]
        )


def stop(tag: str) -> dict[str, Any]:
    """
    Stop the ``work`` job with this ``tag`` when its open transactions finish. The runner calls this.

    CLI Example:

    .. code-block:: bash

        salt gw-ams nodegrid_gateway.stop estate/nodegrid/gateway/0f3c
    """
    from saltext_estate.nodegrid.fleet.gateways import gateway_minion

    with as_salt_error():
        gateway_minion.request_stop(__opts__, tag)
    return {"result": True}
