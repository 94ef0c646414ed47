"""Reads and switches the outlets that feed the equipment on a port."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.errors import MissingCommandError
from saltext_estate.nodegrid.transport import commands
from saltext_estate.nodegrid.transport.session import Session

from . import ports
from .known_secrets import KnownSecrets
from .ports import Port

ACTIONS = ("status", "on", "off", "cycle")

_STATE_WORD = re.compile(r"(?<![\w/-])(on|off)(?![\w/-])", re.I)


class OutletStatus(NamedTuple):
    """What the unit says about a port's outlets."""

    state: str  # on, off, mixed (several outlets that differ) or unknown
    output: str


def parse_action(value: Any) -> str:
    """Return one of ``ACTIONS``. Salt reads a bare on or off as a boolean."""
    action = ("on" if value else "off") if isinstance(value, bool) else str(value).lower()
    if action not in ACTIONS:
        raise InputError(f"action: need one of {', '.join(ACTIONS)}.")
    return action


def parse_state(output: str) -> str:
    """Return the state in the output of ``outlet_status``. Its wording is unknown, so each line counts."""
    states = {words[-1].lower() for words in map(_STATE_WORD.findall, output.split("\n")) if words}
    return "mixed" if len(states) > 1 else next(iter(states), "unknown")


def read_status(session: Session, port: Port) -> OutletStatus:
    """Return the status of the port's outlets."""
    try:
        output = commands.run_confirmed(session, port.access_path, "outlet_status")
    except MissingCommandError as error:
        raise MissingCommandError(
            f"{session.endpoint}: {port} has no outlet_status command. Either no outlet of a PDU is linked "
            f"to it, or {session.config.username} lacks the power right for it. Nothing was switched."
        ) from error
    return OutletStatus(parse_state(output), output.strip("\n"))


def check_switchable(session: Session, port: Port) -> None:
    """Refuse a PDU itself, at which a command without an argument might switch every outlet."""
    if port.type.startswith("pdu"):
        raise InputError(f"{session.endpoint}: {port} is a PDU. Name the port whose equipment it feeds.")


def send_switch(session: Session, port: Port, action: str) -> None:
    """Switch the port's outlets on or off, or cycle them, without waiting for the effect."""
    commands.run_confirmed(session, port.access_path, f"outlet_{action}")


def use_outlet(device: Nodegrid, port_name: Any, action: Any, test: bool) -> dict[str, Any]:
    """Read or switch a port's outlets, and return their state with what has changed."""
    name = ports.parse_port_argument(port_name)
    action = parse_action(action)
    known_secrets = KnownSecrets(device)
    with device.lock() as connection:
        port = connection.read_with_reconnect(lambda session: ports.read_port(session, name))
        status = connection.read_with_reconnect(lambda session: read_status(session, port))
        result = Result(f"The outlet of {port} is {status.state}")
        if action != "status":
            session = connection.get_session()
            result = _plan_switch(session, connection.device_id, port, action, status)
            if not test:
                status = _switch(session, port, action, result)
    output = known_secrets.mask(status.output)
    return {**port.identify(), "state": status.state, "output": output, **result.to_salt()}


def _plan_switch(session: Session, device_id: str, port: Port, action: str, status: OutletStatus) -> Result:
    """Return the result of a dry run, once the unit is known not to lack the command."""
    check_switchable(session, port)
    command = f"outlet_{action}"
    # The vendor's own playbooks use outlet_cycle. The other two names are inferred.
    is_known = action == "cycle" or commands.require_command(session, port.access_path, command)
    if status.state == action:
        return Result(f"The outlet of {port} is already {action}")
    change = port.describe_change(
        device_id, "outlet", status.state, "cycled" if action == "cycle" else action
    )
    warnings = [] if is_known else [f"This firmware does not list its commands, so it may have no {command}."]
    verb = "cycle" if action == "cycle" else f"switch {action}"
    return Result(f"Would {verb} the outlet of {port}", [change], warnings)


def _switch(session: Session, port: Port, action: str, result: Result) -> OutletStatus:
    """Switch, wait until the status shows it, and turn the dry run's ``result`` into the real one."""
    # On and off are sent even if the status shows them already, since its wording may have been misread.
    send_switch(session, port, action)
    expected_state = "off" if action == "off" else "on"

    def read_expected_status() -> OutletStatus:
        status = read_status(session, port)
        if status.state not in (expected_state, "unknown"):
            raise TransientError(f"{session.endpoint}: the outlet of {port} is {status.state}.")
        return status

    try:
        status = retry_until(Deadline(session.config.timeouts.command), read_expected_status, longest_pause=1)
    except EstateError as error:
        raise EstateError(
            f"{error} The unit took outlet_{action}, but has not shown the outlet as {expected_state}.",
            changes=result.changes,
        ) from error
    result.warnings = []
    if status.state == "unknown":
        result.warnings.append("The unit's status says neither on nor off, so the effect is not confirmed.")
    if result.changes:
        result.comment = f"{'Cycled' if action == 'cycle' else f'Switched {action}'} the outlet of {port}"
    return status
