"""The cluster's API over TLS. Most faults are a 500, with the text in the reason phrase."""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from estate_lab.web import CertificateAuthority, Request, Response, Server

from . import options
from .cluster import NODES, TOKEN_ID, Cluster, Vm
from .options import Fault


class Proxmox(Cluster):
    """Serves from entering until leaving. ``settings`` are the pillar keys that reach it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        authority = CertificateAuthority("Proxmox VE", key_usage=False)  # as made before pve-cluster 9.1.2
        ca_file = folder / "pve-root-ca.pem"
        folder.mkdir(parents=True, exist_ok=True)
        ca_file.write_text(authority.pem)
        self.server, self._lock = Server(self._answer, authority), threading.Lock()
        self._secret = str(uuid.uuid4())
        self.requests = self.server.requests
        self.settings = {
            "url": self.server.url,
            "token_id": TOKEN_ID,
            "token_secret": self._secret,
            "ca_file": str(ca_file),
        }
        self.before: Callable[[Request], object] = lambda request: None  # may act, or raise a Fault
        self.lost_answers: list[str] = []  # ends of paths: each is served once, and answered by a proxy's 502

    def __enter__(self) -> Proxmox:
        self.server.__enter__()
        return self

    def __exit__(self, *exc: object) -> None:
        self.server.__exit__()

    @property
    def connections(self) -> int:
        return self.server.connections

    def _answer(self, request: Request) -> Response:
        with self._lock:
            try:
                self._advance()
                self.before(request)
                data = self._route(request.method, unquote(request.path), self._parameters(request))
            except Fault as fault:
                errors = {"errors": fault.errors} if fault.errors else {}
                response = Response.json(fault.status, {"data": None, **errors})
                response.reason = str(fault)
                return response
            if self.lost_answers and request.path.endswith(self.lost_answers[0]):
                del self.lost_answers[0]
                return Response(502, b"<html><h1>Bad Gateway</h1></html>", {"Content-Type": "text/html"})
            return Response.json(200, {"data": data})

    def _parameters(self, request: Request) -> dict[str, str]:
        if request.headers.get("Authorization") != f"PVEAPIToken={TOKEN_ID}={self._secret}":
            raise Fault("invalid token value!", 401)
        if request.body and request.method in ("GET", "DELETE"):
            raise Fault(f"Unexpected content for method '{request.method}'", 501)
        if request.body and request.headers.get_content_type() != "application/x-www-form-urlencoded":
            raise Fault("unexpected content type", 501)
        return request.query | dict(parse_qsl(request.body.decode(), keep_blank_values=True))

    def _route(self, method: str, path: str, given: dict[str, str]) -> Any:
        if (method, path) == ("GET", "/api2/json/cluster/resources"):
            options.verify(given, {"type": "vm"})
            return [self._entry(vm) for vm in self.vms.values() if vm.visible]
        if (method, path) == ("GET", "/api2/json/cluster/nextid"):
            return self._next_id(given)
        if found := re.fullmatch(r"/api2/json/nodes/([^/]+)/(qemu|tasks)/([^/]+)(.*)", path):
            node, kind, which, rest = found.groups()
            if node not in NODES or node in self.offline:
                raise Fault("No route to host", 595)
            if (method, kind, rest) == ("GET", "tasks", "/status"):
                return self._task_status(node, which)
            if kind == "qemu" and (call := self._calls().get(f"{method} {rest}".strip())):
                return call(self._vm(node, which), given)
        raise Fault(f"Method '{method} {path.removeprefix('/api2/json')}' not implemented", 501)

    def _calls(self) -> dict[str, Callable[[Vm, dict[str, str]], Any]]:
        return {
            "GET /config": lambda vm, _: _shown(vm.config | vm.pending) | {"digest": vm.digest},
            "GET /pending": lambda vm, _: _with_pending(vm),
            "GET /status/current": lambda vm, _: {"vmid": vm.vmid, "status": vm.status},
            "GET /agent/file-read": self._read_file,
            "POST /clone": self._clone,
            "POST /config": self._configure,
            "PUT /resize": self._resize,
            "POST /status/start": self._start,
            "POST /status/shutdown": self._stop,
            "POST /status/stop": self._stop,
            "DELETE": self._destroy,
        }

    def _vm(self, node: str, vmid: str) -> Vm:
        options.verify({"vmid": vmid}, {"vmid": options.VMID})
        if not (vm := self.vms.get(int(vmid))) or vm.node != node:
            raise Fault(f"Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist")
        if not vm.visible:
            raise Fault(f"Permission check failed (/vms/{vmid}, VM.Audit)", 403)
        return vm

    def _next_id(self, given: dict[str, str]) -> str:
        options.verify(given, {"vmid": options.VMID})
        if "vmid" in given and int(given["vmid"]) in self.vms:
            raise options.invalid({"vmid": f"VM {given['vmid']} already exists"})
        return given.get("vmid") or str(next(vmid for vmid in range(100, 10**6) if vmid not in self.vms))

    def _task_status(self, node: str, upid: str) -> dict[str, str]:
        if not (task := self.tasks.get(upid)) or upid.split(":")[1] != node:
            raise options.invalid({"upid": "no such task"})
        return {"status": "stopped", "exitstatus": task.exit} if task.exit else {"status": "running"}


def _shown(config: dict[str, str]) -> dict[str, Any]:
    shown = {key: int(value) if key in options.INTEGERS else value for key, value in config.items()}
    return shown | ({"cipassword": "*" * 10} if "cipassword" in config else {})


def _with_pending(vm: Vm) -> list[dict[str, Any]]:
    columns = {"value": _shown(vm.config) | {"digest": vm.digest}, "pending": _shown(vm.pending)}
    return [
        {"key": key} | {column: values[key] for column, values in columns.items() if key in values}
        for key in columns["value"] | columns["pending"]
    ]
