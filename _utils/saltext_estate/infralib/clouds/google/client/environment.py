"""Passes our Google Cloud credentials to another program, such as Terraform."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core.host import file_io
from saltext_estate.infralib.config.settings import Settings

# Terraform prefers these to the default credentials. Our own client reads none of them.
_OVERRIDING_VARIABLES = (
    "GOOGLE_CREDENTIALS",
    "GOOGLE_BACKEND_CREDENTIALS",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GCLOUD_KEYFILE_JSON",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
    "STORAGE_EMULATOR_HOST",
)
# Terraform's provider has an endpoint variable for each API, and none that covers them all.
_ENDPOINT_PATHS = {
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
def share_credentials(settings: Settings, folder: Path) -> Iterator[dict[str, str | None]]:
    """Yield the variables that give a program our project, endpoint and identity. None unsets a variable."""
    variables: dict[str, str | None] = {
        **dict.fromkeys(_OVERRIDING_VARIABLES),
        "GOOGLE_PROJECT": settings.project_id,
        "GOOGLE_REGION": settings.location,
        "GOOGLE_ZONE": settings.zone,
    }
    root_url = (settings.endpoint_url or "").rstrip("/")
    if root_url:
        for api, path in _ENDPOINT_PATHS.items():
            variables[f"GOOGLE_{api}_CUSTOM_ENDPOINT"] = f"{root_url}/{path}/"
    key_path = folder / "google-credentials.json"
    key_json = settings.google_application_credentials_json
    if key_json:
        file_io.write_atomic(key_path, key_json.get_secret_value().encode())
        variables["GOOGLE_APPLICATION_CREDENTIALS"] = str(key_path)
    try:
        yield variables
    finally:
        key_path.unlink(missing_ok=True)
