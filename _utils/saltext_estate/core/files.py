"""Atomic writes, versioned JSON documents, and text files as editors really save them."""

from __future__ import annotations

import codecs
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .errors import EstateError, InputError

log = logging.getLogger(__name__)

_MARKS = ((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


@contextmanager
def replacing(path: Path, mode: int = 0o600, owner: tuple[int, int] | None = None) -> Iterator[IO[bytes]]:
    """Yield a draft, which replaces ``path`` in one step if the block ends well."""
    try:
        path.parent.mkdir(mode=0o755 if mode & 0o077 else 0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as draft:
            try:
                yield draft
                draft.flush()
                if owner:
                    os.fchown(draft.fileno(), *owner)
                os.fchmod(draft.fileno(), mode)
                os.fsync(draft.fileno())
                Path(draft.name).replace(path)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    except OSError as err:
        raise EstateError(f"{path} cannot be written: {err.strerror}.") from None


def write_atomic(path: Path, data: bytes, mode: int = 0o600, owner: tuple[int, int] | None = None) -> None:
    with replacing(path, mode, owner) as draft:
        draft.write(data)


def rewrite(path: Path, data: bytes, mode: int, owner: tuple[int, int] | None) -> None:
    """Like ``write_atomic``, for a file of the system, which may be a link or a mount point."""
    target = path.resolve()
    mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    if not any(line.split()[4] == bytes(target) for line in mounts):
        write_atomic(target, data, mode, owner)
        return
    # It cannot be replaced. One write that covers all the old text leaves no reader with a part of it.
    with target.open("r+b", buffering=0) as file:
        file.write(data.ljust(target.stat().st_size, b"\n"))
        file.truncate(len(data))
        os.fsync(file.fileno())
    target.chmod(mode)


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    write_atomic(path, json.dumps({**content, "version": version}, indent=1).encode())


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


class Damaged(EstateError):
    """A stored document cannot be understood."""


def read_document(path: Path, version: int) -> dict[str, Any]:
    """A missing document is empty. A damaged or newer one is refused."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["version"] > version
    except FileNotFoundError:
        return {}
    except OSError as err:
        raise EstateError(f"{path} cannot be read: {err.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise Damaged(f"{path} is damaged. Restore it from a backup, or delete it.") from None
    if newer:
        raise EstateError(f"{path} was written by a later saltext-estate. Upgrade, or delete the file.")
    return dict(content)


def read_cache(path: Path, version: int) -> dict[str, Any]:
    """Read a document that can be rebuilt, so a damaged one counts as empty."""
    try:
        return read_document(path, version)
    except Damaged:
        log.warning("%s is damaged and will be rebuilt", path)
        return {}


def read_text(path: Path, name: str, limit: int = 16 * 2**20) -> str:
    """Read UTF-8 or marked UTF-16, with any line ends. Errors call the file ``name``."""
    if path.stat().st_size > limit:
        raise InputError(f"{name} is larger than {limit // 2**20} MiB. Is it the right file?")
    return decode(path.read_bytes(), name)


def decode(data: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as err:
        line = data.count(b"\n", 0, err.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
