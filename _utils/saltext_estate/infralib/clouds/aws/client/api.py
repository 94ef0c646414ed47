"""Calls to AWS: who makes them, how long they may take, and how they fail."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.parsers
import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.credentials import CredentialResolver

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib.clouds import common
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.config.settings import Settings

from .assumed_role import Role

_CONFIG = Config(
    connect_timeout=common.CONNECT_TIMEOUT,
    read_timeout=common.READ_TIMEOUT,
    retries={"mode": "standard", "total_max_attempts": 6},
    max_pool_connections=32,
)


def static_keys(settings: Settings) -> list[str]:
    """The id and the secret, or nothing. One that was read from a file may end in a newline."""
    keys = (settings.aws_access_key_id, settings.aws_secret_access_key)
    return [key.get_secret_value().strip() for key in keys if key]


class Api:
    def __init__(self, settings: Settings, role: Role | None = None) -> None:
        common.quieten("boto3", "botocore")
        self.settings, self.role = settings, role
        self._clients: dict[str, Any] = {}
        self._guard = threading.Lock()  # a session is not thread-safe, though its clients are
        with self._translated("set-up"):
            core = botocore.session.Session()
            if role:
                core.register_component("credential_provider", CredentialResolver([role]))
            self._session = boto3.Session(
                *([] if role else static_keys(settings)),
                region_name=settings.region,
                profile_name=settings.aws_profile,
                botocore_session=core,
            )
            self.region: str = self._session.region_name
            self.ca_bundle: str | None = core.get_config_variable("ca_bundle")
        if not self.region:
            raise InputError("No AWS region is set. Name one in pillar infralib:region.")

    @contextmanager
    def _translated(self, what: str, *hidden: str) -> Iterator[None]:
        def told(problem: object) -> str:
            text = redaction.scrub(str(problem), [*hidden, *static_keys(self.settings)])
            # After a wrong signature, the further lines quote the request with its token.
            return f"AWS {what}: {text}".splitlines()[0]

        try:
            yield
        except exceptions.ClientError as err:
            error, tries = err.response.get("Error", {}), err.response.get("ResponseMetadata", {})
            code = str(error.get("Code"))
            said = told(f"{code}: {error.get('Message') or 'no reason was given.'}")
            raise Refused(said, code, bool(tries.get("RetryAttempts"))) from None
        except exceptions.NoCredentialsError:
            raise InputError(
                "No AWS credentials were found. Give the minion an instance role, or set pillar "
                "infralib:aws_profile, or aws_access_key_id and aws_secret_access_key."
            ) from None
        except exceptions.ParamValidationError as err:
            raise EstateError(told(" ".join(str(err).splitlines()))) from None
        except (exceptions.BotoCoreError, botocore.parsers.ResponseParserError, ValueError) as err:
            raise EstateError(told(err)) from None

    @property
    def credentials(self) -> Any:
        with self._guard:
            return self._session.get_credentials()

    def client(self, service: str) -> Any:
        with self._guard, self._translated(service):
            if service not in self._clients:
                self._clients[service] = self._session.client(
                    service, endpoint_url=self.settings.endpoint_url, config=_CONFIG
                )
            return self._clients[service]

    @contextmanager
    def using(self, service: str, what: str, *hidden: str) -> Iterator[Any]:
        """Yield a client. Its errors become ours, with ``what`` in them and without ``hidden``."""
        client = self.client(service)
        with self._translated(f"{service} {what}", *hidden):
            yield client

    def call(self, service: str, operation: str, subject: str, /, **arguments: Any) -> dict[str, Any]:
        """``subject`` is for the error."""
        with self.using(service, f"{operation} of {subject}") as client:
            return dict(getattr(client, operation)(**arguments))

    def find(
        self, missing: tuple[str, ...], service: str, operation: str, subject: str, /, **arguments: Any
    ) -> dict[str, Any]:
        """Like ``call``, but empty if the error's code is among ``missing``."""
        try:
            return self.call(service, operation, subject, **arguments)
        except Refused as err:
            if err.code not in missing:
                raise
            return {}

    def pages(self, service: str, operation: str, subject: str, /, **arguments: Any) -> list[dict[str, Any]]:
        with self.using(service, f"{operation} of {subject}") as client:
            return list(client.get_paginator(operation).paginate(**arguments))


def sign_in(settings: Settings, prefix: str) -> Api:
    own = Api(settings)
    if not (arn := settings.role_arn):
        return own
    request = {"RoleArn": arn, "RoleSessionName": f"saltext-estate-{prefix}"[:64]}
    return Api(settings, Role(lambda: own.call("sts", "assume_role", arn, **request)["Credentials"]))
