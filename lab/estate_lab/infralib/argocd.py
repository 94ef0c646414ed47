"""A stand-in for Argo CD's application controller. It renders no chart and deploys nothing."""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import requests

from estate_lab.k8s.api import ApiServer

from .argocd_crd import CRD

__all__ = ["CRD", "Behaviour", "Controller", "install_crd"]

Object = dict[str, Any]

_API, _REFRESH = "/apis/argoproj.io/v1alpha1", "argocd.argoproj.io/refresh"
_CASCADE = "resources-finalizer.argocd.argoproj.io"
_TICK = 0.03


def install_crd(server: ApiServer) -> None:
    server.kubectl("apply", "--filename=-", stdin=json.dumps(CRD))
    server.kubectl("wait", "--for=condition=Established", "--timeout=30s", "crd/applications.argoproj.io")


@dataclass
class Behaviour:
    """Of one Application. It may be changed at any time, and shows at the next comparison or sync."""

    lag: float = 0  # seconds before each comparison, during which the old status stands
    condition: tuple[str, str] | None = None  # its type and message
    sync_error: str = ""
    hangs: bool = False  # its sync runs until it is terminated
    degraded: str = ""  # the message of its Deployment, once that is deployed
    drifted: bool = False  # until the next sync
    extra: list[str] = field(default_factory=list)  # ConfigMaps that require pruning
    stuck: str = ""  # why its resources cannot be deleted


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _omit_empty(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _omit_empty(item))}
    return [_omit_empty(item) for item in value] if isinstance(value, list) else value


def _sources(spec: Object) -> list[Object]:
    return list(_omit_empty(spec.get("sources") or [spec["source"]]))


def _manifests(spec: Object) -> list[Object]:
    """Every revision of a chart renders the same."""
    return [{**source, "targetRevision": None} for source in _sources(spec)]


def _compared_to(spec: Object) -> Object:
    found = _omit_empty({key: spec.get(key) for key in ("destination", "ignoreDifferences", "sources")})
    return {**found, "source": {"repoURL": ""} if "sources" in found else _sources(spec)[0]}


