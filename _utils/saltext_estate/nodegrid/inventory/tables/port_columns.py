"""Read the titles and the cells of the columns that set a key of a port."""

from __future__ import annotations

import re
import unicodedata

from saltext_estate.core.config import secrets
from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.nodegrid.console.config import ConsoleConfig
from saltext_estate.nodegrid.inventory.model import split_names
from saltext_estate.nodegrid.ports import names
from saltext_estate.nodegrid.settings.text import fields

from . import cells
from .cells import Cell, ColumnKey

GROUPS_KEY = ("groups",)

# Other titles for a key, as ``squash`` gives them.
_ALIASES = {
    "group": "groups",
    "baud": "baud_rate",
    "baudrate": "baud_rate",
    "speed": "baud_rate",
    "databits": "data_bits",
    "stopbits": "stop_bits",
    "flowcontrol": "flow_control",
    "datalogging": "data_logging",
    "multisession": "multisession",
    "readwritemultisession": "read-write_multisession",
    "username": "username",
}
_FIELD_NAME = re.compile(r"[a-z0-9][a-z0-9_.|&-]*")
_WHOLE_NUMBER_FIELDS = "baud_rate data_bits stop_bits ssh_port telnet_port tcp_socket_port"
# A spreadsheet may add separators between thousands, or zeros after the decimal mark.
_WHOLE_NUMBER = re.compile(r"'?([1-9][0-9]{0,2}(?:[,.'\u2019\s][0-9]{3}){1,2}|[0-9]{1,9})(?:[.,]0{1,2})?")
_SHORT_SWITCH_WORDS = {"y": "yes", "1": "yes", "enabled": "yes", "n": "no", "0": "no", "disabled": "no"}


def squash(title: str) -> str:
    """Return a title in lower case, without the spaces and marks that people put between its words."""
    return re.sub(r"[\s_.'-]", "", title.lower())


def _parse_key(title: str) -> str:
    """Return a title such as ``Baud Rate`` as a key such as ``baud_rate``."""
    key = _ALIASES.get(squash(title), "_".join(title.lower().split()))
    if not _FIELD_NAME.fullmatch(key):
        raise ValueError(
            "need a field of the port, such as baud_rate. To keep a column of notes, start its header with #."
        )
    return key


def parse_path(parts: list[str]) -> ColumnKey:
    """Return the path below a port for a title that was split at its colons. May raise ValueError."""
    key = _parse_key(parts[0])
    if len(parts) == 1 and key.startswith("console_"):
        return parse_path(key.split("_", 1))
    if key == "console":
        path = [_parse_key(part) for part in parts[1:]]
        if not path or path[0] not in ConsoleConfig.model_fields:
            hint = did_you_mean("".join(path[:1]), ConsoleConfig.model_fields)
            raise ValueError(f"need a key of console, as in console:username.{hint}")
        return (key, *path)
    if len(parts) == 1:
        return (key,)
    if key == "groups" and len(parts) == 3:
        return (key, names.parse_group_name(parts[1]), _parse_key(parts[2]))
    raise ValueError("need a field without its page, console:KEY or groups:GROUP:FIELD.")


def _parse_whole_number(key: ColumnKey, cell: Cell, is_unicode: bool) -> str:
    """Return the digits of a number, whatever its format. A baud rate may also be ``Auto``."""
    number = _WHOLE_NUMBER.fullmatch(unicodedata.normalize("NFKC", cell.text))
    # In a workbook, a number is stored without separators, so 115.125 is a fraction.
    if number and (cell.kind == "text" or cell.text.isdecimal()):
        return str(int(re.sub(r"\D", "", number[1])))
    text = str(cells.parse_value(key, cell, is_unicode))
    if key == ("baud_rate",) and text.lower() == "auto":
        return "Auto"
    raise ValueError(f"{key[-1]} needs a whole number. To set nothing, leave the cell empty.")


def parse_value(key: ColumnKey, cell: Cell, is_unicode: bool) -> object:
    """Return a cell's value for the path ``key`` below a port. Raise ValueError if it is in doubt."""
    if key[0] == "console":
        return cells.parse_value(key, cell, is_unicode)
    column = key[-1]
    if fields.matches(column, _WHOLE_NUMBER_FIELDS):
        return _parse_whole_number(key, cell, is_unicode)
    text = str(cells.parse_value(key, cell, is_unicode))
    if key == GROUPS_KEY:
        return [names.parse_group_name(name) for name in split_names(text)]
    if not fields.is_switch(column) or secrets.is_sdb_address(text):
        return text
    word = _SHORT_SWITCH_WORDS.get(text.lower()) or fields.switch_word(text)
    if not word:
        raise ValueError(f"{column} is a switch. Write yes or no.")
    return word
