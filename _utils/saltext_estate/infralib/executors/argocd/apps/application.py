"""Updates and syncs one Application, with the same writes that Argo CD's own API server would make."""

from __future__ import annotations

import copy
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.core.plan import diff
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.executors.argocd.connection import Cluster
from saltext_estate.infralib.executors.argocd.manifest_files import Manifest

from . import app_status, former_spec

log = logging.getLogger(__name__)

T = TypeVar("T")


class SyncFailedError(EstateError):
    """Argo CD has ended a sync without success."""


def make_conditional_patch(live_app: KubeObject, patch: KubeObject) -> KubeObject:
    """Return a patch that the server refuses if the Application has changed since ``live_app`` was read."""
    metadata = {**patch.get("metadata", {}), "resourceVersion": live_app["metadata"]["resourceVersion"]}
    return {**patch, "metadata": metadata}


def _build_sync_operation(live_app: KubeObject, marker: KubeObject) -> KubeObject:
    """Return a sync that is pinned to the compared revision, so that a moving branch cannot prune more."""
    spec = live_app["spec"]
    comparison = live_app["status"]["sync"]
    sync = {
        "prune": True,
        "syncOptions": get_nested(spec, "syncPolicy", "syncOptions"),
        **{key: spec.get(key) for key in ("source", "sources")},
        **{key: comparison.get(key) for key in ("revision", "revisions")},
    }
    operation = {"initiatedBy": {"username": kube.FIELD_MANAGER}, "info": [marker], "sync": sync}
    return diff.deep_merge({}, {**operation, "retry": get_nested(spec, "syncPolicy", "retry")})


