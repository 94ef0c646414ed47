"""Reads the unit's event log, and the log of what a port's equipment has printed."""

from __future__ import annotations

import re
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.transport import commands
from saltext_estate.nodegrid.transport.session import Session
from saltext_estate.nodegrid.transport.viewer import read_viewer

from . import ports
from .known_secrets import KnownSecrets

PORT_LOG_COMMAND = "access_log_audit"
EVENT_LOG_COMMAND = "event_system_audit"
MOST_LINES = 10_000

_LONGEST_LOG = 2**20  # characters in a return, however few lines they are
_EVENT_START = re.compile(r"<(\d{4}-\d\d-\d\d[^<>\n]*)> *Event ID (\d+): ?")


def _parse_lines(value: Any) -> int:
    if type(value) is not int or not 1 <= value <= MOST_LINES:
        raise InputError(f"lines: need a whole number from 1 to {MOST_LINES}.")
    return value


def _view(session: Session, path: str, command: str) -> str:
    """Return all that a viewer command shows, or raise if the CLI refuses it."""
    session.run(f"cd {path}")
    text = read_viewer(session, command)
    lines = text.strip().split("\n")
    if len(lines) == 1 and lines[0].startswith("Error:"):
        if commands.is_unknown_command(lines) and command in text:
            raise commands.make_missing_command_error(session, path, command)
        raise session.make_error(command, lines)
    return text


def read_port_log(device: Nodegrid, port_name: Any, lines: Any) -> dict[str, Any]:
    """Return the last ``lines`` lines of a port's data log, with secrets masked."""
    name = ports.parse_port_argument(port_name)
    line_count = _parse_lines(lines)
    known_secrets = KnownSecrets(device)

    def read(session: Session) -> dict[str, Any]:
        port = ports.read_port(session, name)
        warnings = []
        if ports.read_port_page(session, port, "logging").get("data_logging") == "no":
            warnings.append(f"data_logging is off for {port}, so nothing is being added to this log.")
        commands.require_command(session, port.access_path, PORT_LOG_COMMAND)
        # Masked before it is cut, since the cut could fall within a secret.
        text = known_secrets.mask(_view(session, port.access_path, PORT_LOG_COMMAND)).strip("\n")
        last_lines = [line.rstrip() for line in text.split("\n")[-line_count:]]
        return {**port.identify(), "log": "\n".join(last_lines)[-_LONGEST_LOG:], "warnings": warnings}

    with device.lock() as connection:
        return connection.read_with_reconnect(read)


def parse_events(text: str) -> list[tuple[str, int, str]]:
    """Return each event's time, number and text, oldest first. The viewer breaks lines anywhere."""
    _, *parts = _EVENT_START.split(text.replace("\n", ""))
    events = [
        (time, int(number), message.strip())
        for time, number, message in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]
    return sorted(events, key=lambda event: event[0])


def read_events(device: Nodegrid, lines: Any) -> list[dict[str, Any]]:
    """Return the unit's last ``lines`` events, with secrets masked."""
    line_count = _parse_lines(lines)
    known_secrets = KnownSecrets(device)
    with device.lock() as connection:
        text = connection.read_with_reconnect(lambda session: _view(session, "/", EVENT_LOG_COMMAND))
        events = parse_events(text)
        if text.strip() and not events:
            raise DeviceError(
                f"{connection.config.desired_endpoint}: this firmware's event log has an unknown format. "
                f"It starts: {known_secrets.mask(text).strip()[:200]}"
            )
    return [
        {"time": time, "id": number, "text": known_secrets.mask(message)}
        for time, number, message in events[-line_count:]
    ]
