"""Loads the credentials with which we sign in to Google Cloud."""

from __future__ import annotations

import json
import logging
from typing import Any

import google.auth
from google.auth.exceptions import GoogleAuthError
from google.oauth2 import service_account

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.config.settings import Settings

log = logging.getLogger(__name__)

# GKE knows a caller by e-mail address only with the second scope.
_SCOPES = [f"https://www.googleapis.com/auth/{name}" for name in ("cloud-platform", "userinfo.email")]
_PILLAR_KEY = "pillar infralib:google_application_credentials_json"


def load_credentials(settings: Settings) -> Any:
    """Return the credentials from pillar's key file, or else the application default credentials."""
    google_auth: Any = google.auth  # its functions have no type annotations
    key_json = settings.google_application_credentials_json
    if not key_json:
        log.debug("Using Google Cloud's application default credentials, since pillar has no key")
        try:
            return google_auth.default(_SCOPES)[0]
        except GoogleAuthError:
            # The cause may quote a key file.
            raise InputError(
                "No usable Google Cloud credentials were found. "
                f"Give the minion a service account, or set {_PILLAR_KEY}."
            ) from None
    try:
        key = json.loads(key_json.get_secret_value())
        if key["type"] == "service_account":
            credentials_class: Any = service_account.Credentials
            return credentials_class.from_service_account_info(key, scopes=_SCOPES)
        return google_auth.load_credentials_from_dict(key, _SCOPES)[0]
    except (GoogleAuthError, ValueError, LookupError, TypeError, AttributeError):
        # The cause may quote the key.
        raise InputError(
            f"{_PILLAR_KEY}: these are not valid credentials. Give the whole text of the JSON key file."
        ) from None
