"""Drives one Application, with the writes that Argo CD's own API server would make."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn, TypeVar

from ....core import diff, kube
from ....core.documents import at
from ....core.errors import EstateError
from ....core.kube import Kube, Object
from ....core.waiting import Deadline
from . import status
from .access import Cluster, NotYet
from .objects import Declared

T = TypeVar("T")


def unless_changed(app: Object, patch: Object) -> Object:
    """A patch that the server refuses if ``app`` is no longer the latest."""
    meta = {**patch.get("metadata", {}), "resourceVersion": app["metadata"]["resourceVersion"]}
    return {**patch, "metadata": meta}


def _operation(app: Object, note: Object) -> Object:
    """Pinned to what was compared, so that a branch that moves cannot prune more."""
    spec, compared = app["spec"], app["status"]["sync"]
    sync = {
        "prune": True,
        "syncOptions": at(spec, "syncPolicy", "syncOptions"),
        **{key: spec.get(key) for key in ("source", "sources")},
        **{key: compared.get(key) for key in ("revision", "revisions")},
    }
    operation = {"initiatedBy": {"username": kube.MANAGER}, "info": [note], "sync": sync}
    return diff.merged({}, {**operation, "retry": at(spec, "syncPolicy", "retry")})


@dataclass
class Application:
    cluster: Cluster
    declared: Declared
    deadline: Deadline
    is_patient: bool = False  # while Argo CD starts or restarts, it reports errors that pass
    _note: Object = field(default_factory=lambda: {"name": kube.MANAGER, "value": uuid.uuid4().hex})

    def _until(self, check: Callable[[Kube, Object], T]) -> T:
        def look(api: Kube) -> T:
            if (app := api.get(self.declared.path)) is None:
                raise EstateError(f"{self.declared.label} has been deleted by somebody else.")
            return check(api, app)

        return self.cluster.until(look, self.deadline)

    def stop(self, app: Object, what: str, error: type[EstateError] = NotYet) -> NoReturn:
        raise error(f"{self.declared.label} {what}{self.cluster.scrubbed(status.account(app))}")

    def quiet(self, terminate: bool) -> None:
        """Until no sync runs or can start by itself, as that would prune by a spec that is not checked."""

        def check(api: Kube) -> None:
            if (app := api.get(path := self.declared.path)) is None:
                return
            if at(app, "spec", "syncPolicy", "automated") is not None:
                api.patch(path, {"spec": {"syncPolicy": {"automated": None}}})
                self.stop(app, "is synced automatically.")
            if app.get("operation"):
                if terminate and status.phase(app) == "Running":
                    ending = {"status": {"operationState": {"phase": "Terminating"}}}
                    api.patch(path, unless_changed(app, ending))
                self.stop(app, "is still busy with an earlier sync.")

        self.cluster.until(check, self.deadline)

    def stage(self) -> None:
        """Write the spec, which deploys nothing while automatic sync is held back."""
        body = diff.merged(self.declared.body, {"metadata": {"annotations": {status.UNFINISHED: "true"}}})
        if at(body, "spec", "syncPolicy", "automated") is not None:
            body = copy.deepcopy(body)
            del body["spec"]["syncPolicy"]["automated"]
        self.cluster.call(lambda api: api.apply(body, test=False), kube.UnknownKind)
        self.cluster.call(self._refresh)

    def finish(self) -> None:
        self.cluster.call(lambda api: api.apply(self.declared.body, test=False))

    def _refresh(self, api: Kube) -> None:
        api.patch(self.declared.path, {"metadata": {"annotations": {status.REFRESH: "normal"}}})

    def _need_comparison(self, api: Kube, app: Object) -> None:
        """A spec that Argo CD finds invalid is never compared."""
        errors, waiting = status.errors(app), "has not been compared. Is Argo CD's controller running?"
        if status.has(app, status.REFRESH) or not (status.is_current(app) or "InvalidSpecError" in errors):
            self.stop(app, waiting)
        if errors and not self.is_patient:
            self.stop(app, "cannot be compared.", EstateError)
        if errors or status.sync(app) == "Unknown":
            self._refresh(api)
            self.stop(app, "cannot be compared.")

    def compared(self) -> Object:
        def check(api: Kube, app: Object) -> Object:
            self._need_comparison(api, app)
            return app

        return self._until(check)

    def _is_ours(self, operation: Object | None) -> bool:
        return self._note in (at(operation, "info") or ())

    def start(self, vet: Callable[[Object], None]) -> None:
        """``vet`` sees the very version of the Application that the sync is started on."""

        def check(api: Kube, app: Object) -> None:
            if any(
                map(self._is_ours, (app.get("operation"), at(app, "status", "operationState", "operation")))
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
        def synced(api: Kube, app: Object) -> None:
            if app.get("operation") or status.phase(app) in ("Running", "Terminating"):
                self.stop(app, "is still being synced.")
            if status.phase(app) != "Succeeded":
                self.stop(app, "failed to sync.", EstateError)
            self._refresh(api)

        def healthy(api: Kube, app: Object) -> None:
            self._need_comparison(api, app)
            if not status.is_after_sync(app):
                self._refresh(api)
                self.stop(app, "has not been compared since its sync.")
            if (status.sync(app), status.health(app)) != ("Synced", "Healthy"):
                self.stop(app, f"is {status.sync(app)} and {status.health(app)}.")

        self._until(synced)
        self._until(healthy)