class Controller:
    def __init__(self, api_server: ApiServer) -> None:
        self.apps: defaultdict[str, Behaviour] = defaultdict(Behaviour)  # by name
        self.events: list[str] = []  # such as "synced web", "pruned old" and "deleted web"
        config = json.loads(api_server.kubeconfig.read_text())
        cluster, self._http = config["clusters"][0]["cluster"], requests.Session()
        self._url, self._http.verify = cluster["server"], cluster["certificate-authority"]
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"
        self._deployed: dict[str, list[Object]] = {}
        self._due: dict[str, float] = {}  # when each will be compared
        self._stop = threading.Event()

    def __enter__(self) -> Controller:
        self._pool = ThreadPoolExecutor(1)
        self._running = self._pool.submit(self._run)
        return self

    def __exit__(self, *exc: object) -> None:
        self._stop.set()
        with self._pool, self._http:
            self._running.result(60)

    def _run(self) -> None:
        while not self._stop.wait(_TICK):
            answer = self._http.get(f"{self._url}{_API}/applications", timeout=30)
            for app in answer.json()["items"] if answer.ok else ():  # the CRD may be still to come
                self._reconcile(app)

    def _write(self, app: Object) -> bool:
        """Whether nobody else wrote first."""
        meta = app["metadata"]
        url = f"{self._url}{_API}/namespaces/{meta['namespace']}/applications/{meta['name']}"
        answer = self._http.put(url, json=app, params={"fieldManager": "argocd-controller"}, timeout=30)
        if answer.status_code not in (404, 409):
            answer.raise_for_status()
        return answer.ok

    def _reconcile(self, app: Object) -> None:
        meta, status = app["metadata"], app.setdefault("status", {})
        name = meta["name"]
        is_stale = status.get("sync", {}).get("comparedTo") != _compared_to(app["spec"])
        if (is_stale and not status.get("conditions")) or _REFRESH in meta.get("annotations", {}):
            self._due.setdefault(name, time.monotonic() + self.apps[name].lag)
        if app.get("operation"):
            self._operate(app, name)
        elif meta.get("deletionTimestamp"):
            self._finalize(app, name)
        elif name in self._due and self._due[name] <= time.monotonic():
            self._compare(app, name)
            meta.get("annotations", {}).pop(_REFRESH, None)
            if self._write(app):
                del self._due[name]

    def _compare(self, app: Object, name: str) -> None:
        spec, status, told = app["spec"], app["status"], self.apps[name]
        kind, message = told.condition or ("", "")
        status["conditions"] = [{"type": kind, "message": message}] if kind else []
        if kind == "InvalidSpecError":
            status["sync"] = {**status.get("sync", {}), "status": "Unknown"}
            status["health"] = {"status": "Unknown"}
            return
        is_synced = self._deployed.get(name) == _manifests(spec) and not told.drifted
        health = "Missing" if name not in self._deployed else "Degraded" if told.degraded else "Healthy"
        where = {"version": "v1", "namespace": spec["destination"].get("namespace")}
        deployment = {"group": "apps", "kind": "Deployment", "name": name, **where}
        deployment["status"] = "Synced" if is_synced else "OutOfSync"
        deployment["health"] = {"status": health, "message": told.degraded}
        extra = {"kind": "ConfigMap", "status": "OutOfSync", "requiresPruning": True, **where}
        status["resources"] = _omit_empty([deployment, *({**extra, "name": one} for one in told.extra)])
        verdict = "Synced" if is_synced and not told.extra else "OutOfSync"
        commits = [hashlib.sha1(one.get("targetRevision", "").encode()).hexdigest() for one in _sources(spec)]
        status["sync"] = {
            "status": "Unknown" if kind == "ComparisonError" else verdict,
            "comparedTo": _compared_to(spec),
            **({"revisions": commits} if spec.get("sources") else {"revision": commits[0]}),
        }
        status |= {"health": {"status": health}, "reconciledAt": _now()}
        automated = spec.get("syncPolicy", {}).get("automated")
        if automated is not None and (not is_synced or (told.extra and automated.get("prune"))):
            app["operation"] = {"initiatedBy": {"automated": True}, "sync": {"prune": "prune" in automated}}

    def _operate(self, app: Object, name: str) -> None:
        """The rest of the status stays as it was until the next comparison."""
        state, told = app["status"].get("operationState") or {}, self.apps[name]
        if state.get("phase") not in ("Running", "Terminating"):
            state = {"operation": app["operation"], "phase": "Running", "startedAt": _now()}
            app["status"]["operationState"] = state | {"message": "waiting for completion of hook"}
            self._write(app)
            return
        if state["phase"] == "Running" and told.hangs:
            return
        error = "Operation terminated" if state["phase"] == "Terminating" else told.sync_error
        state |= {"phase": "Failed" if error else "Succeeded", "finishedAt": _now()}
        state["message"] = error or "successfully synced (all tasks run)"
        sync = app.pop("operation")["sync"]
        if not self._write(app):
            return
        self._due[name] = time.monotonic() + told.lag
        self.events.append(f"{'failed' if error else 'synced'} {name}")
        if not error:
            self._deployed[name], told.drifted = _manifests(app["spec"]), False
            while sync.get("prune") and told.extra:
                self.events.append(f"pruned {told.extra.pop(0)}")

    def _finalize(self, app: Object, name: str) -> None:
        held = app["metadata"].get("finalizers", [])
        if _CASCADE not in held:
            return
        if message := self.apps[name].stuck:
            app["status"]["conditions"] = [{"type": "DeletionError", "message": message}]
        else:
            held.remove(_CASCADE)
            if self._deployed.pop(name, None):
                self.events.append(f"deleted {name}")
        self._write(app)
