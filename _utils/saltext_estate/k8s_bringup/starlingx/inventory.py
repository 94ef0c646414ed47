"""The first controller in StarlingX's inventory: its ``lo`` interface, and whether it is online."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup.host.context import Host

from . import system_cli

# The inventory's name for the host, whatever Kubernetes calls it.
HOST_NAME = "controller-0"

_NETWORKS = ("mgmt", "cluster-host")


def _unassigned() -> list[str]:
    """Before the unlock, an operator moves the networks to real interfaces. There they stay."""
    rows = system_cli.list_rows("interface-network-list", HOST_NAME, columns=("network_name",))
    return [network for network in _NETWORKS if all(row["network_name"] != network for row in rows)]


def converge(host: Host, edits: Edits) -> None:
    if not (missing := _unassigned()):
        return
    if all(
        row["name"] != "lo"
        for row in system_cli.list_rows("host-if-list", HOST_NAME, "--all", columns=("name",))
    ):
        add = ("host-if-add", HOST_NAME, "lo", "virtual", "none", "lo", "-c", "platform", "-m", "1500")
        edits.do("interface lo", None, "in the inventory", partial(system_cli.run_change, *add))
    for network in missing:
        assign = partial(system_cli.run_change, "interface-network-assign", HOST_NAME, "lo", network)
        edits.do(f"network {network}", None, "on lo", assign)
    if not edits.test and (lost := _unassigned()):
        raise EstateError(f"The inventory did not keep {', '.join(lost)} on lo.")


def read_availability(timeout: float = 60) -> str | None:
    for row in system_cli.list_rows("host-list", columns=("hostname", "availability"), timeout=timeout):
        if row["hostname"] == HOST_NAME:
            return row["availability"]
    raise EstateError(
        f"system host-list does not show {HOST_NAME}. The earlier roles must fill the inventory."
    )


def wait_until_online(host: Host, edits: Edits) -> str:
    deadline = Deadline(host.config.timeouts.online)

    def check() -> None:
        if (now := read_availability(max(deadline.remaining, 10))) != "online":
            raise EstateError(f"It is {now}. See /var/log/mtcAgent.log and /var/log/mtcClient.log.")

    if edits.test:
        now = read_availability()
        more = "" if now == "online" else " A real run would wait until it is online."
        return f"{HOST_NAME} is {now}.{more}"
    try:
        retry(check, EstateError, deadline, longest_pause=2)
    except EstateError as err:
        raise EstateError(f"{HOST_NAME} is not online after {deadline.seconds:g} s. {err}") from None
    return f"{HOST_NAME} is online."
