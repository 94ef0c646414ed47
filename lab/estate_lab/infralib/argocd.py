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

KubeObject = dict[str, Any]

_API_PATH = "/apis/argoproj.io/v1alpha1"
_REFRESH_ANNOTATION = "argocd.argoproj.io/refresh"
_CASCADE_FINALIZER = "resources-finalizer.argocd.argoproj.io"
_POLL_SECONDS = 0.03


def install_crd(server: ApiServer) -> None:
    """Add the Application CRD to the cluster, and wait until it is served."""
    server.kubectl("apply", "--filename=-", stdin=json.dumps(CRD))
    server.kubectl("wait", "--for=condition=Established", "--timeout=30s", "crd/applications.argoproj.io")


@dataclass
class Behaviour:
    """How the controller treats one Application. A change takes effect at the next comparison or sync."""

    lag: float = 0  # seconds before each comparison, during which the old status stands
    condition: tuple[str, str] | None = None  # its type and message
    sync_error: str = ""
    needs: str = ""  # another Application, without which its sync fails
    hangs: bool = False  # its sync runs until it is terminated
    degraded: str = ""  # the message of its Deployment, once that is deployed
    drifted: bool = False  # until the next sync
    extra: list[str] = field(default_factory=list)  # ConfigMaps that require pruning
    stuck: str = ""  # why its resources cannot be deleted


def _utc_timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _omit_empty(value: Any) -> Any:
    if isinstance(value, dict):
        fields = {key: _omit_empty(item) for key, item in value.items()}
        return {key: item for key, item in fields.items() if item}
    return [_omit_empty(item) for item in value] if isinstance(value, list) else value


def _sources(spec: KubeObject) -> list[KubeObject]:
    return list(_omit_empty(spec.get("sources") or [spec["source"]]))


def _manifests(spec: KubeObject) -> list[KubeObject]:
    """Return a stand-in for what a spec deploys. Here, every revision of a chart renders the same."""
    return [{**source, "targetRevision": None} for source in _sources(spec)]


def _compared_to(spec: KubeObject) -> KubeObject:
    fields = _omit_empty({key: spec.get(key) for key in ("destination", "ignoreDifferences", "sources")})
    return {**fields, "source": {"repoURL": ""} if "sources" in fields else _sources(spec)[0]}


