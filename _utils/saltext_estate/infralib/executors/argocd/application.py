"""Drives one Application, with the writes that Argo CD's own API server would make."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.core.plan import diff
from saltext_estate.core.waiting import Deadline

from . import app_status
from .connection import Cluster, NotYet
from .manifests import Declared

T = TypeVar("T")


def unless_changed(app: KubeObject, patch: KubeObject) -> KubeObject:
    """A patch that the server refuses if ``app`` is no longer the latest."""
    meta = {**patch.get("metadata", {}), "resourceVersion": app["metadata"]["resourceVersion"]}
    return {**patch, "metadata": meta}


def _operation(app: KubeObject, note: KubeObject) -> KubeObject:
    """Pinned to what was compared, so that a branch that moves cannot prune more."""
    spec, compared = app["spec"], app["status"]["sync"]
    sync = {
        "prune": True,
        "syncOptions": get_nested(spec, "syncPolicy", "syncOptions"),
        **{key: spec.get(key) for key in ("source", "sources")},
        **{key: compared.get(key) for key in ("revision", "revisions")},
    }
    operation = {"initiatedBy": {"username": kube.FIELD_MANAGER}, "info": [note], "sync": sync}
    return diff.deep_merge({}, {**operation, "retry": get_nested(spec, "syncPolicy", "retry")})


@dataclass
class Application:
    cluster: Cluster
    declared: Declared
    deadline: Deadline
    is_patient: bool = False  # while Argo CD starts or restarts, it reports errors that pass
    _note: KubeObject = field(default_factory=lambda: {"name": kube.FIELD_MANAGER, "value": uuid.uuid4().hex})

    def _until(self, check: Callable[[KubeClient, KubeObject], T]) -> T:
        def look(api: KubeClient) -> T:
            if (app := api.get(self.declared.path)) is None:
                raise EstateError(f"{self.declared.label} has been deleted by somebody else.")
            return check(api, app)

        return self.cluster.until(look, self.deadline)

    def stop(self, app: KubeObject, what: str, error: type[EstateError] = NotYet) -> NoReturn:
        raise error(f"{self.declared.label} {what}{self.cluster.scrubbed(app_status.account(app))}")

    def quiet(self, terminate: bool) -> None:
        """Until no sync runs or can start by itself, as that would prune by a spec that is not checked."""

        def check(api: KubeClient) -> None:
            if (app := api.get(path := self.declared.path)) is None:
                return
            if get_nested(app, "spec", "syncPolicy", "automated") is not None:
                api.patch(path, {"spec": {"syncPolicy": {"automated": None}}})
                self.stop(app, "is synced automatically.")
            if app.get("operation"):
                if terminate and app_status.phase(app) == "Running":
                    ending = {"status": {"operationState": {"phase": "Terminating"}}}
                    api.patch(path, unless_changed(app, ending))
                self.stop(app, "is still busy with an earlier sync.")

        self.cluster.until(check, self.deadline)

    def stage(self) -> None:
        """Write the spec, which deploys nothing while automatic sync is held back."""
        body = diff.deep_merge(
            self.declared.body, {"metadata": {"annotations": {app_status.UNFINISHED: "true"}}}
        )
        if get_nested(body, "spec", "syncPolicy", "automated") is not None:
            body = copy.deepcopy(body)
            del body["spec"]["syncPolicy"]["automated"]
        self.cluster.call(lambda api: api.apply(body, test=False), kube.UnknownKindError)
        self.cluster.call(self._refresh)

    def finish(self) -> None:
        self.cluster.call(lambda api: api.apply(self.declared.body, test=False))

    def _refresh(self, api: KubeClient) -> None:
        api.patch(self.declared.path, {"metadata": {"annotations": {app_status.REFRESH: "normal"}}})

    def _need_comparison(self, api: KubeClient, app: KubeObject) -> None:
        """A spec that Argo CD finds invalid is never compared."""
        errors, waiting = app_status.errors(app), "has not been compared. Is Argo CD's controller running?"
        if app_status.has(app, app_status.REFRESH) or not (
            app_status.is_current(app) or "InvalidSpecError" in errors
        ):
            self.stop(app, waiting)
        if errors and not self.is_patient:
            self.stop(app, "cannot be compared.", EstateError)
        if errors or app_status.sync(app) == "Unknown":
            self._refresh(api)
            self.stop(app, "cannot be compared.")

    def compared(self) -> KubeObject:
        def check(api: KubeClient, app: KubeObject) -> KubeObject:
            self._need_comparison(api, app)
            return app

        return self._until(check)

    def _is_ours(self, operation: KubeObject | None) -> bool:
        return self._note in (get_nested(operation, "info") or ())

    def start(self, vet: Callable[[KubeObject], None]) -> None:
        """``vet`` sees the very version of the Application that the sync is started on."""

        def check(api: KubeClient, app: KubeObject) -> None:
            if any(
                map(
                    self._is_ours,
                    (app.get("operation"), get_nested(app, "status", "operationState", "operation")),
                )
            ):
                return  # only the answer was lost
            if app.get("operation"):
                self.stop(app, "is busy with somebody else's sync.")
            self._need_comparison(api, app)
            vet(app)
            patch = {"operation": _operation(app, self._note), "status": {"operationState": None}}
            api.patch(self.declared.path, unless_changed(app, patch))

        self._until(check)

    def wait(self) -> None:
        def synced(api: KubeClient, app: KubeObject) -> None:
            if app.get("operation") or app_status.phase(app) in ("Running", "Terminating"):
                self.stop(app, "is still being synced.")
            if app_status.phase(app) != "Succeeded":
                self.stop(app, "failed to sync.", EstateError)
            self._refresh(api)

        def healthy(api: KubeClient, app: KubeObject) -> None:
            self._need_comparison(api, app)
            if not app_status.is_after_sync(app):
                self._refresh(api)
                self.stop(app, "has not been compared since its sync.")
            if (app_status.sync(app), app_status.health(app)) != ("Synced", "Healthy"):
                self.stop(app, f"is {app_status.sync(app)} and {app_status.health(app)}.")

        self._until(synced)
        self._until(healthy)
