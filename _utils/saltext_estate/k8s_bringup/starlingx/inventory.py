"""The first controller in StarlingX's inventory: its ``lo`` interface, and whether it is online."""

from __future__ import annotations

from functools import partial

from ...core.edits import Edits
from ...core.errors import EstateError
from ...core.waiting import Deadline, retry
from ..host import Host
from . import system

# The inventory's name for the host, whatever Kubernetes calls it.
NAME = "controller-0"

_NETWORKS = ("mgmt", "cluster-host")


def _unassigned() -> list[str]:
    """Before the unlock, an operator moves the networks to real interfaces. There they stay."""
    rows = system.listing("interface-network-list", NAME, columns=("network_name",))
    return [network for network in _NETWORKS if all(row["network_name"] != network for row in rows)]


def converge(host: Host, edits: Edits) -> None:
    if not (missing := _unassigned()):
        return
    if all(row["name"] != "lo" for row in system.listing("host-if-list", NAME, "--all", columns=("name",))):
        add = ("host-if-add", NAME, "lo", "virtual", "none", "lo", "-c", "platform", "-m", "1500")
        edits.do("interface lo", None, "in the inventory", partial(system.change, *add))
    for network in missing:
        assign = partial(system.change, "interface-network-assign", NAME, "lo", network)
        edits.do(f"network {network}", None, "on lo", assign)
    if not edits.test and (lost := _unassigned()):
        raise EstateError(f"The inventory did not keep {', '.join(lost)} on lo.")


def availability(timeout: float = 60) -> str | None:
    for row in system.listing("host-list", columns=("hostname", "availability"), timeout=timeout):
        if row["hostname"] == NAME:
            return row["availability"]
    raise EstateError(f"system host-list does not show {NAME}. The earlier roles must fill the inventory.")


def online(host: Host, edits: Edits) -> str:
    deadline = Deadline(host.wanted.timeouts.online)

    def check() -> None:
        if (now := availability(max(deadline.left, 10))) != "online":
            raise EstateError(f"It is {now}. See /var/log/mtcAgent.log and /var/log/mtcClient.log.")

    if edits.test:
        now = availability()
        more = "" if now == "online" else " A real run would wait until it is online."
        return f"{NAME} is {now}.{more}"
    try:
        retry(check, EstateError, deadline, longest_pause=2)
    except EstateError as err:
        raise EstateError(f"{NAME} is not online after {deadline.seconds:g} s. {err}") from None
    return f"{NAME} is online."
