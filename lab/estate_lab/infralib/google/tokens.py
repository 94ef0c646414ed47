"""A service account's key, and the endpoint that trades its signature for access tokens."""

from __future__ import annotations

import base64
import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

_LIFE = 3600


def _decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


class Tokens:
    def __init__(self, project: str) -> None:
        self._project, self._key = project, rsa.generate_private_key(65537, 2048)
        self.email = f"lab@{project}.iam.gserviceaccount.com"
        self.issued: dict[str, float] = {}  # and when each ends

    def key_file(self, url: str) -> str:
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        content = {
            "type": "service_account",
            "project_id": self._project,
            "private_key_id": "lab",
            "private_key": self._key.private_bytes(*form).decode(),
            "client_email": self.email,
            "token_uri": url,
        }
        return json.dumps(content)

    def _is_signed(self, assertion: str) -> bool:
        try:
            head, claims, signature = assertion.split(".")
            signed = f"{head}.{claims}".encode()
            self._key.public_key().verify(_decode(signature), signed, padding.PKCS1v15(), hashes.SHA256())
            said = json.loads(_decode(claims))
            return bool(said["iss"] == self.email and said["exp"] > time.time() and said["scope"])
        except (InvalidSignature, ValueError, KeyError):
            return False

    def grant(self, form: Mapping[str, str]) -> tuple[int, dict[str, Any]]:
        is_jwt = form.get("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        if not (is_jwt and self._is_signed(form.get("assertion", ""))):
            return 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
        token = f"lab-token-{secrets.token_hex(16)}"
        self.issued[token] = time.time() + _LIFE
        return 200, {"access_token": token, "expires_in": _LIFE, "token_type": "Bearer"}

    def accepts(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme == "Bearer" and self.issued.get(token, 0) > time.time()
