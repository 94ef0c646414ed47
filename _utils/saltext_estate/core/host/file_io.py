"""Reads and writes files: atomic writes, versioned JSON documents, and text as editors really save it."""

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

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError, InputError, log_failure

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 16 * 2**20  # for a text file whose kind has no limit of its own

_WINDOWS_1252 = "windows-1252"
_ENCODINGS_WITHOUT_BOM = ["utf-8", _WINDOWS_1252]


class DamagedFileError(EstateError):
    """A stored document is not JSON, or has no version."""


@contextmanager
def open_atomic(path: Path, mode: int = 0o600, owner: tuple[int, int] | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces ``path`` in one step, unless the block raises."""
    try:
        path.parent.mkdir(mode=0o755 if mode & 0o077 else 0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as temporary:
            try:
                yield temporary
                temporary.flush()
                if owner:
                    os.fchown(temporary.fileno(), *owner)
                os.fchmod(temporary.fileno(), mode)
                os.fsync(temporary.fileno())
                Path(temporary.name).replace(path)
            finally:
                Path(temporary.name).unlink(missing_ok=True)
    except OSError as error:
        raise EstateError(f"{path} cannot be written: {error.strerror}.") from error


def write_atomic(path: Path, data: bytes, mode: int = 0o600, owner: tuple[int, int] | None = None) -> None:
    """Write a file so that a reader sees all of the old content or all of the new. Creates its folders."""
    with open_atomic(path, mode, owner) as file:
        file.write(data)


def rewrite_system_file(path: Path, data: bytes, mode: int, owner: tuple[int, int] | None) -> None:
    """Write like ``write_atomic`` to a file such as ``/etc/hosts``, which may be a link or a mount point."""
    target = path.resolve()
    mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    if not any(line.split()[4] == bytes(target) for line in mounts):
        write_atomic(target, data, mode, owner)
        return
    # A mount point cannot be replaced. One write that covers all the old text keeps readers from a mixture.
    with target.open("r+b", buffering=0) as file:
        file.write(data.ljust(target.stat().st_size, b"\n"))
        file.truncate(len(data))
        os.fsync(file.fileno())
    target.chmod(mode)


def sha256_of_file(path: Path) -> str:
    """Return a file's SHA-256 in hex, without loading all of it into memory."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    """Store ``content`` as JSON with the version of its format, readable only by the owner."""
    write_atomic(path, json.dumps({**content, "version": version}, indent=1).encode())


def read_document(path: Path, version: int) -> dict[str, Any]:
    """Return a stored document, or ``{}`` if it is missing. Raises if it is damaged or above ``version``."""
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["version"] > version
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise EstateError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged. Restore it from a backup, or delete it.") from error
    if is_newer:
        raise EstateError(f"{path} was written by a later saltext-estate. Upgrade, or delete the file.")
    return dict(content)


def read_cache(path: Path, version: int) -> dict[str, Any]:
    """Return a stored document that can be rebuilt, so that a damaged one counts as empty."""
    try:
        return read_document(path, version)
    except DamagedFileError as error:
        log_failure(error)
        log.warning("%s is damaged and will be rebuilt", path)
        return {}


class StoredRecord:
    """A stored document that is read and changed key by key. Every call reads the file again."""

    def __init__(self, path: Path, version: int) -> None:
        self._path = path
        self._version = version

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value of a key, or ``default`` if it is missing or None."""
        value = read_document(self._path, self._version).get(key)
        return default if value is None else value

    def put(self, **values: Any) -> None:
        """Set some keys. The file is written only if a value differs."""
        document = read_document(self._path, self._version)
        if any(document.get(key) != value for key, value in values.items()):
            write_document(self._path, self._version, document | values)


def check_size(size: int, name: str, limit: int = MAX_TEXT_BYTES) -> None:
    """Raise an InputError about the file ``name`` if ``size`` is above ``limit`` bytes."""
    if size > limit:
        limit_text = f"{limit // 2**20:,} MiB" if limit >= 2**20 else f"{limit // 2**10} KiB"
        raise InputError(f"{name} is larger than {limit_text}. Is it the right file?")


def check_regular_file(path: Path, name: str, limit: int = MAX_TEXT_BYTES) -> None:
    """Refuse a pipe, a device or too large a file, without opening it: a pipe would block."""
    file_stat = path.stat()
    if not stat.S_ISREG(file_stat.st_mode):
        raise InputError(f"{name} is not a regular file.")
    check_size(file_stat.st_size, name, limit)


def check_ca_file(name: str | None) -> None:
    """
    Refuse a CA file that is not PEM, since OpenSSL's own error for it says little.

    A folder of certificates is accepted. A missing file is reported later, by the connection.
    """
    if not name or not os.access(name, os.R_OK) or Path(name).is_dir():
        return
    path = Path(name)
    label = f"The CA file {name}"
    check_regular_file(path, label)
    if b"-----BEGIN " not in path.read_bytes():
        raise InputError(f"{label} is not PEM in UTF-8. Convert it if it is in DER or UTF-16.")


def read_text(path: Path, name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file, decoded by ``decode_text``. Errors call the file ``name``."""
    check_regular_file(path, name, limit)
    return decode_text(path.read_bytes(), name, limit)


def read_utf8(path: Path, name: str) -> str:
    """Return the text of a file that must be UTF-8, because another program reads it too."""
    check_regular_file(path, name)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:  # it carries the file's bytes, which may hold a secret
        raise InputError(f"{name} is in UTF-16 or another encoding. Save the file as UTF-8.") from None


class DecodedText(NamedTuple):
    """The text of a file, and whether its encoding is certain."""

    text: str
    is_unicode: bool  # otherwise, each character outside ASCII is a guess


def decode_unchecked(data: bytes, name: str) -> DecodedText:
    """Decode Unicode or Windows-1252, with any line ends. The caller must refuse guessed secrets."""
    try:
        import bs4
    except ImportError as error:
        raise EstateError(
            f"Reading {name} needs the Python package beautifulsoup4. Install it with salt-pip."
        ) from error
    if not data:  # bs4 would log a warning
        return DecodedText("", is_unicode=True)
    decoded = bs4.UnicodeDammit(data, user_encodings=_ENCODINGS_WITHOUT_BOM)
    text = decoded.unicode_markup or ""
    # bs4 never fails. It tries other encodings, even against a byte order mark, and at last replaces bytes.
    bom_encoding = decoded.detector.sniffed_encoding
    is_expected = decoded.original_encoding in ([bom_encoding] if bom_encoding else _ENCODINGS_WITHOUT_BOM)
    if not is_expected or "\0" in text or (text and decoded.contains_replacement_characters):
        raise InputError(f"{name} is not text in a known encoding. Save the file as UTF-8.")
    return DecodedText(re.sub(r"\r\n?", "\n", text), decoded.original_encoding != _WINDOWS_1252)


def decode_text(data: bytes, name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Decode Unicode or Windows-1252. A secret whose characters would be a guess is refused."""
    check_size(len(data), name, limit)
    text, is_unicode = decode_unchecked(data, name)
    if not is_unicode:
        for number, line in _iter_secret_lines(text):
            if not line.isascii():
                raise InputError(
                    f"{name}, line {number}: a secret outside ASCII is uncertain in this file's encoding. "
                    "Save the file as UTF-8."
                )
    return text


def _iter_secret_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that name a secret, and those of the indented block that such a line is in."""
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
            # In "- name: PASSWORD", the value is on a line with the same indentation.
            block_indent = indent if line.lstrip().startswith("- ") else indent + 1
        if is_secret or block_indent is not None or redaction.url_passwords(line):
            yield number, line
