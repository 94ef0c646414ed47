"""Lists what hardware and firmware a fleet has."""

from __future__ import annotations

from typing import Any

from ...core import files, output_files, sheets
from ...core.jobs import Reply
from ...core.results import Report
from .. import reading, show
from .fleet import Fleet
from .unit import Unit, task

_COLUMNS = ("model", "version", "serial_number", "ports")
_HEADER = ("id", *_COLUMNS, "error")
_KIND = output_files.FileKind(
    "a list that nodegrid.inventory wrote",
    lambda file: output_files.head(file).startswith(sheets.csv([_HEADER])),
)


@task("listing.describe")
def describe(unit: Unit) -> dict[str, Any]:
    with unit.hold() as connection:
        facts = reading.facts(connection, connection.read(reading.about))
        rows = show.parse(connection.read(lambda session: session.run("show /settings/devices")))
    serial = [row for row in rows if isinstance(row, dict) and row.get("type") == "local_serial"]
    return {**facts, "ports": len(serial)}


def inventory(fleet: Fleet, csv: Any) -> Report:
    """A device that does not answer is listed with what was last known of it."""
    file = output_files.writable("csv", csv, _KIND)
    replies = {
        device: Reply(dict.fromkeys(_COLUMNS) | fleet.devices.facts(device) | data, error)
        for device, (data, error) in fleet.run(describe).items()
    }
    report = fleet.report(replies)
    if file is None:
        return report
    rows = [[device, *map(data.get, _COLUMNS), error] for device, (data, error) in replies.items()]
    files.write_atomic(file, sheets.csv([_HEADER, *rows]), 0o644)
    return report._replace(summary=f"{report.summary}; wrote {file}")
