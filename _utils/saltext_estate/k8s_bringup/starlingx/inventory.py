"""Manage the first controller in StarlingX's inventory: its ``lo`` interface, and whether it is online."""

from __future__ import annotations

import logging
from functools import partial

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.host.context import Host

from . import system_cli

log = logging.getLogger(__name__)

HOST_NAME = "controller-0"  # in the inventory, whatever the Kubernetes node is called

_NETWORKS = ("mgmt", "cluster-host")


def _unassigned_networks() -> list[str]:
    """Return the networks on no interface. One that an operator moved to a real interface stays there."""
    rows = system_cli.list_rows("interface-network-list", HOST_NAME, columns=("network_name",))
    return [network for network in _NETWORKS if all(row["network_name"] != network for row in rows)]


def converge(host: Host, recorder: Recorder) -> None:
    """Assign each unassigned network to ``lo``, adding that interface to the inventory if needed."""
    unassigned = _unassigned_networks()
    log.debug("Networks without an interface in the inventory: %s", unassigned)
    if not unassigned:
        return
    interface_rows = system_cli.list_rows("host-if-list", HOST_NAME, "--all", columns=("name",))
    if all(row["name"] != "lo" for row in interface_rows):
        arguments = ("host-if-add", HOST_NAME, "lo", "virtual", "none", "lo", "-c", "platform", "-m", "1500")
        attributes = {"interface lo": describe_change(None, "in the inventory")}
        recorder.create("interface", "lo", attributes, partial(system_cli.run_change, *arguments))
    for network in unassigned:
        assign = partial(system_cli.run_change, "interface-network-assign", HOST_NAME, "lo", network)
        recorder.create("network", network, {f"network {network}": describe_change(None, "on lo")}, assign)
    if recorder.dry_run:
        return
    still_unassigned = _unassigned_networks()
    if still_unassigned:
        raise EstateError(f"The inventory did not keep {', '.join(still_unassigned)} on lo.")


def read_availability(timeout: float = 60) -> str | None:
    """Return this host's availability in ``system host-list``, such as ``online``."""
    for row in system_cli.list_rows("host-list", columns=("hostname", "availability"), timeout=timeout):
        if row["hostname"] == HOST_NAME:
            return row["availability"]
    raise EstateError(
        f"system host-list does not show {HOST_NAME}. The earlier roles must fill the inventory."
    )


def wait_until_online(host: Host, recorder: Recorder) -> str:
    """Wait until the inventory shows this host as online. A dry run only reports its availability."""
    deadline = Deadline(host.config.timeouts.online)

    def check_online() -> None:
        availability = read_availability(max(deadline.remaining, 10))
        if availability != "online":
            raise TransientError(
                f"It is {availability}. See /var/log/mtcAgent.log and /var/log/mtcClient.log."
            )

    if recorder.dry_run:
        availability = read_availability()
        hint = "" if availability == "online" else " A real run would wait until it is online."
        return f"{HOST_NAME} is {availability}.{hint}"
    try:
        retry_until(deadline, check_online, also_on=(EstateError,), longest_pause=2)
    except EstateError as error:
        raise EstateError(f"{HOST_NAME} is not online after {deadline.seconds:g} s. {error}") from error
    return f"{HOST_NAME} is online."
