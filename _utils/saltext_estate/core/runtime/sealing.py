"""
Encrypts a secret for its way through Salt jobs, whose arguments and returns reach the bus and the job cache.

The recipient makes a key pair for one message. Jobs hold only the public key and the ciphertext. The
private key is deleted as it is used, so what stays in the job cache can never be decrypted again.
"""

from __future__ import annotations

import base64
import logging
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

log = logging.getLogger(__name__)

_FORMAT = "sealed1"
_KEY_LIFETIME = 3600  # seconds
_KEY_BYTES = 32
_NONCE = bytes(12)  # a constant is safe, since each message has a sender key of its own
_RAW = serialization.Encoding.Raw


def _public_bytes(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(_RAW, serialization.PublicFormat.Raw)


def _encode(data: bytes) -> str:
    """Return bytes as text with a prefix, so that Salt's YAML cannot read it as another type."""
    return f"{_FORMAT}.{base64.urlsafe_b64encode(data).decode().rstrip('=')}"


def _decode(text: str) -> bytes:
    prefix, _, data = str(text).partition(".")
    if prefix != _FORMAT:
        raise ValueError(f"the text does not start with {_FORMAT}")
    return base64.urlsafe_b64decode(f"{data}==")


def _derive_cipher(private_key: X25519PrivateKey, peer_public_key: bytes, header: bytes) -> AESGCM:
    """Return the cipher for one message. ``header`` is the recipient's public key, then the sender's."""
    shared_secret = private_key.exchange(X25519PublicKey.from_public_bytes(peer_public_key))
    return AESGCM(HKDF(hashes.SHA256(), 32, None, _FORMAT.encode() + header).derive(shared_secret))


def seal(public_key: str, secret: str, purpose: str) -> str:
    """Encrypt ``secret`` for the owner of ``public_key``, who must name the same ``purpose`` to unseal it."""
    sender_key = X25519PrivateKey.generate()
    try:
        recipient_public_key = _decode(public_key)
        header = recipient_public_key + _public_bytes(sender_key)
        cipher = _derive_cipher(sender_key, recipient_public_key, header)
    except ValueError as error:
        raise EstateError("The minion's public key is not usable.") from error
    return _encode(header + cipher.encrypt(_NONCE, secret.encode(), purpose.encode()))


def _decrypt(private_key: X25519PrivateKey, data: bytes, purpose: str) -> str:
    header = data[: 2 * _KEY_BYTES]
    cipher = _derive_cipher(private_key, header[_KEY_BYTES:], header)
    return cipher.decrypt(_NONCE, data[2 * _KEY_BYTES :], purpose.encode()).decode()


class SealedInbox:
    """Receives any number of messages for one runner. Its private key is only in that runner's memory."""

    def __init__(self) -> None:
        self._private_key = X25519PrivateKey.generate()
        self.public_key = _encode(_public_bytes(self._private_key))

    def unseal(self, message: str, purpose: str) -> str | None:
        """Return the text of a sealed message, or None if it cannot be opened."""
        try:
            return _decrypt(self._private_key, _decode(message), purpose)
        except (ValueError, InvalidTag):
            return None


class SealedReceiver:
    """Makes keys and unseals messages. The keys are on disk, since each job may be a process of its own."""

    def __init__(self, cachedir: str | Path) -> None:
        self._folder = Path(cachedir, "estate", "sealed")

    def _key_file(self, public_key: bytes) -> Path:
        return self._folder / hashing.sha256_hex(public_key)

    def _delete_expired_keys(self) -> None:
        for file in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > _KEY_LIFETIME:
                    log.debug("Deleting the expired key %s", file)
                    file.unlink()

    def new_public_key(self) -> str:
        """Make a key pair for one message, store its private key, and return its public key."""
        self._delete_expired_keys()
        key = X25519PrivateKey.generate()
        private_bytes = key.private_bytes(_RAW, serialization.PrivateFormat.Raw, serialization.NoEncryption())
        file_io.write_atomic(self._key_file(_public_bytes(key)), private_bytes)
        return _encode(_public_bytes(key))

    def unseal(self, message: str, purpose: str) -> str:
        """Return the secret in a sealed message, and delete the private key, so that it opens only once."""
        self._delete_expired_keys()
        try:
            data = _decode(message)
            key_file = self._key_file(data[:_KEY_BYTES])
            private_key = X25519PrivateKey.from_private_bytes(key_file.read_bytes())
            key_file.unlink()
            return _decrypt(private_key, data, purpose)
        except (ValueError, FileNotFoundError, InvalidTag) as error:
            raise EstateError(
                f"The sealed {purpose} cannot be opened: it was altered, or its key is used up or expired."
            ) from error
