"""AWS on loopback: moto's server in a process of its own."""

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

ACCOUNT, REGION = "123456789012", "eu-north-1"
KEYS = {"aws_access_key_id": "AKIAESTATELAB0000000", "aws_secret_access_key": "lab-secret-access-key"}


class Aws:
    """``settings`` are the pillar keys that reach it, and ``environ`` the variables that a minion needs."""

    account, region = ACCOUNT, REGION

    def __init__(self, folder: Path) -> None:
        self._folder, self._session, self.url = folder, boto3.Session(**KEYS), ""
        self.environ = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

    def __enter__(self) -> Aws:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (log := self._folder / "aws.log").open("w") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__name__}.server", str(self._folder / "builds")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, **self.environ},
                start_new_session=True,
            )
        output = self._process.stdout
        assert output
        if not (select.select([output], [], [], 120)[0] and (port := output.readline())):
            self.__exit__()
            raise RuntimeError(f"moto has not started. See {log}.")
        self.port = int(port)
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *exc: object) -> None:
        with self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with its builds

    @property
    def settings(self) -> dict[str, str]:
        return {"region": REGION, **KEYS, "endpoint_url": self.url}

    def client(self, service: str, region: str = REGION, account: str = ACCOUNT) -> Any:
        keys = []
        if account != ACCOUNT:
            role = {"RoleArn": f"arn:aws:iam::{account}:role/owner", "RoleSessionName": "lab"}
            given = self.client("sts").assume_role(**role)["Credentials"]
            keys = [given[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
        return self._session.client(
            service,
            region,
            endpoint_url=self.url,
            config=Config(retries={"total_max_attempts": 1}),
            **dict(zip((*KEYS, "aws_session_token"), keys, strict=False)),
        )

    def _control(self, command: str, **arguments: object) -> Any:
        url, body = f"{self.url}/_lab/{command}", json.dumps(arguments).encode()
        with build_opener(ProxyHandler({})).open(url, body, timeout=60) as reply:
            return json.load(reply)

    def reset(self) -> None:
        self._control("reset")

    @property
    def calls(self) -> list[str]:
        """Every request since the reset, such as ``s3 PUT /bucket/key`` or ``ssm GetParameter``."""
        return [call for call, _ in self._control("calls")]

    @property
    def writes(self) -> list[str]:
        """The calls that ask for a change."""
        return [call for call, is_write in self._control("calls") if is_write]

    def fail(self, call: str, status: int, code: str, times: int = 1, lands: bool = False) -> None:
        """Fail the next calls that hold the text ``call``. With ``lands`` they take effect all the same."""
        self._control("fail", call=call, status=status, code=code, times=times, lands=lands)

    def limit_roles(self, seconds: int) -> None:
        """Credentials of roles that are assumed from now on expire this soon."""
        self._control("limit_roles", seconds=seconds)

    def fill(self, bucket: str, keys: list[str]) -> None:
        """Store many empty objects quickly."""
        self._control("fill", bucket=bucket, keys=keys)

    def protect(self, keys: list[str]) -> None:
        """Deleting many objects at once fails for these."""
        self._control("protect", keys=keys)

    def delay(self, roles: float = 0, policies: float = 0, logs: float = 0) -> None:
        """Seconds until a new role is accepted, until it works in an execution, and until a log shows."""
        self._control("delay", roles=roles, policies=policies, logs=logs)

    @property
    def commands(self) -> list[str]:
        """Each that the base image has begun, as ``PREFIX-STEP COMMAND``."""
        return list(self._control("commands"))

    @property
    def builds(self) -> list[dict[str, Any]]:
        """The ``project``, ``image``, ``network`` and ``variables`` of each, the agent's too."""
        return list(self._control("builds"))

    def hold_applies(self, on: bool) -> None:
        self._control("hold_applies", on=on)

    def mute_plans(self, on: bool) -> None:
        self._control("mute_plans", on=on)

    def waiting(self, name: str) -> bool:
        """Whether either pipeline of ``PREFIX-STEP`` waits for an approval."""
        return bool(self._control("approvals", name=name))

    def approve_in_console(self, name: str) -> None:
        self._decide(name, True)

    def reject_in_console(self, name: str) -> None:
        self._decide(name, False)

    def _decide(self, name: str, verdict: bool) -> None:
        if not self._control("approvals", name=name, verdict=verdict):
            raise LookupError(f"{name} waits for no approval.")

    def leftovers(self) -> list[str]:
        """Every resource, such as ``role NAME``, but for service-linked roles."""
        return list(self._control("leftovers"))
