"""Connects to a step's cluster, renews the cloud's short-lived tokens, and retries through outages."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import DeadlineError, InputError, TransientError
from saltext_estate.core.host import file_io
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.core.redaction import Redactor
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

TOKEN_RENEWAL_SECONDS = 240.0
_MAX_OUTAGE_SECONDS = 30.0


class Cluster:
    """A connection to a cluster. Each request is a function of a KubeClient, so that it can be repeated."""

    def __init__(
        self, settings: Settings, cloud: Cloud, name: str | None, private_folder: Path, redactor: Redactor
    ) -> None:
        self.sync_timeout = settings.timeouts.sync
        self.private_folder = private_folder
        self._configured_kubeconfig = settings.kubeconfig
        self._cloud = cloud
        self._cluster_name = name
        self._redactor = redactor
        self._client_stack = ExitStack()
        self._token_deadline = Deadline(0)

    def close(self) -> None:
        """Close the connection, if one was opened."""
        self._client_stack.close()

    def mask_secrets(self, text: str) -> str:
        """Mask the step's secrets in a message from Helm, Argo CD or the API server."""
        return self._redactor.mask_text(text)

    def ensure_kubeconfig(self) -> Path:
        """Return the kubeconfig that pillar names, or else write one with a new token from the cloud."""
        if self._configured_kubeconfig:
            path = Path(self._configured_kubeconfig)
            with suppress(OSError):  # connecting reports it
                text = file_io.read_utf8(path, self._configured_kubeconfig)
                safe_yaml.parse_mapping(text, self._configured_kubeconfig)
            return path
        if not self._cluster_name:
            raise InputError("Give the step a kubernetes_cluster_name, or set pillar infralib:kubeconfig.")
        path = self.private_folder / "kubeconfig"
        file_io.write_atomic(path, json.dumps(self._cloud.kubeconfig(self._cluster_name)).encode())
        return path

    def _get_client(self) -> KubeClient:
        if not self._token_deadline.remaining:
            self._client_stack.close()
            self._client = self._client_stack.enter_context(kube.connect(self.ensure_kubeconfig()))
            self._token_deadline = Deadline(TOKEN_RENEWAL_SECONDS)
        return self._client

    def _call_with_valid_token(self, request: Callable[[KubeClient], T]) -> T:
        try:
            return request(self._get_client())
        except kube.RejectedError as error:
            if error.status != 401:
                raise
        log.debug("The API server refused the token, so a new one is fetched")
        self._token_deadline = Deadline(0)
        return request(self._get_client())

    def _retry(
        self,
        request: Callable[[KubeClient], T],
        deadline: Deadline,
        also_on: tuple[type[Exception], ...] = (),
    ) -> T:
        def attempt() -> T:
            try:
                return self._call_with_valid_token(request)
            except (kube.RejectedError, TransientError) as error:
                error.args = (self.mask_secrets(str(error)),)
                raise

        return retry_until(deadline, attempt, also_on=also_on, longest_pause=2)

    def call(self, request: Callable[[KubeClient], T], *also_on: type[Exception]) -> T:
        """Make a request, and repeat it after a short outage, a write conflict or an error in ``also_on``."""
        return self._retry(request, Deadline(min(_MAX_OUTAGE_SECONDS, self.sync_timeout)), also_on)

    def wait_for(self, label: str, check: Callable[[KubeClient], T], deadline: Deadline) -> T:
        """Call ``check`` until it stops raising TransientError. ``label`` names the object in an error."""
        try:
            return self._retry(check, deadline)
        except DeadlineError as error:
            raise DeadlineError(
                f"Gave up on {label} after {deadline.seconds:g} s (infralib:timeouts:sync). {error}"
            ) from error

    def get(self, path: str) -> KubeObject | None:
        """Return the object at an API path, or None."""
        return self.call(lambda client: client.get(path))

    def ensure_namespace(self, name: str, metadata: dict[str, Any] | None = None) -> None:
        """Create a namespace with ``metadata``, unless it exists."""
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {**(metadata or {}), "name": name}}
        if self.get(f"/api/v1/namespaces/{name}") is None:
            self.call(lambda client: client.apply(body, test=False))


@contextmanager
def connect(
    settings: Settings, cloud: Cloud, account_folder: Path, name: str | None, redactor: Redactor
) -> Iterator[Cluster]:
    """Yield a cluster that connects when it needs to, and keeps its files in ``account_folder`` meanwhile."""
    with (
        tempfile.TemporaryDirectory(dir=account_folder, prefix="apps-") as private_folder,
        closing(Cluster(settings, cloud, name, Path(private_folder), redactor)) as cluster,
    ):
        yield cluster
