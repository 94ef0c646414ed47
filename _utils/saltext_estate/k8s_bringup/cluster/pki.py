"""Read, inspect and issue X.509 certificates."""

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


def parse_certificate(pem: bytes, source: object) -> x509.Certificate:
    """Parse a certificate. Raises InputError, naming ``source``, if it is not one."""
    try:
        return x509.load_pem_x509_certificate(pem)
    except ValueError:  # the parser's message can quote the file, which may be a key
        raise InputError(f"{source} is not a certificate in PEM.") from None


def read_certificate(path: Path) -> x509.Certificate:
    """Return the certificate in a PEM file."""
    return parse_certificate(path.read_bytes(), path)


def parse_private_key(pem: bytes, source: object) -> Any:
    """Parse an unencrypted private key. Raises InputError, naming ``source``, if it is not one."""
    try:
        return serialization.load_pem_private_key(pem, None)
    except TypeError as error:
        raise InputError(f"{source} is encrypted, which kubeadm cannot read.") from error
    except (ValueError, UnsupportedAlgorithm):  # the parser's message can quote the key
        raise InputError(f"{source} is not a private key in PEM.") from None


def fingerprint(certificate_or_key: Any) -> str:
    """Return the hash of the public key, in the form that kubeadm uses to pin a CA."""
    key_format = serialization.PublicFormat.SubjectPublicKeyInfo
    public_key = certificate_or_key.public_key().public_bytes(serialization.Encoding.DER, key_format)
    return f"sha256:{hashing.sha256_hex(public_key)}"


def is_ca(certificate: x509.Certificate) -> bool:
    """Return whether a certificate's basic constraints let it sign others."""
    return any(
        isinstance(extension.value, x509.BasicConstraints) and extension.value.ca
        for extension in certificate.extensions
    )


def days_left(certificate: x509.Certificate) -> int:
    """Return the whole days until a certificate expires. The number is negative once it has."""
    return (certificate.not_valid_after_utc - datetime.now(timezone.utc)).days


def subject_alt_names(certificate: x509.Certificate) -> set[str]:
    """Return the DNS names and IP addresses that a certificate is valid for."""
    return {
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    }


def issue_certificate(
    subject: x509.Name,
    certificate_or_key: Any,
    sans: Iterable[str],
    signer: tuple[x509.Name, Any],
    valid_until: datetime,
    extensions: Iterable[x509.Extension[Any]] = (),
) -> bytes:
    """
    Sign a certificate for the public key of ``certificate_or_key``, and return it as PEM.

    ``signer`` is the issuer's name and private key. ``sans`` replace any names among ``extensions``.
    """
    issuer, issuer_key = signer
    valid_from = datetime.now(timezone.utc) - timedelta(minutes=5)
    builder = x509.CertificateBuilder(
        issuer, subject, certificate_or_key.public_key(), x509.random_serial_number(), valid_from, valid_until
    )
    for extension in extensions:
        if not isinstance(extension.value, x509.SubjectAlternativeName):
            builder = builder.add_extension(extension.value, extension.critical)
    alt_names = [
        x509.IPAddress(ip_address(san)) if is_address(san) else x509.DNSName(san) for san in sorted(sans)
    ]
    builder = builder.add_extension(x509.SubjectAlternativeName(alt_names), False)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(PEM)
