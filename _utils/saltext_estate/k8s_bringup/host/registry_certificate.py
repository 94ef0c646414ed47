"""The self-signed certificate of the local registry."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.cluster import pki

from . import runtime
from .context import Host

CERTIFICATE = Path("/etc/ssl/private/registry-cert.crt")

_NAME = "registry.local"
_RENEW_AT = 30  # days left


def _key_pem(key: Any, form: serialization.PrivateFormat) -> bytes:
    return bytes(key.private_bytes(pki.PEM, form, serialization.NoEncryption()))


def converge(host: Host, edits: Edits) -> str | None:
    """The key outlives renewals, so that no moment pairs it with the wrong certificate."""
    key_file, key, old = CERTIFICATE.with_suffix(".key"), None, None
    with suppress(FileNotFoundError, InputError):
        key = pki.parse_private_key(key_file.read_bytes(), key_file)
    with suppress(FileNotFoundError, InputError):
        old = pki.read_certificate(CERTIFICATE)
    if old and old.issuer != old.subject:
        return f"{CERTIFICATE} is signed by a CA, and is left alone."
    key_pem = key_file.read_bytes() if key else None
    key = key or rsa.generate_private_key(65537, 2048)
    sans = {_NAME, host.addresses["management"]["floating"]}
    if (
        old
        and pki.subject_alt_names(old) == sans
        and pki.days_left(old) >= _RENEW_AT
        and pki.fingerprint(old) == pki.fingerprint(key)
    ):
        pem = CERTIFICATE.read_bytes()
    else:
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _NAME)])
        pem = pki.issue_certificate(
            subject, key, sans, (subject, key), datetime.now(timezone.utc) + timedelta(365)
        )
    contents = {
        key_file.name: key_pem or _key_pem(key, serialization.PrivateFormat.PKCS8),
        "registry-cert-pkcs1.key": _key_pem(key, serialization.PrivateFormat.TraditionalOpenSSL),
        CERTIFICATE.name: pem,
    }
    for folder in [CERTIFICATE.parent, host.permanent_dir] if host.config.starlingx else [CERTIFICATE.parent]:
        for name, content in contents.items():
            edits.file(folder / name, content, 0o400, show=False)
    edits.file(runtime.certs_dir(host, f"{_NAME}:9001") / CERTIFICATE.name, pem, 0o400, show=False)
    if str(CERTIFICATE) in edits.changes and (not old or pem != old.public_bytes(pki.PEM)):
        edits.do(
            str(CERTIFICATE), old and _described(old), _described(pki.parse_certificate(pem, CERTIFICATE))
        )
    return None


def _described(one: x509.Certificate) -> str:
    return f"for {', '.join(sorted(pki.subject_alt_names(one)))} until {one.not_valid_after_utc:%Y-%m-%d}"
