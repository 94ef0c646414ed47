"""Format what the commands ``show`` and ``export_settings`` print."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.settings.tree import Entry, RefusedError

MASK = "********"
Rows = Sequence[Sequence[str]]


def format_table(header: Sequence[str], rows: Rows, terminal_width: int) -> str:
    """Return a table. Columns that do not fit wrap to another line, and a star then marks each row."""
    widths = [max(len(row[index]) for row in [header, *rows]) for index in range(len(header))]
    bands: list[list[int]] = [[]]  # each band is the indexes of the columns that share a line
    for index, width in enumerate(widths):
        if (
            bands[-1]
            and 4 + sum(widths[earlier_index] + 2 for earlier_index in bands[-1]) + width > terminal_width
        ):
            bands.append([])
        bands[-1].append(index)

    def format_line(row: Sequence[str], band: list[int]) -> str:
        star = "* " if len(bands) > 1 and band is bands[0] else ""
        return f"  {star}" + "  ".join(row[index].ljust(widths[index]) for index in band) + "\n"

    underline = ["=" * width for width in widths]
    header_text = "".join(format_line(header, band) + format_line(underline, band) for band in bands)
    return header_text + "".join(format_line(row, band) for row in rows for band in bands)


def list_rows(device: Device, entry: Entry) -> tuple[Sequence[str], Rows]:
    """Return the header and the rows that ``show`` prints for a list."""
    if entry.node.key_page == "access":
        pages = [item.children["access"].values for item in entry.children.values()]
        rows = [
            [page["name"], page["port_name"], page["type"], page["mode"], "not supported"] for page in pages
        ]
        return ("name", "connected through", "type", "access", "monitoring"), rows
    if entry.node.columns == ("license_key",):
        rows = [
            [f"{number:06}", _format_licence_key(device, key), "Docker", "1"]
            for number, key in enumerate(entry.children, 1)
        ]
        return ("serial number", "license key", "application", "number of licenses"), rows
    value_columns = entry.node.columns[1:]
    rows = [
        [name, *(item.values[column] for column in value_columns)] for name, item in entry.children.items()
    ]
    return [column.replace("_", " ") for column in entry.node.columns], rows


def _format_licence_key(device: Device, key: str) -> str:
    masked_key = "-".join(["xxxxx"] * key.count("-") + [key[-5:]])
    return {"tail": masked_key, "whole": key, "hidden": MASK}[device.quirks.licence_keys]


def format_fields(device: Device, entry: Entry, only_field: str = "") -> str:
    """Return a page's active fields, or only ``only_field``, as ``show`` prints them."""
    lines = []
    for name, field in entry.node.fields.items():
        value = MASK if field.secret and entry.values[name] else entry.values[name]
        if not entry.active(name) or only_field not in ("", name):
            continue
        if field.fixed:
            lines.append(f"{name}: {value}")
        elif " " in value and device.quirks.show_quotes_values:
            lines.append(f'{name} = "{value}"')
        else:
            lines.append(f"{name} = {value}" if value else f"{name} =")
    return "".join(f"{line}\n" for line in lines)


def format_refusal(quirks: Quirks, refusal: RefusedError) -> str:
    """Return the error line for a refused command or imported path."""
    if refusal.field == "license_key" and refusal.reason == "already exists":
        return quirks.message("licence_twice")
    if refusal.field:
        return quirks.message("bad_field", refusal.field, refusal.reason)
    return f"Error: {refusal.reason}"


def export_lines(device: Device, path: str, root: Entry, options: Sequence[str]) -> Iterator[str]:
    """Yield the lines of ``export_settings`` for ``root``, which is the entry at ``path``."""
    for entry_path, entry in root.walk(path):
        if entry.node.blank_name and not entry.children:
            yield from _export_page(
                device, f"{entry_path}/{entry.node.blank_name}", entry.new_item(), options
            )
        elif not entry_path.startswith("/settings/license/"):
            yield from _export_page(device, entry_path, entry, options)


def _export_page(device: Device, path: str, page: Entry, options: Sequence[str]) -> Iterator[str]:
    shows_secrets = "--plain-password" in options and (
        device.quirks.exports_snmp_passwords or not path.startswith("/settings/snmp/")
    )
    shows_inactive = "--not-enabled" in options
    shows_empty = "--include-empty" in options
    shows_defaults = "--no-default" not in options
    choices_style = device.quirks.lists_choices if "--with-options" in options else "never"
    fields = list(page.node.fields.values())
    if not device.quirks.exports_port_name:
        fields = [field for field in fields if field.name != "port_name"]
    if device.quirks.inactive_fields_last:
        fields.sort(key=lambda field: page.active(field.name), reverse=True)
    for field in fields:
        value = page.values[field.name]
        is_active = not field.controller or page.active(field.name)
        if (
            not (is_active or shows_inactive)
            or not (value or shows_empty)
            or (value == field.default and not shows_defaults)
        ):
            continue
        if field.secret and value and not shows_secrets:
            value = MASK
        line = f"{'' if is_active and value else '#'}{path} {field.name}={_quote(value)}\n"
        if field.choices and choices_style != "never":
            choices = [*field.choices[:2], "..."] if choices_style == "abridged" else sorted(field.choices)
            comment = f"#{field.name} options: {', '.join(choices)}\n"
            yield from (line, comment) if choices_style == "after" else (comment, line)
        else:
            yield line


@lru_cache(maxsize=1024)
def _quote(value: str) -> str:
    value = re.sub(r"\\(?=[rn\\])", r"\\\\", value).replace("\r", "\\r").replace("\n", "\\n")
    return f'"{value}"' if " " in value else value
