"""A connection to the step's cluster that outlasts the cloud's tokens."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.net import kube
from saltext_estate.core.net.http import TransientError
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.core.redaction import Redactor
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.infralib.executors.base import Job

T = TypeVar("T")

RENEW_AFTER = 240.0  # seconds
_OUTAGE = 30.0


class NotYet(EstateError):
    """Says what is still being waited for."""


class Cluster:
    def __init__(self, settings: Settings, cloud: Cloud, job: Job, folder: Path, redactor: Redactor) -> None:
        self.timeout, self.folder = settings.timeouts.sync, folder
        self._given, self._cloud, self._name = settings.kubeconfig, cloud, job.cluster
        self._redactor = redactor
        self._open, self._fresh = ExitStack(), Deadline(0)

    def close(self) -> None:
        self._open.close()

    def scrubbed(self, text: str) -> str:
        return self._redactor.mask_text(text)

    def ensure_kubeconfig(self) -> Path:
        """With a new token."""
        if self._given:
            with suppress(OSError):  # connecting reports it
                safe_yaml.parse_mapping(file_io.read_utf8(Path(self._given), self._given), self._given)
            return Path(self._given)
        if not self._name:
            raise InputError("Give the step a kubernetes_cluster_name, or set pillar infralib:kubeconfig.")
        path = self.folder / "kubeconfig"
        file_io.write_atomic(path, json.dumps(self._cloud.kubeconfig(self._name)).encode())
        return path

    def _connected(self) -> KubeClient:
        if not self._fresh.remaining:
            self._open.close()
            self._api = self._open.enter_context(kube.connect(self.ensure_kubeconfig()))
            self._fresh = Deadline(RENEW_AFTER)
        return self._api

    def _once(self, work: Callable[[KubeClient], T]) -> T:
        try:
            return work(self._connected())
        except kube.RejectedError as err:
            if err.status != 401:
                raise
        self._fresh = Deadline(0)
        return work(self._connected())

    def _retry(
        self, work: Callable[[KubeClient], T], on: tuple[type[Exception], ...], deadline: Deadline
    ) -> T:
        try:
            return retry(lambda: self._once(work), on, deadline, longest_pause=2)
        except (kube.RejectedError, TransientError) as err:
            err.args = (self.scrubbed(str(err)),)
            raise

    def call(self, work: Callable[[KubeClient], T], *also: type[Exception]) -> T:
        """Rides out a short outage, or a conflict, by calling ``work`` again."""
        return self._retry(work, (TransientError, *also), Deadline(min(_OUTAGE, self.timeout)))

    def until(self, work: Callable[[KubeClient], T], deadline: Deadline) -> T:
        """Call ``work`` for as long as it raises ``NotYet``."""
        try:
            return self._retry(work, (NotYet, TransientError), deadline)
        except NotYet as err:
            raise EstateError(
                f"Gave up after {deadline.seconds:g} s (infralib:timeouts:sync). {err}"
            ) from None

    def get(self, path: str) -> KubeObject | None:
        return self.call(lambda api: api.get(path))

    def ensure_namespace(self, name: str, metadata: dict[str, Any] | None = None) -> None:
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {**(metadata or {}), "name": name}}
        if self.get(f"/api/v1/namespaces/{name}") is None:
            self.call(lambda api: api.apply(body, test=False))
