"""Lists and downloads packages from an OCI registry through ORAS, with time limits and checked digests."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import oras.provider
import requests
import requests.adapters
import salt.utils.http

from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.host import file_io
from saltext_estate.core.net import http
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds.common import CONNECT_TIMEOUT, READ_TIMEOUT, silence_debug_logs
from saltext_estate.infralib.clouds.pipelines import GitLogin

log = logging.getLogger(__name__)

_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_MAX_MANIFEST_BYTES = 4 * 2**20
_RETRY_SECONDS = 5


class Manifest(NamedTuple):
    """One version of a package."""

    digest: str
    layers: list[dict[str, Any]]


class _TimeoutAdapter(requests.adapters.HTTPAdapter):
    """Gives every request a timeout, which ORAS does not."""

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        return super().send(request, *args, **{**options, "timeout": (CONNECT_TIMEOUT, READ_TIMEOUT)})


class _Registry(oras.provider.Registry):  # type: ignore[misc]
    """ORAS's client, without its two minutes of retries after any error, even a wrong password."""

    def do_request(self, url: str, *args: Any, **options: Any) -> requests.Response:
        def attempt() -> requests.Response:
            response: requests.Response = oras.provider.Registry.do_request.__wrapped__(
                self, url, *args, **options
            )
            if response.status_code in (500, *http.RETRYABLE_STATUSES):
                raise TransientError(f"{http.redact_url(url)} answered {response.status_code}.")
            return response

        try:
            response = retry_until(Deadline(_RETRY_SECONDS), attempt)
        except ValueError as error:  # it has got no token
            if isinstance(error, requests.RequestException):
                raise
            raise _make_login_error(url) from error
        if response.status_code in (401, 403):
            raise _make_login_error(url)
        if response.status_code != 200:
            error_class = InputError if response.status_code == 404 else EstateError
            raise error_class(f"{http.redact_url(url)} answered {response.status_code}.")
        return response


def _make_login_error(url: str) -> EstateError:
    return EstateError(f"{http.redact_url(url)} was refused. Check the source's url, username and password.")


@dataclass(frozen=True)
class OciClient:
    """A client for the packages below ``path`` in the registry ``host``."""

    host: str
    path: str
    login: GitLogin | None = field(repr=False)
    ca_bundle: Path | None
    timeout: float  # of a download

    def _new_registry(self, scheme: str) -> _Registry:
        verify = str(self.ca_bundle) if self.ca_bundle else salt.utils.http.get_ca_bundle({}) or True
        registry = _Registry(self.host, tls_verify=verify, auth_backend=scheme)
        registry.session.verify = verify
        registry.session.adapters.clear()  # so that no redirect or token service leads to plain HTTP
        registry.session.mount("https://", _TimeoutAdapter())
        if self.login:
            registry.auth.set_basic_auth(self.login.username, self.login.password)
        return registry

    @contextmanager
    def _connect(self) -> Iterator[_Registry]:
        """Yield a new client, since a token is for one package and soon expires."""
        silence_debug_logs("oras.logger")
        try:
            registry = self._new_registry("token")
            challenge = registry.session.get(f"https://{self.host}/v2/", verify=registry.session.verify)
            if challenge.headers.get("WWW-Authenticate", "").lower().startswith("basic"):
                if not self.login:
                    raise _make_login_error(challenge.url)
                registry.session.close()
                registry = self._new_registry("basic")
            with registry.session:
                yield registry
        except requests.RequestException as error:  # its text can quote a signed URL
            raise EstateError(f"The registry {self.host} cannot be read: {http.root_cause(error)}.") from None

    def list_tags(self, package: str) -> list[str]:
        """Return all the tags of a package."""
        with self._connect() as registry:
            return list(registry.get_tags(f"{self.host}/{self.path}/{package}"))

    def _download(self, resource: str, limit: int, accept: str = "*/*") -> bytes:
        url = f"https://{self.host}/v2/{self.path}/{resource}"
        log.debug("GET %s", url)
        deadline = Deadline(self.timeout)
        data = bytearray()
        with self._connect() as registry:
            for chunk in registry.do_request(url, headers={"Accept": accept}, stream=True).iter_content(
                2**16
            ):
                data += chunk
                file_io.check_size(len(data), url, limit)
                if not deadline.remaining:
                    raise EstateError(f"{url} had not arrived after {self.timeout:g} s.")
        reference = resource.rpartition("/")[2]
        if ":" in reference and reference != _digest_of(data):
            raise EstateError(f"{url} does not have that digest.")
        return bytes(data)

    def read_manifest(self, package: str, reference: str) -> Manifest:
        """Return the manifest that a tag or a digest names."""
        data = self._download(f"{package}/manifests/{reference}", _MAX_MANIFEST_BYTES, _MANIFEST_TYPE)
        try:
            return Manifest(_digest_of(data), [dict(layer) for layer in json.loads(data)["layers"]])
        except (ValueError, LookupError, TypeError) as error:
            raise EstateError(
                f"{self.host}/{self.path}/{package} has no valid manifest at {reference}."
            ) from error

    def read_layer(self, package: str, layer: dict[str, Any], limit: int) -> bytes:
        """Return a layer of up to ``limit`` bytes."""
        file_io.check_size(int(layer.get("size", 0)), f"A layer of {self.host}/{self.path}/{package}", limit)
        return self._download(f"{package}/blobs/{layer['digest']}", limit)


def _digest_of(data: bytes | bytearray) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
