"""Atomic writes, versioned JSON documents, and text files as editors really save them."""

from __future__ import annotations

import codecs
import json
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from .errors import EstateError, InputError

log = logging.getLogger(__name__)

_MARKS = ((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


def write_atomic(path: Path, data: bytes) -> None:
    """Replace ``path`` in one step, with a file that only its owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    try:
        write_atomic(path, json.dumps({**content, "version": version}, indent=1).encode())
    except OSError as err:
        raise EstateError(f"{path} cannot be written: {err.strerror}.") from None


def read_cache(path: Path, version: int) -> dict[str, Any]:
    """Read a document that can be rebuilt. A damaged one counts as empty; a newer one is refused."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["version"] > version
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError):
        log.warning("%s is damaged and will be rebuilt", path)
        return {}
    if newer:
        raise EstateError(f"{path} was written by a later saltext-estate. Upgrade, or delete the file.")
    return dict(content)


def read_text(path: Path, name: str, limit: int = 16 * 2**20) -> str:
    """Read UTF-8 or marked UTF-16, with any line ends. Errors call the file ``name``."""
    if path.stat().st_size > limit:
        raise InputError(f"{name} is larger than {limit // 2**20} MiB. Is it the right file?")
    data = path.read_bytes()
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as err:
        line = data.count(b"\n", 0, err.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
