"""Serves the stand-in cluster's API over TLS. Most errors are a 500, with the text in the reason phrase."""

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
from .options import ApiError


class Proxmox(Cluster):
    """Serves for the length of a ``with`` block. ``settings`` holds the pillar keys that reach it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        authority = CertificateAuthority("Proxmox VE", key_usage=False)  # as made before pve-cluster 9.1.2
        ca_file = folder / "pve-root-ca.pem"
        folder.mkdir(parents=True, exist_ok=True)
        ca_file.write_text(authority.pem)
        self.server = Server(self._handle, authority)
        self._lock = threading.Lock()
        self._secret = str(uuid.uuid4())
        self.requests = self.server.requests
        self.settings = {
            "url": self.server.url,
            "token_id": TOKEN_ID,
            "token_secret": self._secret,
            "ca_file": str(ca_file),
        }
        # Called before each request. It may change the cluster, or raise an ApiError.
        self.before_request: Callable[[Request], object] = lambda request: None
        # Path suffixes. For each in turn, one request takes effect but is answered with a proxy's 502.
        self.lost_answers: list[str] = []

    def __enter__(self) -> Proxmox:
        self.server.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.server.__exit__()

    @property
    def connections(self) -> int:
        """Return how many connections the server has accepted."""
        return self.server.connections

    def _handle(self, request: Request) -> Response:
        with self._lock:
            try:
                self._finish_due_tasks()
                self.before_request(request)
                data = self._route(
                    request.method, unquote(request.path), self._authenticate_and_parse(request)
                )
            except ApiError as error:
                errors = {"errors": error.errors} if error.errors else {}
                response = Response.json(error.status, {"data": None, **errors})
                response.reason = str(error)
                return response
            if self.lost_answers and request.path.endswith(self.lost_answers[0]):
                del self.lost_answers[0]
                return Response(502, b"<html><h1>Bad Gateway</h1></html>", {"Content-Type": "text/html"})
            return Response.json(200, {"data": data})

    def _authenticate_and_parse(self, request: Request) -> dict[str, str]:
        if request.headers.get("Authorization") != f"PVEAPIToken={TOKEN_ID}={self._secret}":
            raise ApiError("invalid token value!", 401)
        if request.body and request.method in ("GET", "DELETE"):
            raise ApiError(f"Unexpected content for method '{request.method}'", 501)
        if request.body and request.headers.get_content_type() != "application/x-www-form-urlencoded":
            raise ApiError("unexpected content type", 501)
        return request.query | dict(parse_qsl(request.body.decode(), keep_blank_values=True))

    def _route(self, method: str, path: str, parameters: dict[str, str]) -> Any:
        if (method, path) == ("GET", "/api2/json/cluster/resources"):
            options.validate(parameters, {"type": "vm"})
            return [self._resource_entry(vm) for vm in self.vms.values() if vm.visible]
        if (method, path) == ("GET", "/api2/json/cluster/nextid"):
            return self._next_id(parameters)
        if (method, path) == ("GET", "/api2/json/nodes"):
            return [
                {
                    "node": node,
                    "type": "node",
                    "status": "offline" if node in self.offline_nodes else "online",
                }
                for node in NODES
            ]
        match = re.fullmatch(r"/api2/json/nodes/([^/]+)/(qemu|tasks)(?:/([^/]+)(.*))?", path)
        if match:
            node, kind, resource_id, endpoint = match.groups("")
            if node not in NODES or node in self.offline_nodes:
                raise ApiError("No route to host", 595)
            if (method, kind, endpoint) == ("GET", "tasks", "/status"):
                return self._task_status(node, resource_id)
            if (method, kind, resource_id) == ("GET", "qemu", ""):
                return [_render_summary(vm) for vm in self.vms.values() if vm.node == node and vm.visible]
            handler = self._vm_handlers().get(f"{method} {endpoint}".strip())
            if kind == "qemu" and handler:
                return handler(self._find_vm(node, resource_id), parameters)
        raise ApiError(f"Method '{method} {path.removeprefix('/api2/json')}' not implemented", 501)

    def _vm_handlers(self) -> dict[str, Callable[[Vm, dict[str, str]], Any]]:
        return {
            "GET /config": _read_config,
            "GET /pending": lambda vm, _: _render_pending(vm),
            "GET /status/current": lambda vm, _: {
                "vmid": vm.vmid,
                "status": vm.status,
                "ha": {"managed": int(vm.is_under_ha)},
            },
            "GET /migrate": self._check_migration,
            "POST /migrate": self._migrate,
            "POST /agent/ping": self._ping_agent,
            "GET /agent/file-read": self._read_file,
            "POST /clone": self._clone,
            "POST /config": self._configure,
            "PUT /config": self._configure_at_once,
            "PUT /resize": self._resize,
            "POST /status/start": self._start,
            "POST /status/shutdown": self._shut_down,
            "POST /status/reboot": self._reboot,
            "POST /status/stop": self._stop,
            "DELETE": self._destroy,
        }

    def _find_vm(self, node: str, vmid: str) -> Vm:
        options.validate({"vmid": vmid}, {"vmid": options.VMID})
        vm = self.vms.get(int(vmid))
        if not vm or vm.node != node:
            raise ApiError(f"Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist")
        if not vm.visible:
            raise ApiError(f"Permission check failed (/vms/{vmid}, VM.Audit)", 403)
        return vm

    def _next_id(self, parameters: dict[str, str]) -> str:
        options.validate(parameters, {"vmid": options.VMID})
        if "vmid" in parameters and int(parameters["vmid"]) in self.vms:
            raise options.invalid_parameters({"vmid": f"VM {parameters['vmid']} already exists"})
        return parameters.get("vmid") or str(next(vmid for vmid in range(100, 10**6) if vmid not in self.vms))

    def _task_status(self, node: str, upid: str) -> dict[str, str]:
        task = self.tasks.get(upid)
        if not task or upid.split(":")[1] != node:
            raise options.invalid_parameters({"upid": "no such task"})
        status = {"upid": upid, "node": node, "type": task.kind, "id": upid.split(":")[6]}
        if task.exit_status:
            return status | {"status": "stopped", "exitstatus": task.exit_status}
        return status | {"status": "running"}


def _render_summary(vm: Vm) -> dict[str, Any]:
    summary = {"vmid": vm.vmid, "name": vm.name or f"VM {vm.vmid}", "status": vm.status}
    return summary | _render_config({key: vm.config.get(key, "") for key in ("template", "lock", "tags")})


def _read_config(vm: Vm, parameters: dict[str, str]) -> dict[str, Any]:
    """Return a VM's options with the pending values, or without them if ``current`` is set."""
    options.validate(parameters, {"current": options.BOOLEAN})
    config = vm.config if parameters.get("current") == "1" else vm.config | vm.pending
    return _render_config(config) | {"digest": vm.digest}


def _render_config(config: dict[str, str]) -> dict[str, Any]:
    config = {key: value for key, value in config.items() if value}  # an empty one is a pending deletion
    rendered = {key: int(value) if key in options.INTEGER_OPTIONS else value for key, value in config.items()}
    return rendered | ({"cipassword": "*" * 10} if "cipassword" in config else {})


def _render_pending(vm: Vm) -> list[dict[str, Any]]:
    """Return a row for each option, with its current and its pending value."""
    columns = {
        "value": _render_config(vm.config) | {"digest": vm.digest},
        "pending": _render_config(vm.pending),
        "delete": {key: 1 for key, value in vm.pending.items() if not value},
    }
    return [
        {"key": key} | {column: values[key] for column, values in columns.items() if key in values}
        for key in columns["value"] | columns["pending"]
    ]
