"""Atomic writes, versioned JSON documents, and text files as editors really save them."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from saltext_estate.core.errors import EstateError, InputError

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 16 * 2**20  # bytes, of a text file whose kind has no limit of its own

_UNICODE = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be")
_WINDOWS = "windows-1252"


@contextmanager
def open_atomic(path: Path, mode: int = 0o600, owner: tuple[int, int] | None = None) -> Iterator[IO[bytes]]:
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
    with open_atomic(path, mode, owner) as draft:
        draft.write(data)


def rewrite_system_file(path: Path, data: bytes, mode: int, owner: tuple[int, int] | None) -> None:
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


def sha256_of_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


class DamagedFileError(EstateError):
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
        raise DamagedFileError(f"{path} is damaged. Restore it from a backup, or delete it.") from None
    if newer:
        raise EstateError(f"{path} was written by a later saltext-estate. Upgrade, or delete the file.")
    return dict(content)


def read_cache(path: Path, version: int) -> dict[str, Any]:
    """Read a document that can be rebuilt, so a damaged one counts as empty."""
    try:
        return read_document(path, version)
    except DamagedFileError:
        log.warning("%s is damaged and will be rebuilt", path)
        return {}


def check_size(size: int, name: str, limit: int = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise InputError(f"{name} is larger than {limit // 2**20:,} MiB. Is it the right file?")


def check_regular_file(path: Path, name: str, limit: int = MAX_TEXT_BYTES) -> None:
    """Without opening it: a pipe would block, and a device may have no end."""
    if not stat.S_ISREG((found := path.stat()).st_mode):
        raise InputError(f"{name} is not a regular file.")
    check_size(found.st_size, name, limit)


def read_text(path: Path, name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a text file as ``decode`` does. Errors call the file ``name``."""
    check_regular_file(path, name, limit)
    return decode_text(path.read_bytes(), name, limit)


def read_utf8(path: Path, name: str) -> str:
    """Read a file that another program goes on to read, and understands only in UTF-8."""
    check_regular_file(path, name)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is in UTF-16 or another encoding. Save the file as UTF-8.") from None


def check_ca_file(name: str | None) -> None:
    """OpenSSL reads it, and says little. A missing file is left to the connection, and a folder is fine."""
    if not name or not os.access(name, os.R_OK) or Path(name).is_dir():
        return
    check_regular_file(path := Path(name), label := f"The CA file {name}")
    if b"-----BEGIN " not in path.read_bytes():
        raise InputError(f"{label} is not PEM in UTF-8. Convert it if it is in DER or UTF-16.")


class DecodedText(NamedTuple):
    text: str
    is_unicode: bool  # otherwise, each character outside ASCII is a guess


def decode_unchecked(data: bytes, name: str) -> DecodedText:
    """Decode Unicode or Windows-1252, with any line ends. The caller must refuse guessed secrets."""
    try:
        import bs4
    except ImportError as err:
        raise EstateError(
            f"Reading {name} needs the Python package beautifulsoup4. Install it with salt-pip."
        ) from err
    # bs4 logs a warning for empty input.
    decoded = bs4.UnicodeDammit(data or b"\n", user_encodings=["utf-8", _WINDOWS])
    text = (decoded.unicode_markup or "") if data else ""
    is_known = decoded.original_encoding in (*_UNICODE, _WINDOWS)
    # bs4 goes on to Windows-1252 after one bad byte, even if the file says that it is UTF-8.
    is_mixed = decoded.original_encoding == _WINDOWS and decoded.detector.sniffed_encoding
    if not is_known or is_mixed or "\0" in text or (text and decoded.contains_replacement_characters):
        raise InputError(f"{name} is not text in a known encoding. Save the file as UTF-8.")
    return DecodedText(re.sub(r"\r\n?", "\n", text), decoded.original_encoding != _WINDOWS)


def decode_text(data: bytes, name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Decode Unicode or Windows-1252. A secret whose characters would be a guess is refused."""
    check_size(len(data), name, limit)
    text, is_unicode = decode_unchecked(data, name)
    if not is_unicode:
        for number, line in _secret_lines(text):
            if not line.isascii():
                raise InputError(
                    f"{name}, line {number}: a secret outside ASCII is uncertain in this file's encoding. "
                    "Save the file as UTF-8."
                )
    return text


def _secret_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that name a secret, and those of the indented block that such a line is in."""
    from saltext_estate.core import redaction  # needs pydantic, which writing a file does not

    block_indent = None
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        indent = len(line) - len(line.lstrip(" \t-"))
        if block_indent is not None and indent < block_indent:
            block_indent = None
        names = re.findall(r"[\w.-]+", line)
        is_secret = any(name == "stringData" or redaction.is_secret_name(name) for name in names)
        if is_secret and block_indent is None and not line.lstrip().startswith("#"):
            # In "- name: PASSWORD", the value is beside the name.
            block_indent = indent if line.lstrip().startswith("- ") else indent + 1
        if is_secret or block_indent is not None or redaction.url_passwords(line):
            yield number, line


# A versioned document that a host reads and changes key by key.


class StoredRecord:
    def __init__(self, path: Path, version: int) -> None:
        self._path, self._version = path, version

    def get(self, key: str, default: Any = None) -> Any:
        value = read_document(self._path, self._version).get(key)
        return default if value is None else value

    def put(self, **values: Any) -> None:
        """The file is written only if a value differs."""
        before = read_document(self._path, self._version)
        if any(before.get(key) != value for key, value in values.items()):
            write_document(self._path, self._version, before | values)
