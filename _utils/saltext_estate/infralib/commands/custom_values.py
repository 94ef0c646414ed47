"""Reads the value of a custom parameter, on the master or on a minion. It is never an argument itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.errors import InputError, describe_os_error
from saltext_estate.core.host import file_io
from saltext_estate.core.runtime import caller

SEALING_PURPOSE = "custom parameter"

_MAX_BYTES = 64 * 1024  # of a secret on Google Cloud; SSM takes 8 KiB


def read(source: Any, resolve_sdb: secrets.Resolver) -> str:
    """Return the value at an ``sdb://`` address or in a file. A single line loses its line end."""
    allowed_folder = caller.allowed_output_folder()  # of a remote caller, to whom get_custom shows a value
    if secrets.is_sdb_address(source):
        if allowed_folder:
            raise InputError(
                "source: only salt-run on the master may read the master's sdb:// addresses. "
                "Call infralib.add_custom on the minion instead."
            )
        return validation.parse_argument(
            "source", lambda address: secrets.read_secret(address, resolve_sdb), source
        )
    if not str(source).startswith("/"):
        raise InputError(
            "source: need an sdb:// address or a file's absolute path. If you gave the value itself, "
            "replace that secret, since Salt keeps every argument in its job cache."
        )
    path = Path(source).resolve()
    if allowed_folder and not path.is_relative_to(allowed_folder):
        raise InputError(
            f"source: a call that does not come from salt-run on the master "
            f"may read only below {allowed_folder}."
        )
    try:
        file_io.check_regular_file(path, f"source: {source}", _MAX_BYTES)
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"source: {describe_os_error(error)}") from error
    text, is_unicode = file_io.decode_unchecked(data, source)
    if not is_unicode:
        raise InputError(
            f"source: {source} is not in UTF-8, so its characters are uncertain. Save it as UTF-8."
        )
    if not text.strip():
        raise InputError(f"source: {source} is empty.")
    line = text.rstrip("\n")
    return text if "\n" in line else line