class Controller:
    """Compares, syncs and deletes the cluster's Applications in a thread, inside a ``with`` block."""

    def __init__(self, api_server: ApiServer) -> None:
        self.apps: defaultdict[str, Behaviour] = defaultdict(Behaviour)  # by name
        self.events: list[str] = []  # such as "synced web", "pruned old" and "deleted web"
        config = json.loads(api_server.kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._http = requests.Session()
        self._url = cluster["server"]
        self._http.verify = cluster["certificate-authority"]
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"
        self._deployed: dict[str, list[KubeObject]] = {}
        self._next_comparison: dict[str, float] = {}  # a monotonic time, by name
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
        while not self._stop.wait(_POLL_SECONDS):
            response = self._http.get(f"{self._url}{_API_PATH}/applications", timeout=30)
            for app in response.json()["items"] if response.ok else ():  # the CRD may be still to come
                self._reconcile(app)

    def _write(self, app: KubeObject) -> bool:
        """Write an Application back. Return False if it was changed or deleted since it was read."""
        metadata = app["metadata"]
        url = f"{self._url}{_API_PATH}/namespaces/{metadata['namespace']}/applications/{metadata['name']}"
        response = self._http.put(url, json=app, params={"fieldManager": "argocd-controller"}, timeout=30)
        if response.status_code not in (404, 409):
            response.raise_for_status()
        return response.ok

    def _reconcile(self, app: KubeObject) -> None:
        metadata = app["metadata"]
        status = app.setdefault("status", {})
        name = metadata["name"]
        is_stale = status.get("sync", {}).get("comparedTo") != _compared_to(app["spec"])
        if (is_stale and not status.get("conditions")) or _REFRESH_ANNOTATION in metadata.get(
            "annotations", {}
        ):
            self._next_comparison.setdefault(name, time.monotonic() + self.apps[name].lag)
        if app.get("operation"):
            self._advance_sync(app, name)
        elif metadata.get("deletionTimestamp"):
            self._finalize(app, name)
        elif name in self._next_comparison and self._next_comparison[name] <= time.monotonic():
            self._compare(app, name)
            metadata.get("annotations", {}).pop(_REFRESH_ANNOTATION, None)
            if self._write(app):
                del self._next_comparison[name]

    def _compare(self, app: KubeObject, name: str) -> None:
        spec = app["spec"]
        status = app["status"]
        behaviour = self.apps[name]
        kind, message = behaviour.condition or ("", "")
        status["conditions"] = [{"type": kind, "message": message}] if kind else []
        if kind == "InvalidSpecError":
            status["sync"] = {**status.get("sync", {}), "status": "Unknown"}
            status["health"] = {"status": "Unknown"}
            return
        is_synced = self._deployed.get(name) == _manifests(spec) and not behaviour.drifted
        health = "Missing" if name not in self._deployed else "Degraded" if behaviour.degraded else "Healthy"
        location = {"version": "v1", "namespace": spec["destination"].get("namespace")}
        deployment = {"group": "apps", "kind": "Deployment", "name": name, **location}
        deployment["status"] = "Synced" if is_synced else "OutOfSync"
        deployment["health"] = {"status": health, "message": behaviour.degraded}
        extra = {"kind": "ConfigMap", "status": "OutOfSync", "requiresPruning": True, **location}
        status["resources"] = _omit_empty(
            [deployment, *({**extra, "name": extra_name} for extra_name in behaviour.extra)]
        )
        sync_status = "Synced" if is_synced and not behaviour.extra else "OutOfSync"
        commits = [
            hashlib.sha1(source.get("targetRevision", "").encode()).hexdigest() for source in _sources(spec)
        ]
        status["sync"] = {
            "status": "Unknown" if kind == "ComparisonError" else sync_status,
            "comparedTo": _compared_to(spec),
            **({"revisions": commits} if spec.get("sources") else {"revision": commits[0]}),
        }
        status |= {"health": {"status": health}, "reconciledAt": _utc_timestamp()}
        automated = spec.get("syncPolicy", {}).get("automated")
        if automated is not None and (not is_synced or (behaviour.extra and automated.get("prune"))):
            app["operation"] = {"initiatedBy": {"automated": True}, "sync": {"prune": "prune" in automated}}

    def _advance_sync(self, app: KubeObject, name: str) -> None:
        """Start or end the requested sync. The other status fields stay until the next comparison."""
        state = app["status"].get("operationState") or {}
        behaviour = self.apps[name]
        if state.get("phase") not in ("Running", "Terminating"):
            state = {"operation": app["operation"], "phase": "Running", "startedAt": _utc_timestamp()}
            app["status"]["operationState"] = state | {"message": "waiting for completion of hook"}
            self._write(app)
            return
        if state["phase"] == "Running" and behaviour.hangs:
            return
        error = "Operation terminated" if state["phase"] == "Terminating" else behaviour.sync_error
        if not error and behaviour.needs and behaviour.needs not in self._deployed:
            error = f"the server could not find the resources of {behaviour.needs}"
        state |= {"phase": "Failed" if error else "Succeeded", "finishedAt": _utc_timestamp()}
        state["message"] = error or "successfully synced (all tasks run)"
        sync = app.pop("operation")["sync"]
        if not self._write(app):
            return
        self._next_comparison[name] = time.monotonic() + behaviour.lag
        self.events.append(f"{'failed' if error else 'synced'} {name}")
        if not error:
            self._deployed[name] = _manifests(app["spec"])
            behaviour.drifted = False
            while sync.get("prune") and behaviour.extra:
                self.events.append(f"pruned {behaviour.extra.pop(0)}")

    def _finalize(self, app: KubeObject, name: str) -> None:
        finalizers = app["metadata"].get("finalizers", [])
        if _CASCADE_FINALIZER not in finalizers:
            return
        message = self.apps[name].stuck
        if message:
            app["status"]["conditions"] = [{"type": "DeletionError", "message": message}]
        else:
            finalizers.remove(_CASCADE_FINALIZER)
            if self._deployed.pop(name, None):
                self.events.append(f"deleted {name}")
        self._write(app)
