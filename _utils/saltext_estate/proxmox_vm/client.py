"""Calls the Proxmox VE API, and waits for the tasks that those calls start."""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

import requests

from saltext_estate.core import redaction
from saltext_estate.core.config import secrets
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net.rest_api import ApiError, RestClient
from saltext_estate.core.waiting import Deadline, retry_until

from . import ownership
from .config import ProxmoxConfig

log = logging.getLogger(__name__)

_ADVICE_BY_STATUS = {
    401: " Check token_id and token_secret.",
    403: " Grant that to the token and to its user.",
}


class TaskFailedError(EstateError):
    """A Proxmox task ended with an error."""


@dataclass(frozen=True)
class Machine:
    """A VM as it was read from Proxmox."""

    vmid: int
    node: str
    config: dict[str, str]  # pending options already have their new values here
    pending_options: list[str]  # these take effect at the next start

    @property
    def path(self) -> str:
        """Return the VM's path in the API."""
        return f"/nodes/{self.node}/qemu/{self.vmid}"

    @property
    def mark(self) -> dict[str, str]:
        """Return the fields of the ownership mark in the VM's notes. An unmanaged VM has none."""
        return ownership.parse_mark(self.config.get("description", ""), self.vmid)

    @property
    def is_template(self) -> bool:
        """Return whether the VM has been converted to a template."""
        return self.config.get("template") == "1"

    @property
    def identity(self) -> list[object]:
        """Return what tells this VM from a later one, which Proxmox may well give the same id."""
        smbios_uuid = re.search(r"\buuid=([^,]+)", self.config.get("smbios1", ""))
        return [self.vmid, smbios_uuid[1] if smbios_uuid else self.config.get("vmgenid")]

    def __str__(self) -> str:
        return f"VM {self.vmid} on {self.node}"


class Status(NamedTuple):
    """A VM's state. Under HA, a start, stop or migration only queues a request."""

    is_running: bool
    is_under_ha: bool


def _describe_error(response: requests.Response) -> str:
    """Return the text of an error response. Proxmox often puts it only in the reason phrase."""
    message = response.reason or ""
    details = []
    with suppress(ValueError, AttributeError):
        body = response.json()
        message = body.get("message") or message
        details = [f"{key}: {str(reason).strip()}" for key, reason in (body.get("errors") or {}).items()]
    advice = _ADVICE_BY_STATUS.get(response.status_code, "")
    return ". ".join([message.strip().rstrip(".!"), *details]) + "." + advice


class ProxmoxClient:
    """One connection to the API. Its errors never show the token or a cloud-init password."""

    def __init__(self, config: ProxmoxConfig) -> None:
        token = secrets.read_token(config.token_secret, None)
        passwords = (vm.cloud_init.password for vm in config.vms.values())
        self._secrets = (token, *{password.get_secret_value() for password in passwords if password})
        self._timeouts = config.timeouts
        self._api = RestClient(
            f"{config.url}/api2/json",
            {"Authorization": f"PVEAPIToken={config.token_id}={token}"},
            False if config.insecure else config.ca_file or True,
            _describe_error,
            config.timeouts.api,
            self._secrets,
        )

    def close(self) -> None:
        """Close the connection."""
        self._api.close()

    def request(self, method: str, path: str, parameters: dict[str, Any] | None = None) -> Any:
        """Send one request, and return the ``data`` of its response."""
        if method in ("GET", "DELETE"):
            body = self._api.request_json(method, path, params=parameters)
        else:
            body = self._api.request_json(method, path, data=parameters)
        if not isinstance(body, dict) or "data" not in body:
            raise EstateError(f"{self._api.root} does not answer like Proxmox VE. Is this the right URL?")
        return body["data"]

    def run_task(self, method: str, path: str, parameters: dict[str, Any] | None = None) -> None:
        """Request a change, and wait for its task if it starts one."""
        task_id = self.request(method, path, parameters)
        if task_id:
            self.wait_for_task(task_id)

    def wait_for_task(self, task_id: str) -> str:
        """Wait until a task ends, and return its warning or an empty string. ``task_id`` is its UPID."""
        _, node, _, _, _, task_type, *_ = task_id.split(":")
        deadline = Deadline(self._timeouts.task)

        def read_exit_status() -> str:
            status = self.request("GET", f"/nodes/{node}/tasks/{quote(task_id, safe='')}/status")
            if status["status"] == "running":
                raise TransientError(
                    f"The {task_type} task on {node} still runs after {deadline.seconds:g} s. "
                    "Run again later."
                )
            return redaction.scrub(str(status.get("exitstatus")), self._secrets)

        exit_status = retry_until(deadline, read_exit_status, longest_pause=2)
        log.debug("The %s task on %s ended after %.1f s: %s", task_type, node, deadline.elapsed, exit_status)
        if re.fullmatch(r"WARNINGS: \d+", exit_status):
            return f"The {task_type} task ended with {exit_status}. Its log is on {node}."
        if exit_status != "OK":
            reason = exit_status.strip().rstrip(".")
            raise TaskFailedError(f"The {task_type} task on {node} failed: {reason}.")
        return ""

    def read_vm(self, node: str, vmid: int) -> Machine:
        """Read a VM's configuration, including the changes that wait for its next start."""
        rows = self.request("GET", f"/nodes/{node}/qemu/{vmid}/pending")
        config = {
            row["key"]: str(row.get("pending", row.get("value", ""))) for row in rows if not row.get("delete")
        }
        pending_options = sorted(row["key"] for row in rows if "pending" in row or row.get("delete"))
        return Machine(vmid, node, config, pending_options)

    def read_status(self, machine: Machine) -> Status:
        """Return whether the VM is running now, and whether HA manages it."""
        status = self.request("GET", f"{machine.path}/status/current")
        return Status(status["status"] == "running", bool(status.get("ha", {}).get("managed")))

    def destroy(self, machine: Machine) -> None:
        """Delete a stopped VM with its disks."""
        self.run_task("DELETE", machine.path, {"purge": 1})

    def is_vmid_free(self, vmid: int) -> bool:
        """Return whether no guest has this id, counting those that the token cannot see in the list."""
        try:
            self.request("GET", "/cluster/nextid", {"vmid": vmid})
        except ApiError as error:
            if error.status != 400:
                raise
            return False
        return True
