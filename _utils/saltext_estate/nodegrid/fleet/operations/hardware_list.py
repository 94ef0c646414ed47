"""Lists what hardware and firmware a fleet has."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings.text import show_output
from saltext_estate.nodegrid.transport import queries

_COLUMNS = ("model", "version", "serial_number", "ports")
_HEADER = ("id", *_COLUMNS, "error")
_KIND = output_files.FileKind(
    "a list that nodegrid.inventory wrote",
    lambda file: output_files.read_head(file).startswith(output_files.format_csv([_HEADER])),
)


@task("listing.describe")
def describe_hardware(unit: FleetDevice) -> dict[str, Any]:
    with unit.lock() as connection:
        facts = queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        rows = show_output.parse(
            connection.read_with_reconnect(lambda session: session.run("show /settings/devices"))
        )
    serial = [row for row in rows if isinstance(row, dict) and row.get("type") == "local_serial"]
    return {**facts, "ports": len(serial)}


def list_hardware(fleet: Fleet, csv: Any) -> Report:
    """A device that does not answer is listed with what was last known of it."""
    file = output_files.parse_output_file("csv", csv, _KIND)
    replies = {
        device: Reply(dict.fromkeys(_COLUMNS) | fleet.catalog.cached_facts(device) | data, error)
        for device, (data, error) in fleet.run_task(describe_hardware).items()
    }
    report = fleet.build_report(replies)
    if file is None:
        return report
    rows = [[device, *map(data.get, _COLUMNS), error] for device, (data, error) in replies.items()]
    file_io.write_atomic(file, output_files.format_csv([_HEADER, *rows]), 0o644)
    return report._replace(summary=f"{report.summary}; wrote {file}")
