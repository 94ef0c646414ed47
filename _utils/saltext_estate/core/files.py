"""Atomic writes, versioned JSON documents, and text files as editors really save them."""

from __future__ import annotations

import codecs
import hashlib
import json
import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .errors import EstateError, InputError

log = logging.getLogger(__name__)

LARGEST = 16 * 2**20  # bytes, of a text file whose kind has no limit of its own

_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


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


def check_size(size: int, name: str, limit: int = LARGEST) -> None:
    if size > limit:
        raise InputError(f"{name} is larger than {limit // 2**20:,} MiB. Is it the right file?")


def check(path: Path, name: str, limit: int = LARGEST) -> None:
    """Without opening it: a pipe would block, and a device may have no end."""
    if not stat.S_ISREG((found := path.stat()).st_mode):
        raise InputError(f"{name} is not a regular file.")
    check_size(found.st_size, name, limit)


def read_text(path: Path, name: str, limit: int = LARGEST) -> str:
    """Read UTF-8 or marked UTF-16, with any line ends. Errors call the file ``name``."""
    check(path, name, limit)
    return decode(path.read_bytes(), name, limit)


def read_utf8(path: Path, name: str) -> str:
    """For a file that another program goes on to read, and would not understand in UTF-16."""
    check(path, name)
    if (data := path.read_bytes()).startswith(_UTF16):
        raise InputError(f"{name} is in UTF-16. Save the file as UTF-8.")
    return decode(data, name)


def check_ca(name: str | None) -> None:
    """OpenSSL reads it, and says little. A missing file is left to the connection, and a folder is fine."""
    if not name or not os.access(name, os.R_OK) or Path(name).is_dir():
        return
    check(path := Path(name), label := f"The CA file {name}")
    if b"-----BEGIN " not in path.read_bytes():
        raise InputError(f"{label} is not PEM in UTF-8. Convert it if it is in DER or UTF-16.")


def decode(data: bytes, name: str, limit: int = LARGEST) -> str:
    check_size(len(data), name, limit)
    try:
        text = data.decode("utf-16" if data.startswith(_UTF16) else "utf-8-sig")
        line = text.count("\n", 0, text.index("\0")) + 1 if "\0" in text else 0  # UTF-16 with no mark
    except UnicodeDecodeError as err:
        line = data.count(b"\n", 0, err.start) + 1
    if line:
        raise InputError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