@dataclass
class Application:
    """One Application during an apply. All of its waits end at ``deadline``."""

    cluster: Cluster
    manifest: Manifest
    deadline: Deadline
    retries_comparison_errors: bool = False  # Argo CD reports transient errors while it (re)starts
    # Put into the sync operation, to tell it from anyone else's.
    _sync_marker: KubeObject = field(
        default_factory=lambda: {"name": kube.FIELD_MANAGER, "value": uuid.uuid4().hex}
    )
    _former_spec: str | None = None

    def _wait_for(self, check: Callable[[KubeClient, KubeObject], T]) -> T:
        """Call ``check`` with the live Application until it stops raising TransientError."""

        def read_and_check(client: KubeClient) -> T:
            live_app = client.get(self.manifest.api_path)
            if live_app is None:
                raise EstateError(f"{self.manifest.label} has been deleted by somebody else.")
            return check(client, live_app)

        return self.cluster.wait_for(self.manifest.label, read_and_check, self.deadline)

    def _describe_problems(self, live_app: KubeObject) -> str:
        return self.cluster.mask_secrets(app_status.describe_problems(live_app))

    def raise_not_ready(self, live_app: KubeObject, condition: str) -> NoReturn:
        """Raise TransientError, so that the wait goes on. ``condition`` completes the sentence "It ..."."""
        raise TransientError(f"It {condition}{self._describe_problems(live_app)}")

    def remember_spec(self) -> None:
        """Note the spec that ``stage_spec`` is about to replace."""
        self._former_spec = former_spec.describe(self.cluster.get(self.manifest.api_path))

    def pause_syncing(self, terminate: bool) -> None:
        """
        Turn off automatic sync, and wait until no sync runs. ``terminate`` ends a running one.

        Such a sync would prune by a spec that has not been checked against the plan.
        """
        path = self.manifest.api_path

        def check_idle(client: KubeClient) -> None:
            live_app = client.get(path)
            if live_app is None:
                return
            if get_nested(live_app, "spec", "syncPolicy", "automated") is not None:
                log.debug("Turning off the automatic sync of %s", self.manifest.label)
                client.patch(path, {"spec": {"syncPolicy": {"automated": None}}})
                self.raise_not_ready(live_app, "is synced automatically.")
            if live_app.get("operation"):
                if terminate and app_status.get_operation_phase(live_app) == "Running":
                    log.debug("Terminating an earlier sync of %s", self.manifest.label)
                    termination = {"status": {"operationState": {"phase": "Terminating"}}}
                    client.patch(path, make_conditional_patch(live_app, termination))
                self.raise_not_ready(live_app, "is still busy with an earlier sync.")

        self.cluster.wait_for(self.manifest.label, check_idle, self.deadline)

    def stage_spec(self) -> None:
        """Write the new spec without automatic sync, so that Argo CD compares it but deploys nothing."""
        annotations = {
            app_status.UNFINISHED_ANNOTATION: "true",
            app_status.FORMER_ANNOTATION: self._former_spec,
        }
        body = diff.deep_merge(self.manifest.body, {"metadata": {"annotations": annotations}})
        if get_nested(body, "spec", "syncPolicy", "automated") is not None:
            body = copy.deepcopy(body)
            del body["spec"]["syncPolicy"]["automated"]
        self.cluster.call(lambda client: client.apply(body, test=False), kube.UnknownKindError)
        self.cluster.call(self._request_refresh)

    def finish(self) -> None:
        """Write the manifest as declared, which restores automatic sync and removes the unfinished mark."""
        self.cluster.call(lambda client: client.apply(self.manifest.body, test=False))

    def _request_refresh(self, client: KubeClient) -> None:
        client.patch(
            self.manifest.api_path, {"metadata": {"annotations": {app_status.REFRESH_ANNOTATION: "normal"}}}
        )

    def _require_comparison(self, client: KubeClient, live_app: KubeObject) -> None:
        """Raise unless Argo CD has compared the current spec with the cluster, without errors."""
        errors = app_status.get_errors(live_app)
        # Argo CD never compares a spec that it finds invalid, so that verdict ends the wait too.
        has_verdict = app_status.is_for_current_spec(live_app) or "InvalidSpecError" in errors
        if app_status.has_annotation(live_app, app_status.REFRESH_ANNOTATION) or not has_verdict:
            self.raise_not_ready(live_app, "has not been compared. Is Argo CD's controller running?")
        if errors and not self.retries_comparison_errors:
            raise EstateError(f"{self.manifest.label} cannot be compared.{self._describe_problems(live_app)}")
        if errors or app_status.get_sync_status(live_app) == "Unknown":
            self._request_refresh(client)
            self.raise_not_ready(live_app, "cannot be compared.")

    def wait_for_comparison(self) -> KubeObject:
        """Wait until Argo CD has compared the staged spec with the cluster, and return the live object."""

        def check_compared(client: KubeClient, live_app: KubeObject) -> KubeObject:
            self._require_comparison(client, live_app)
            return live_app

        return self._wait_for(check_compared)

    def _has_sync_marker(self, operation: KubeObject | None) -> bool:
        return self._sync_marker in (get_nested(operation, "info") or ())

    def start_sync(self, check_allowed: Callable[[KubeObject], None]) -> None:
        """Start a sync. ``check_allowed`` gets the exact version that will be synced, and may raise."""

        def try_start(client: KubeClient, live_app: KubeObject) -> None:
            last_operation = get_nested(live_app, "status", "operationState", "operation")
            if self._has_sync_marker(live_app.get("operation")) or self._has_sync_marker(last_operation):
                return  # an earlier attempt started it, and only its response was lost
            if live_app.get("operation"):
                self.raise_not_ready(live_app, "is busy with somebody else's sync.")
            self._require_comparison(client, live_app)
            check_allowed(live_app)
            log.debug("Starting a sync of %s", self.manifest.label)
            operation = _build_sync_operation(live_app, self._sync_marker)
            patch = {
                "metadata": {"annotations": {app_status.FORMER_ANNOTATION: None}},
                "operation": operation,
                "status": {"operationState": None},
            }
            client.patch(self.manifest.api_path, make_conditional_patch(live_app, patch))

        self._wait_for(try_start)

    def wait_until_healthy(self) -> None:
        """Wait until the sync has succeeded, and a later comparison reports Synced and Healthy."""

        def check_sync_ended(client: KubeClient, live_app: KubeObject) -> None:
            phase = app_status.get_operation_phase(live_app)
            if live_app.get("operation") or phase in ("Running", "Terminating"):
                self.raise_not_ready(live_app, "is still being synced.")
            if phase != "Succeeded":
                raise SyncFailedError(
                    f"{self.manifest.label} failed to sync.{self._describe_problems(live_app)}"
                )
            self._request_refresh(client)

        def check_healthy(client: KubeClient, live_app: KubeObject) -> None:
            self._require_comparison(client, live_app)
            if not app_status.is_compared_since_sync(live_app):
                self._request_refresh(client)
                self.raise_not_ready(live_app, "has not been compared since its sync.")
            sync_status = app_status.get_sync_status(live_app)
            health = app_status.get_health(live_app)
            if (sync_status, health) != ("Synced", "Healthy"):
                self.raise_not_ready(live_app, f"is {sync_status} and {health}.")

        self._wait_for(check_sync_ended)
        self._wait_for(check_healthy)
