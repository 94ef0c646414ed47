"""Calls AWS through boto3, with our timeouts, and turns its errors into ours."""

from __future__ import annotations

import logging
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
from saltext_estate.infralib.clouds.common import CONNECT_TIMEOUT, READ_TIMEOUT, ApiError, silence_debug_logs
from saltext_estate.infralib.config.settings import Settings

from .assumed_role import AssumedRole

log = logging.getLogger(__name__)

_CLIENT_CONFIG = Config(
    connect_timeout=CONNECT_TIMEOUT,
    read_timeout=READ_TIMEOUT,
    retries={"mode": "standard", "total_max_attempts": 6},
    max_pool_connections=32,
)


def static_keys(settings: Settings) -> list[str]:
    """Return pillar's access key id and secret, if set. Each is stripped of a file's final newline."""
    keys = (settings.aws_access_key_id, settings.aws_secret_access_key)
    return [key.get_secret_value().strip() for key in keys if key]


class Api:
    """A boto3 session that threads can share. It logs each call's name and outcome, never its arguments."""

    def __init__(self, settings: Settings, role: AssumedRole | None = None) -> None:
        silence_debug_logs("boto3", "botocore")
        self.settings = settings
        self.role = role
        self.secrets_key: str | None = None  # the KMS key for new parameters and secrets
        self._clients: dict[str, Any] = {}
        self._session_lock = threading.Lock()  # a session is not thread-safe, though its clients are
        with self._translate_errors("set-up"):
            botocore_session = botocore.session.Session()
            if role:
                botocore_session.register_component("credential_provider", CredentialResolver([role]))
            self._session = boto3.Session(
                *([] if role else static_keys(settings)),
                region_name=settings.region,
                profile_name=settings.aws_profile,
                botocore_session=botocore_session,
            )
            self.region: str = self._session.region_name
            self.ca_bundle: str | None = botocore_session.get_config_variable("ca_bundle")
        if not self.region:
            raise InputError("No AWS region is set. Name one in pillar infralib:region.")

    @contextmanager
    def _translate_errors(self, description: str, *secrets: str) -> Iterator[None]:
        """Turn botocore's errors into ours, with ``description`` in the message and ``secrets`` masked."""

        def format_message(problem: object) -> str:
            text = redaction.scrub(str(problem), [*secrets, *static_keys(self.settings)])
            # After a wrong signature, the further lines quote the request with its token.
            return f"AWS {description}: {text}".splitlines()[0]

        try:
            yield
        except exceptions.ClientError as error:
            details = error.response.get("Error", {})
            was_retried = bool(error.response.get("ResponseMetadata", {}).get("RetryAttempts"))
            code = str(details.get("Code"))
            message = format_message(f"{code}: {details.get('Message') or 'no reason was given.'}")
            # The cause may quote a secret or the session token.
            raise ApiError(message, code, was_retried) from None
        except exceptions.NoCredentialsError as error:
            raise InputError(
                "No AWS credentials were found. Give the minion an instance role, or set pillar "
                "infralib:aws_profile, or aws_access_key_id and aws_secret_access_key."
            ) from error
        except exceptions.ParamValidationError as error:
            # The cause quotes the arguments, which may be secrets.
            raise EstateError(format_message(" ".join(str(error).splitlines()))) from None
        except (exceptions.BotoCoreError, botocore.parsers.ResponseParserError, ValueError) as error:
            # The cause may quote a body, or a header that holds a secret.
            raise EstateError(format_message(error)) from None

    @property
    def credentials(self) -> Any:
        """The session's botocore credentials, for signing a request ourselves."""
        with self._session_lock:
            return self._session.get_credentials()

    def _client(self, service: str) -> Any:
        with self._session_lock, self._translate_errors(service):
            if service not in self._clients:
                self._clients[service] = self._session.client(
                    service, endpoint_url=self.settings.endpoint_url, config=_CLIENT_CONFIG
                )
            return self._clients[service]

    @contextmanager
    def using(self, service: str, description: str, *secrets: str) -> Iterator[Any]:
        """
        Yield a service's boto3 client, and turn its errors into ours.

        ``description`` names the operation and the resource in errors and in the log. ``secrets`` are masked.
        """
        client = self._client(service)
        try:
            with self._translate_errors(f"{service} {description}", *secrets):
                yield client
        except EstateError as error:
            outcome = error.code if isinstance(error, ApiError) else "failed"
            log.debug("AWS %s %s: %s", service, description, outcome)
            raise
        log.debug("AWS %s %s: ok", service, description)

    def call(self, service: str, operation: str, resource: str, /, **arguments: Any) -> dict[str, Any]:
        """Call an operation and return its response. ``resource`` is only for errors and the log."""
        with self.using(service, f"{operation} of {resource}") as client:
            return dict(getattr(client, operation)(**arguments))

    def call_ignoring(
        self, error_codes: tuple[str, ...], service: str, operation: str, resource: str, /, **arguments: Any
    ) -> dict[str, Any]:
        """Call an operation as ``call`` does, but return ``{}`` if it fails with one of ``error_codes``."""
        try:
            return self.call(service, operation, resource, **arguments)
        except ApiError as error:
            if error.code not in error_codes:
                raise
            return {}

    def get_pages(
        self, service: str, operation: str, resource: str, /, **arguments: Any
    ) -> list[dict[str, Any]]:
        """Call a paginated operation and return all of its pages."""
        with self.using(service, f"{operation} of {resource}") as client:
            return list(client.get_paginator(operation).paginate(**arguments))


def sign_in(settings: Settings, prefix: str) -> Api:
    """Return an ``Api`` that uses the configured credentials, or assumes ``role_arn`` with them."""
    base_api = Api(settings)
    role_arn = settings.role_arn
    if not role_arn:
        return base_api
    request = {"RoleArn": role_arn, "RoleSessionName": f"saltext-estate-{prefix}"[:64]}
    role = AssumedRole(lambda: base_api.call("sts", "assume_role", role_arn, **request)["Credentials"])
    return Api(settings, role)
