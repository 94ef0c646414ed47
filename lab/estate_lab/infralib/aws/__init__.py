"""A stand-in for AWS on loopback: moto, with our own CodeBuild and CodePipeline, in a separate process."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import boto3
from botocore.config import Config

ACCOUNT = "123456789012"
REGION = "eu-north-1"
KEYS = {"aws_access_key_id": "AKIAESTATELAB0000000", "aws_secret_access_key": "lab-secret-access-key"}
_START_SECONDS = 120


class Aws:
    """
    Starts and stops the server, and lets a test inspect it and inject faults.

    ``settings`` are the pillar keys that point to it, and ``environ`` the variables that a minion needs.
    """

    account = ACCOUNT
    region = REGION

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._session = boto3.Session(**KEYS)
        self.url = ""
        self.environ = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

    def __enter__(self) -> Aws:
        self._folder.mkdir(parents=True, exist_ok=True)
        log_path = self._folder / "aws.log"
        with log_path.open("w") as log_file:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__name__}.server", str(self._folder / "builds")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env={**os.environ, **self.environ},
                start_new_session=True,
            )
        stdout = self._process.stdout
        assert stdout
        readable, _, _ = select.select([stdout], [], [], _START_SECONDS)
        port_line = stdout.readline() if readable else b""
        if not port_line:
            self.__exit__()
            raise RuntimeError(f"moto has not started. See {log_path}.")
        self.port = int(port_line)
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # the group includes its builds

    @property
    def settings(self) -> dict[str, str]:
        """The keys of the ``infralib`` pillar that point to this server."""
        return {"region": REGION, **KEYS, "endpoint_url": self.url}

    def client(self, service: str, region: str = REGION, account: str = ACCOUNT) -> Any:
        """Return a boto3 client for this server that never retries, signed in to ``account``."""
        keys = {}
        if account != ACCOUNT:
            role = {"RoleArn": f"arn:aws:iam::{account}:role/owner", "RoleSessionName": "lab"}
            credentials = self.client("sts").assume_role(**role)["Credentials"]
            keys = {
                "aws_access_key_id": credentials["AccessKeyId"],
                "aws_secret_access_key": credentials["SecretAccessKey"],
                "aws_session_token": credentials["SessionToken"],
            }
        config = Config(retries={"total_max_attempts": 1})
        return self._session.client(service, region, endpoint_url=self.url, config=config, **keys)

    def _control(self, command: str, **arguments: object) -> Any:
        """Call the method ``command`` of the server's application, and return its result."""
        url = f"{self.url}/_lab/{command}"
        with build_opener(ProxyHandler({})).open(url, json.dumps(arguments).encode(), timeout=60) as response:
            return json.load(response)

    def reset(self) -> None:
        """Empty every account, and forget all calls and faults."""
        self._control("reset")

    @property
    def calls(self) -> list[str]:
        """Every request since the reset, such as ``s3 PUT /bucket/key`` or ``ssm GetParameter``."""
        return [call for call, _ in self._control("calls")]

    @property
    def writes(self) -> list[str]:
        """The calls that ask for a change."""
        return [call for call, is_write in self._control("calls") if is_write]

    def fail(self, call: str, status: int, code: str, times: int = 1, takes_effect: bool = False) -> None:
        """Fail the next calls that contain the text ``call``. With ``takes_effect``, carry them out first."""
        self._control("fail", call=call, status=status, code=code, times=times, takes_effect=takes_effect)

    def set_role_lifetime(self, seconds: int) -> None:
        """Make the credentials of roles that are assumed from now on expire this soon."""
        self._control("set_role_lifetime", seconds=seconds)

    def fill(self, bucket: str, keys: list[str]) -> None:
        """Store many empty objects quickly."""
        self._control("fill", bucket=bucket, keys=keys)

    def protect_from_deletion(self, keys: list[str]) -> None:
        """Make DeleteObjects fail for exactly these keys."""
        self._control("protect_from_deletion", keys=keys)

    def set_delays(self, roles: float = 0, policies: float = 0, logs: float = 0) -> None:
        """Set the seconds until a new role is accepted, until it works in a run, and until a log shows."""
        self._control("set_delays", roles=roles, policies=policies, logs=logs)

    @property
    def commands(self) -> list[str]:
        """Each command that the base image has begun, as ``PREFIX-STEP COMMAND``."""
        return list(self._control("commands"))

    @property
    def builds(self) -> list[dict[str, Any]]:
        """The ``project``, ``image``, ``network`` and ``variables`` of each build, the agent's too."""
        return list(self._control("builds"))

    def hold_applies(self, enabled: bool) -> None:
        """Keep applies from ending, or let them end."""
        self._control("hold_applies", enabled=enabled)

    def mute_plans(self, enabled: bool) -> None:
        """Leave OpenTofu's plan out of the logs, or put it back."""
        self._control("mute_plans", enabled=enabled)

    def awaits_approval(self, step: str) -> bool:
        """Return whether either pipeline of ``PREFIX-STEP`` waits for an approval."""
        return bool(self._control("approvals", step=step))

    def approve_in_console(self, step: str) -> None:
        """Approve a step's waiting execution, as a person would in the AWS console."""
        self._decide(step, True)

    def reject_in_console(self, step: str) -> None:
        """Reject a step's waiting execution, as a person would in the AWS console."""
        self._decide(step, False)

    def _decide(self, step: str, approved: bool) -> None:
        if not self._control("approvals", step=step, approved=approved):
            raise LookupError(f"{step} is not waiting for an approval.")

    def leftovers(self) -> list[str]:
        """Return every resource, such as ``role NAME``, except service-linked roles."""
        return list(self._control("leftovers"))
