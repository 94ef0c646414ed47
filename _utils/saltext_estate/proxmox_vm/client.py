"""The calls of the Proxmox VE API, and waiting for its tasks."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import requests

from saltext_estate.core import redaction
from saltext_estate.core.config import secrets
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import rest_api
from saltext_estate.core.waiting import Deadline, retry

from . import ownership
from .config import ProxmoxConfig


class Busy(EstateError):
    """A task still runs, or a VM is still locked."""


class TaskFailed(EstateError):
    """A task ended with an error."""


@dataclass(frozen=True)
class Machine:
    """A VM as it was read. ``config`` already holds the values of the options that are ``pending``."""

    vmid: int
    node: str
    config: dict[str, str]
    pending: list[str]

    @property
    def path(self) -> str:
        return f"/nodes/{self.node}/qemu/{self.vmid}"

    @property
    def mark(self) -> dict[str, str]:
        return ownership.read(self.config.get("description", ""), self.vmid)

    @property
    def is_template(self) -> bool:
        return self.config.get("template") == "1"

    def __str__(self) -> str:
        return f"VM {self.vmid} on {self.node}"


def _explain(response: requests.Response) -> str:
    said, details = response.reason or "", []
    with suppress(ValueError, AttributeError):
        body = response.json()
        said = body.get("message") or said
        details = [f"{key}: {str(why).strip()}" for key, why in (body.get("errors") or {}).items()]
    hint = {401: " Check token_id and token_secret.", 403: " Grant that to the token and to its user."}
    return ". ".join([said.strip().rstrip(".!"), *details]) + "." + hint.get(response.status_code, "")


class Client:
    def __init__(self, config: ProxmoxConfig) -> None:
        token = secrets.read_token(config.token_secret, None)
        passwords = (vm.cloud_init.password for vm in config.vms.values())
        self._hidden = (token, *{password.get_secret_value() for password in passwords if password})
        self._timeouts = config.timeouts
        self._api = rest_api.RestClient(
            f"{config.url}/api2/json",
            {"Authorization": f"PVEAPIToken={config.token_id}={token}"},
            False if config.insecure else config.ca_file or True,
            _explain,
            config.timeouts.api,
            self._hidden,
        )

    def close(self) -> None:
        self._api.close()

    def call(self, method: str, path: str, given: dict[str, Any] | None = None) -> Any:
        answer = self._api.request_json(
            method, path, **{"params" if method in ("GET", "DELETE") else "data": given}
        )
        if not isinstance(answer, dict) or "data" not in answer:
            raise EstateError(f"{self._api.root} does not answer like Proxmox VE. Is this the right URL?")
        return answer["data"]

    def run(self, method: str, path: str, given: dict[str, Any] | None = None) -> None:
        """Make a change, and wait for its task if it has one."""
        if task := self.call(method, path, given):
            self.wait(task)

    def wait(self, task: str) -> str:
        """Return the warning that the task ended with, if any."""
        _, node, _, _, _, kind, *_ = task.split(":")
        deadline = Deadline(self._timeouts.task)

        def ended() -> str:
            status = self.call("GET", f"/nodes/{node}/tasks/{quote(task, safe='')}/status")
            if status["status"] == "running":
                raise Busy(
                    f"The {kind} task on {node} still runs after {deadline.seconds:g} s. Run again later."
                )
            return redaction.scrub(str(status.get("exitstatus")), self._hidden)

        if re.fullmatch(r"WARNINGS: \d+", end := retry(ended, Busy, deadline, longest_pause=2)):
            return f"The {kind} task ended with {end}. Its log is on {node}."
        if end != "OK":
            raise TaskFailed(f"The {kind} task on {node} failed: {end.strip().rstrip('.')}.")
        return ""

    def read(self, node: str, vmid: int) -> Machine:
        rows = self.call("GET", f"/nodes/{node}/qemu/{vmid}/pending")
        config = {
            row["key"]: str(row.get("pending", row.get("value", ""))) for row in rows if not row.get("delete")
        }
        pending = sorted(row["key"] for row in rows if "pending" in row or row.get("delete"))
        return Machine(vmid, node, config, pending)

    def is_running(self, machine: Machine) -> bool:
        return bool(self.call("GET", f"{machine.path}/status/current")["status"] == "running")

    def is_free(self, vmid: int) -> bool:
        """Unlike the resource list, this also knows the VMs that the token cannot see."""
        try:
            self.call("GET", "/cluster/nextid", {"vmid": vmid})
        except rest_api.ApiError as err:
            if err.status != 400:
                raise
            return False
        return True
