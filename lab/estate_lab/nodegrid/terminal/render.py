"""What ``show`` and ``export_settings`` print."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.settings.tree import Entry

MASK = "********"
Rows = Sequence[Sequence[str]]


def format_table(header: Sequence[str], rows: Rows, columns: int) -> str:
    """Columns that do not fit follow on a line of their own, and a star marks each first line."""
    widths = [max(len(row[index]) for row in [header, *rows]) for index in range(len(header))]
    bands: list[list[int]] = [[]]
    for index, width in enumerate(widths):
        if bands[-1] and 4 + sum(widths[other] + 2 for other in bands[-1]) + width > columns:
            bands.append([])
        bands[-1].append(index)

    def line(row: Sequence[str], band: list[int]) -> str:
        star = "* " if len(bands) > 1 and band is bands[0] else ""
        return f"  {star}" + "  ".join(row[index].ljust(widths[index]) for index in band) + "\n"

    rule = ["=" * width for width in widths]
    head = "".join(line(header, band) + line(rule, band) for band in bands)
    return head + "".join(line(row, band) for row in rows for band in bands)


def list_rows(device: Device, entry: Entry) -> tuple[Sequence[str], Rows]:
    if entry.node.key_page == "access":
        pages = [item.children["access"].values for item in entry.children.values()]
        rows = [[one["name"], one["port_name"], one["type"], one["mode"], "not supported"] for one in pages]
        return ("name", "connected through", "type", "access", "monitoring"), rows
    if entry.node.columns == ("license_key",):
        rows = [
            [f"{number:06}", _licence(device, key), "Docker", "1"]
            for number, key in enumerate(entry.children, 1)
        ]
        return ("serial number", "license key", "application", "number of licenses"), rows
    rest = entry.node.columns[1:]
    rows = [[name, *(item.values[column] for column in rest)] for name, item in entry.children.items()]
    return [column.replace("_", " ") for column in entry.node.columns], rows


def _licence(device: Device, key: str) -> str:
    tail = "-".join(["xxxxx"] * key.count("-") + [key[-5:]])
    return {"tail": tail, "whole": key, "hidden": MASK}[device.quirks.licence_keys]


def format_fields(device: Device, entry: Entry, only: str = "") -> str:
    lines = []
    for name, field in entry.node.fields.items():
        value = MASK if field.secret and entry.values[name] else entry.values[name]
        if not entry.active(name) or only not in ("", name):
            continue
        if field.fixed:
            lines.append(f"{name}: {value}")
        elif " " in value and device.quirks.show_quotes_values:
            lines.append(f'{name} = "{value}"')
        else:
            lines.append(f"{name} = {value}" if value else f"{name} =")
    return "".join(f"{line}\n" for line in lines)


def export_lines(device: Device, path: str, top: Entry, options: Sequence[str]) -> Iterator[str]:
    for place, entry in top.walk(path):
        if place.startswith("/settings/license/"):
            continue
        names = list(entry.node.fields)
        if device.quirks.inactive_fields_last:
            names.sort(key=entry.active, reverse=True)
        for name in names:
            field, value, active = entry.node.fields[name], entry.values[name], entry.active(name)
            if (
                (not active and "--not-enabled" not in options)
                or (not value and "--include-empty" not in options)
                or (value == field.default and "--no-default" in options)
            ):
                continue
            withheld = place.startswith("/settings/snmp/") and not device.quirks.exports_snmp_passwords
            if field.secret and value and (withheld or "--plain-password" not in options):
                value = MASK
            if field.choices and "--with-options" in options:
                yield f"#{name} options: {', '.join(sorted(field.choices))}\n"
            yield f"{'' if active and value else '#'}{place} {name}={_quoted(value)}\n"


def _quoted(value: str) -> str:
    value = value.replace("\r", "\\r").replace("\n", "\\n")
    return f'"{value}"' if " " in value else value


def status_pages(device: Device, columns: int) -> dict[str, str]:
    """Everything under ``/system``, by path."""
    about = {
        "system": "Nodegrid Serial Console",
        "licenses": str(len(device.tree.children["devices"].children)),
        "software": f"v{device.version} (Mar 3 2023 - 10:20:30)",
        "cpu": "Intel(R) Atom(TM) CPU E3845  @ 1.91GHz",
        "cpu_cores": "4",
        "bogomips_per_core": "3833.33",
        "serial_number": device.serial_number,
        "uptime": "0 days,  2 hours,  5 minutes",
        "boot mode": "UEFI",
        "secure boot": "Disabled",
        "model": device.model,
        "part_number": f" {device.model}-STND-DAC",
        "revision tag": device.settings["/settings/system_preferences"]["revision_tag"],
    }
    memory = [["Mem", "3930000", "1200000", "2730000"], ["Swap", "970000", "0", "970000"]]
    return {
        "/system/about": "".join(f"{name}: {value}\n" for name, value in about.items()),
        "/system/system_usage/memory_usage": format_table(
            ("memory type", "total (kb)", "used (kb)", "free (kb)"), memory, columns
        ),
    }
