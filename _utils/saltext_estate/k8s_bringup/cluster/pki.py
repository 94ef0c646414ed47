"""Reads and makes certificates."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization

from saltext_estate.core import hashing
from saltext_estate.core.errors import InputError
from saltext_estate.k8s_bringup.config.fields import is_address

PEM = serialization.Encoding.PEM


def parse_certificate(pem: bytes, name: object) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(pem)
    except ValueError:
        raise InputError(f"{name} is not a certificate in PEM.") from None


def read_certificate(path: Path) -> x509.Certificate:
    return parse_certificate(path.read_bytes(), path)


def parse_private_key(pem: bytes, name: object) -> Any:
    try:
        return serialization.load_pem_private_key(pem, None)
    except TypeError:
        raise InputError(f"{name} is encrypted, which kubeadm cannot read.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{name} is not a private key in PEM.") from None


def fingerprint(holder: Any) -> str:
    """Of the public key of a certificate or a private key, as kubeadm pins a CA."""
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    digest = hashing.sha256_hex(holder.public_key().public_bytes(serialization.Encoding.DER, form))
    return f"sha256:{digest}"


def is_ca(one: x509.Certificate) -> bool:
    return any(isinstance(ext.value, x509.BasicConstraints) and ext.value.ca for ext in one.extensions)


def days_left(one: x509.Certificate) -> int:
    return (one.not_valid_after_utc - datetime.now(timezone.utc)).days


def subject_alt_names(one: x509.Certificate) -> set[str]:
    lists = [ext.value for ext in one.extensions if isinstance(ext.value, x509.SubjectAlternativeName)]
    return {str(name.value) for found in lists for name in found}


def issue_certificate(
    subject: x509.Name,
    holder: Any,
    sans: Iterable[str],
    signer: tuple[x509.Name, Any],
    until: datetime,
    extensions: Iterable[x509.Extension[Any]] = (),
) -> bytes:
    """``holder`` has the public key, and ``signer`` is the issuer's name and private key."""
    since = datetime.now(timezone.utc) - timedelta(minutes=5)
    builder = x509.CertificateBuilder(
        signer[0], subject, holder.public_key(), x509.random_serial_number(), since, until
    )
    for one in extensions:
        if not isinstance(one.value, x509.SubjectAlternativeName):
            builder = builder.add_extension(one.value, one.critical)
    listed = [
        x509.IPAddress(ip_address(san)) if is_address(san) else x509.DNSName(san) for san in sorted(sans)
    ]
    builder = builder.add_extension(x509.SubjectAlternativeName(listed), False)
    return builder.sign(signer[1], hashes.SHA256()).public_bytes(PEM)
