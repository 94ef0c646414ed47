"""A service account's key, and the OAuth endpoint that exchanges a signed JWT for an access token."""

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

_TOKEN_SECONDS = 3600


def _decode_jwt_part(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


class TokenService:
    """Holds the key of the project's owner, and issues and checks its access tokens."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._key = rsa.generate_private_key(65537, 2048)
        self.email = f"lab@{project}.iam.gserviceaccount.com"
        self.issued: dict[str, float] = {}  # each token's time of expiry

    def key_file_text(self, token_url: str) -> str:
        """Return a JSON key file with which a client signs in at ``token_url``."""
        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        content = {
            "type": "service_account",
            "project_id": self._project,
            "private_key_id": "lab",
            "private_key": pem.decode(),
            "client_email": self.email,
            "token_uri": token_url,
        }
        return json.dumps(content)

    def _is_valid_jwt(self, jwt: str) -> bool:
        try:
            header, payload, signature = jwt.split(".")
            signed_data = f"{header}.{payload}".encode()
            self._key.public_key().verify(
                _decode_jwt_part(signature), signed_data, padding.PKCS1v15(), hashes.SHA256()
            )
            claims = json.loads(_decode_jwt_part(payload))
            return bool(claims["iss"] == self.email and claims["exp"] > time.time() and claims["scope"])
        except (InvalidSignature, ValueError, KeyError):
            return False

    def issue_token(self, form: Mapping[str, str]) -> tuple[int, dict[str, Any]]:
        """Return the HTTP status and the body with which the endpoint answers a token request."""
        is_jwt_grant = form.get("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        if not (is_jwt_grant and self._is_valid_jwt(form.get("assertion", ""))):
            return 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
        token = f"lab-token-{secrets.token_hex(16)}"
        self.issued[token] = time.time() + _TOKEN_SECONDS
        return 200, {"access_token": token, "expires_in": _TOKEN_SECONDS, "token_type": "Bearer"}

    def accepts(self, authorization: str) -> bool:
        """Return whether an Authorization header holds one of our tokens that has not expired."""
        scheme, _, token = authorization.partition(" ")
        return scheme == "Bearer" and self.issued.get(token, 0) > time.time()
