"""Gives another program our access to Google Cloud."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core.host import file_io
from saltext_estate.infralib.config.settings import Settings

# Terraform prefers these to the default credentials. Our own client reads none of them.
_COMPETING = (
    "GOOGLE_CREDENTIALS",
    "GOOGLE_BACKEND_CREDENTIALS",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GCLOUD_KEYFILE_JSON",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
    "STORAGE_EMULATOR_HOST",
)
# The provider has a variable for each API, and none for all.
_PATHS = {
    "BACKEND_STORAGE": "storage/v1",
    "STORAGE": "storage/v1",
    "COMPUTE": "compute/v1",
    "DNS": "dns/v1",
    "CERTIFICATE_MANAGER": "v1",
    "CONTAINER": "v1",
    "IAM": "v1",
    "KMS": "v1",
    "RESOURCE_MANAGER": "v1",
    "SECRET_MANAGER": "v1",
    "SERVICE_NETWORKING": "v1",
    "SERVICE_USAGE": "v1",
}


@contextmanager
def lent(settings: Settings, folder: Path) -> Iterator[dict[str, str | None]]:
    found: dict[str, str | None] = {
        **dict.fromkeys(_COMPETING),
        "GOOGLE_PROJECT": settings.project_id,
        "GOOGLE_REGION": settings.location,
        "GOOGLE_ZONE": settings.zone,
    }
    if root := (settings.endpoint_url or "").rstrip("/"):
        found |= {f"GOOGLE_{api}_CUSTOM_ENDPOINT": f"{root}/{path}/" for api, path in _PATHS.items()}
    key = folder / "google-credentials.json"
    if given := settings.google_application_credentials_json:
        file_io.write_atomic(key, given.get_secret_value().encode())
        found["GOOGLE_APPLICATION_CREDENTIALS"] = str(key)
    try:
        yield found
    finally:
        key.unlink(missing_ok=True)
