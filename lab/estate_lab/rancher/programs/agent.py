"""Both of Rancher's agents, as far as registering. They take their settings from CATTLE_ variables."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import secrets
import socket
import ssl
import sys
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit


def _variable(name: str) -> str:
    return os.environ.get(f"CATTLE_{name}", "")


def _listed(name: str) -> list[str]:
    return [one for one in _variable(name).split(",") if one]


def _get(path: str, context: ssl.SSLContext, headers: dict[str, str]) -> bytes:
    server = urlsplit(_variable("SERVER"))
    if server.hostname not in ("127.0.0.1", "localhost"):
        sys.exit("[FATAL]  This stand-in talks only to loopback")
    connection = HTTPSConnection(server.netloc, context=context, timeout=120)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"[ERROR]  {response.status} received from {server.geturl()}{path}")
    return response.read()


def _trust() -> ssl.SSLContext:
    if not (wanted := _variable("CA_CHECKSUM")):
        return ssl.create_default_context()
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    pem = _get("/cacerts", unverified, {})
    if (found := hashlib.sha256(pem).hexdigest()) != wanted:
        sys.exit(
            f"[ERROR]  Configured cacerts checksum ({found}) does not match given --ca-checksum ({wanted})"
        )
    return ssl.create_default_context(cadata=pem.decode())


def _register(path: str, context: ssl.SSLContext, cattle_id: str = "") -> bytes:
    node = {
        "id": cattle_id,
        "named": bool(_variable("NODE_NAME")),
        "name": _variable("NODE_NAME") or socket.gethostname().partition(".")[0],
        "roles": _listed("ROLE"),
        "address": _variable("ADDRESS"),
        "internal_address": _variable("INTERNAL_ADDRESS"),
        "labels": dict(one.partition("=")[::2] for one in _listed("LABELS")),
        "taints": _listed("TAINTS"),
    }
    packed = base64.b64encode(json.dumps(node).encode()).decode()
    return _get(path, context, {"Authorization": f"Bearer {_variable('TOKEN')}", "X-Cattle-Node": packed})


def main(kind: str) -> None:
    for name in ("TOKEN", "SERVER"):
        if not _variable(name):
            sys.exit(f"[FATAL]  $CATTLE_{name} was not set.")
    context = _trust()
    if kind == "node":
        _register("/v3/connect/register", context)
        print("Connected to Rancher")
        return
    id_file = Path(os.environ["CATTLE_AGENT_CONFIG_DIR"], "cattle-id")
    if not id_file.exists():
        id_file.write_text(secrets.token_hex(32)[:63] + "\n")
    answer = _register("/v3/connect/agent", context, id_file.read_text().strip())
    info = Path(os.environ["CATTLE_AGENT_VAR_DIR"], "rancher2_connection_info.json")
    info.touch(0o600)
    info.write_bytes(answer)
    print("[INFO]  Starting/restarting rancher-system-agent.service")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, HTTPException) as err:
        sys.exit(f"[ERROR]  Cannot reach Rancher: {err}")
