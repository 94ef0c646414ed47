"""Passes our AWS credentials to another program, such as Terraform."""

from __future__ import annotations

import json
import logging
import os
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io

from .api import Api, static_keys
from .assumed_role import AssumedRole, format_timestamp

log = logging.getLogger(__name__)

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# Any of these in the minion's own environment could make the program sign in as somebody else.
_IDENTITY_VARIABLES = (
    *_KEY_VARIABLES,
    "AWS_ACCESS_KEY",
    "AWS_SECRET_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)


@contextmanager
def _refreshed_credentials_file(role: AssumedRole, path: Path) -> Iterator[None]:
    """Keep the role's current keys in a file for ``credential_process``, and delete it afterwards."""
    stopped = threading.Event()
    file_lock = threading.Lock()

    def write_file() -> float:
        """Write the keys, and return the seconds until the next write."""
        credentials = role.get_credentials()
        # An early expiry makes the program come back for the next keys.
        expires_at = min(credentials.expires_at, time.time() + credentials.lifetime / 12)
        content = {"Version": 1, **credentials.keys, "Expiration": format_timestamp(expires_at)}
        with file_lock:
            if not stopped.is_set():
                file_io.write_atomic(path, json.dumps(content).encode())
        return credentials.lifetime / 60

    def keep_writing(interval: float) -> None:
        while not stopped.wait(interval):
            try:
                interval = write_file()
            except EstateError as error:
                log.warning("Terraform's credentials were not renewed: %s", error)

    first_interval = write_file()
    threading.Thread(target=keep_writing, args=(first_interval,), daemon=True).start()
    try:
        yield
    finally:
        with file_lock:
            stopped.set()
            path.unlink(missing_ok=True)


@contextmanager
def share_credentials(api: Api, folder: Path) -> Iterator[dict[str, str | None]]:
    """Yield the variables that give a program our region, endpoint and identity. None unsets a variable."""
    variables: dict[str, str | None] = {"AWS_REGION": api.region, "AWS_DEFAULT_REGION": api.region}
    if api.settings.endpoint_url:
        variables |= {name: None for name in os.environ if name.startswith("AWS_ENDPOINT_URL_")}
        variables["AWS_ENDPOINT_URL"] = api.settings.endpoint_url
        variables["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"] = None
    if api.ca_bundle:
        variables["AWS_CA_BUNDLE"] = api.ca_bundle
    without_identity = variables | dict.fromkeys(_IDENTITY_VARIABLES)
    pillar_keys = static_keys(api.settings)
    if api.role:
        config_path = folder / "aws-config"
        keys_path = folder / "aws-credentials.json"
        config = f"[default]\ncredential_process = cat {shlex.quote(str(keys_path))}\n"
        file_io.write_atomic(config_path, config.encode())
        config_variables = {"AWS_CONFIG_FILE": str(config_path), "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        with _refreshed_credentials_file(api.role, keys_path):
            yield without_identity | config_variables
    elif pillar_keys:
        yield without_identity | dict(zip(_KEY_VARIABLES, pillar_keys, strict=True))
    elif api.settings.aws_profile:
        yield without_identity | {"AWS_PROFILE": api.settings.aws_profile}
    else:
        yield variables
