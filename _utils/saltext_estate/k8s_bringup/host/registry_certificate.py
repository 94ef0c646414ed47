"""Create and renew the self-signed certificate of the local registry, ``registry.local``."""

from __future__ import annotations

import logging
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import pki

from . import runtime
from .context import Host

log = logging.getLogger(__name__)

CERTIFICATE = Path("/etc/ssl/private/registry-cert.crt")

_REGISTRY_NAME = "registry.local"
_RENEW_BELOW_DAYS = 30


def _serialize_key(key: Any, key_format: serialization.PrivateFormat) -> bytes:
    return bytes(key.private_bytes(pki.PEM, key_format, serialization.NoEncryption()))


def converge(host: Host, recorder: Recorder) -> str | None:
    """
    Write the certificate and its key, renewing the certificate if it expires soon or its names changed.

    A renewal keeps the key, so that the key and the certificate on disk always match.
    """
    key_file = CERTIFICATE.with_suffix(".key")
    key = None
    old = None
    with suppress(FileNotFoundError, InputError):
        key = pki.parse_private_key(key_file.read_bytes(), key_file)
    with suppress(FileNotFoundError, InputError):
        old = pki.read_certificate(CERTIFICATE)
    if old and old.issuer != old.subject:
        return f"{CERTIFICATE} is signed by a CA, and is left alone."
    key_pem = key_file.read_bytes() if key else None
    key = key or rsa.generate_private_key(65537, 2048)
    sans = {_REGISTRY_NAME, host.addresses["management"]["floating"]}
    is_renewed = not (
        old
        and pki.subject_alt_names(old) == sans
        and pki.days_left(old) >= _RENEW_BELOW_DAYS
        and pki.fingerprint(old) == pki.fingerprint(key)
    )
    if not is_renewed:
        pem = CERTIFICATE.read_bytes()
    else:
        log.debug("Issuing the registry's certificate; the old one: %s", old and _describe(old))
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _REGISTRY_NAME)])
        valid_until = datetime.now(timezone.utc) + timedelta(365)
        pem = pki.issue_certificate(subject, key, sans, (subject, key), valid_until)
    contents = {
        key_file.name: key_pem or _serialize_key(key, serialization.PrivateFormat.PKCS8),
        "registry-cert-pkcs1.key": _serialize_key(key, serialization.PrivateFormat.TraditionalOpenSSL),
        CERTIFICATE.name: pem,
    }
    folders = [CERTIFICATE.parent, host.permanent_dir] if host.config.is_starlingx else [CERTIFICATE.parent]
    contents_by_path = {folder / name: content for folder in folders for name, content in contents.items()}
    contents_by_path[runtime.certs_dir(host, f"{_REGISTRY_NAME}:9001") / CERTIFICATE.name] = pem
    for path, content in contents_by_path.items():  # each run makes other bytes, so a plan binds the names
        ensure_file(recorder, path, content, 0o400, show=False, desired=sans)
    if is_renewed:
        diff = describe_change(old and _describe(old), _describe(pki.parse_certificate(pem, CERTIFICATE)))
        recorder.update("file", str(CERTIFICATE), {str(CERTIFICATE): diff}, desired={"names": sans})
    return None


def _describe(certificate: x509.Certificate) -> str:
    names = ", ".join(sorted(pki.subject_alt_names(certificate)))
    return f"for {names} until {certificate.not_valid_after_utc:%Y-%m-%d}"
