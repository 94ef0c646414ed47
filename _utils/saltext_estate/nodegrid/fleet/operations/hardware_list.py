"""``nodegrid.inventory``: list the hardware and firmware of devices."""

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
_CSV_HEADER = ("id", *_COLUMNS, "error")
# An existing file is overwritten only if it is of this kind.
_CSV_FILE_KIND = output_files.FileKind(
    "a list that nodegrid.inventory wrote",
    lambda path: output_files.read_head(path).startswith(output_files.format_csv([_CSV_HEADER])),
)


@task("listing.describe", read_only=True)
def describe_hardware(device: FleetDevice) -> dict[str, Any]:
    """Return the device's model, version, serial number and number of serial ports."""
    with device.lock() as connection:
        facts = queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        output = connection.read_with_reconnect(lambda session: session.run("show /settings/devices"))
        rows = show_output.parse(output)
    serial_ports = [row for row in rows if isinstance(row, dict) and row.get("type") == "local_serial"]
    return {**facts, "ports": len(serial_ports)}


def list_hardware(fleet: Fleet, csv: Any) -> Report:
    """List the devices, and write the file ``csv`` if it is given. A failed device shows its last grains."""
    csv_path = output_files.parse_output_file("csv", csv, _CSV_FILE_KIND)
    replies = {
        device_id: Reply(dict.fromkeys(_COLUMNS) | fleet.catalog.cached_facts(device_id) | data, error)
        for device_id, (data, error) in fleet.run_task(describe_hardware).items()
    }
    report = fleet.build_report(replies)
    if csv_path is None:
        return report
    rows = [[device_id, *map(data.get, _COLUMNS), error] for device_id, (data, error) in replies.items()]
    file_io.write_atomic(csv_path, output_files.format_csv([_CSV_HEADER, *rows]), 0o644)
    return report._replace(summary=f"{report.summary}; wrote {csv_path}")
