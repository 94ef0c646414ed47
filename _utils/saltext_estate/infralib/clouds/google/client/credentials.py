"""Who we are to Google Cloud."""

from __future__ import annotations

import json
from typing import Any

import google.auth
from google.auth.exceptions import GoogleAuthError
from google.oauth2 import service_account

from saltext_estate.core.errors import InputError
from saltext_estate.infralib.config.settings import Settings

# GKE knows a caller by address only with the second.
_SCOPES = [f"https://www.googleapis.com/auth/{name}" for name in ("cloud-platform", "userinfo.email")]
_KEY = "pillar infralib:google_application_credentials_json"


def load(settings: Settings) -> Any:
    """The library's own errors are not passed on, since they may quote the key."""
    auth: Any = google.auth
    if not (given := settings.google_application_credentials_json):
        try:
            return auth.default(_SCOPES)[0]
        except GoogleAuthError:
            raise InputError(
                "No usable Google Cloud credentials were found. "
                f"Give the minion a service account, or set {_KEY}."
            ) from None
    try:
        info = json.loads(given.get_secret_value())
        if info["type"] == "service_account":
            accounts: Any = service_account.Credentials
            return accounts.from_service_account_info(info, scopes=_SCOPES)
        return auth.load_credentials_from_dict(info, _SCOPES)[0]
    except (GoogleAuthError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{_KEY}: these are no credentials. Give the whole text of the JSON key file."
        ) from None
