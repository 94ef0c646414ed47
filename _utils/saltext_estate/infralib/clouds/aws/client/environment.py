"""Gives another program our access to AWS."""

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
from .assumed_role import Role, timestamp

log = logging.getLogger(__name__)

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_IDENTITY = (
    *_KEYS,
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
def _kept_fresh(role: Role, path: Path) -> Iterator[None]:
    stop, writing = threading.Event(), threading.Lock()

    def write() -> float:
        """Returns when to write again. The early end makes a program come back for the next keys."""
        grant = role.current()
        end = timestamp(min(grant.end, time.time() + grant.life / 12))
        with writing:
            if not stop.is_set():
                file_io.write_atomic(
                    path, json.dumps({"Version": 1, **grant.keys, "Expiration": end}).encode()
                )
        return grant.life / 60

    def renew(pause: float) -> None:
        while not stop.wait(pause):
            try:
                pause = write()
            except EstateError as err:
                log.warning("Terraform's credentials were not renewed: %s", err)

    threading.Thread(target=renew, args=(write(),), daemon=True).start()
    try:
        yield
    finally:
        with writing:
            stop.set()
            path.unlink(missing_ok=True)


@contextmanager
def lent(api: Api, folder: Path) -> Iterator[dict[str, str | None]]:
    found: dict[str, str | None] = {"AWS_REGION": api.region, "AWS_DEFAULT_REGION": api.region}
    if api.settings.endpoint_url:
        found |= {name: None for name in os.environ if name.startswith("AWS_ENDPOINT_URL_")}
        found |= {"AWS_ENDPOINT_URL": api.settings.endpoint_url, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": None}
    if api.ca_bundle:
        found["AWS_CA_BUNDLE"] = api.ca_bundle
    alone = found | dict.fromkeys(_IDENTITY)
    if api.role:
        config, keys = folder / "aws-config", folder / "aws-credentials.json"
        file_io.write_atomic(
            config, f"[default]\ncredential_process = cat {shlex.quote(str(keys))}\n".encode()
        )
        with _kept_fresh(api.role, keys):
            yield alone | {"AWS_CONFIG_FILE": str(config), "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    elif static := static_keys(api.settings):
        yield alone | dict(zip(_KEYS, static, strict=True))
    elif api.settings.aws_profile:
        yield alone | {"AWS_PROFILE": api.settings.aws_profile}
    else:
        yield found
