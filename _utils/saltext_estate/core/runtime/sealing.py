"""
Carries a secret through jobs, whose arguments and returns reach the event bus and the job cache.

The recipient makes a key pair for one message. Jobs hold only the public key and the ciphertext, and
the private key is deleted as it is used, so what stays in the job cache can never be opened again.
"""

from __future__ import annotations

import base64
import time
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io

_FORMAT = "sealed1"
_LIFETIME = 3600
_NONCE = bytes(12)  # every key encrypts one message
_RAW = serialization.Encoding.Raw


def _public(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(_RAW, serialization.PublicFormat.Raw)


def _text(data: bytes) -> str:
    """With a prefix, so that Salt cannot take it for YAML of another type."""
    return f"{_FORMAT}.{base64.urlsafe_b64encode(data).decode().rstrip('=')}"


def _bytes(text: str) -> bytes:
    prefix, _, data = str(text).partition(".")
    if prefix != _FORMAT:
        raise ValueError(prefix)
    return base64.urlsafe_b64decode(f"{data}==")


def _cipher(own: X25519PrivateKey, other: bytes, both: bytes) -> AESGCM:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return AESGCM(HKDF(hashes.SHA256(), 32, None, _FORMAT.encode() + both).derive(shared))


def seal(public_key: str, secret: str, purpose: str) -> str:
    sender = X25519PrivateKey.generate()
    try:
        recipient = _bytes(public_key)
        both = recipient + _public(sender)
        cipher = _cipher(sender, recipient, both)
    except ValueError:
        raise EstateError("The minion's public key is not usable.") from None
    return _text(both + cipher.encrypt(_NONCE, secret.encode(), purpose.encode()))


class SealedReceiver:
    """The recipient's side. Keys are kept on disk, since each job may be a process of its own."""

    def __init__(self, cachedir: str | Path) -> None:
        self._folder = Path(cachedir, "estate", "sealed")

    def _file(self, public: bytes) -> Path:
        return self._folder / hashing.sha256_hex(public)

    def _expire(self) -> None:
        for file in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > _LIFETIME:
                    file.unlink()

    def new_public_key(self) -> str:
        self._expire()
        key = X25519PrivateKey.generate()
        private = key.private_bytes(_RAW, serialization.PrivateFormat.Raw, serialization.NoEncryption())
        file_io.write_atomic(self._file(_public(key)), private)
        return _text(_public(key))

    def unseal(self, message: str, purpose: str) -> str:
        self._expire()
        try:
            data = _bytes(message)
            file = self._file(data[:32])
            key = X25519PrivateKey.from_private_bytes(file.read_bytes())
            file.unlink()
            return _cipher(key, data[32:64], data[:64]).decrypt(_NONCE, data[64:], purpose.encode()).decode()
        except (ValueError, FileNotFoundError, InvalidTag):
            raise EstateError(
                f"The sealed {purpose} cannot be opened: it was altered, or its key is used up or expired."
            ) from None
