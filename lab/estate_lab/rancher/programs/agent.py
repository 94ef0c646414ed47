"""
Imitates the registration step of Rancher's two agents.

The argument is ``node`` for the RKE1 agent, or ``system`` for that of RKE2 and K3s. Like the real ones,
it takes its settings from ``CATTLE_`` environment variables.
"""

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


def _setting(name: str) -> str:
    return os.environ.get(f"CATTLE_{name}", "")


def _list_setting(name: str) -> list[str]:
    return [item for item in _setting(name).split(",") if item]


def _get(path: str, context: ssl.SSLContext, headers: dict[str, str]) -> bytes:
    server = urlsplit(_setting("SERVER"))
    if server.hostname not in ("127.0.0.1", "localhost"):
        sys.exit("[FATAL]  This stand-in talks only to loopback")
    connection = HTTPSConnection(server.netloc, context=context, timeout=120)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"[ERROR]  {response.status} received from {server.geturl()}{path}")
    return response.read()


def _create_tls_context() -> ssl.SSLContext:
    """Trust the server's CA if it has the configured checksum. Without one, trust the system's CAs."""
    expected = _setting("CA_CHECKSUM")
    if not expected:
        return ssl.create_default_context()
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname = False
    unverified.verify_mode = ssl.CERT_NONE
    pem = _get("/cacerts", unverified, {})
    actual = hashlib.sha256(pem).hexdigest()
    if actual != expected:
        sys.exit(
            f"[ERROR]  Configured cacerts checksum ({actual}) does not match given --ca-checksum ({expected})"
        )
    return ssl.create_default_context(cadata=pem.decode())


def _register(path: str, context: ssl.SSLContext, cattle_id: str = "") -> bytes:
    host = {
        "id": cattle_id,
        "named": bool(_setting("NODE_NAME")),
        "name": _setting("NODE_NAME") or socket.gethostname().partition(".")[0],
        "roles": _list_setting("ROLE"),
        "address": _setting("ADDRESS"),
        "internal_address": _setting("INTERNAL_ADDRESS"),
        "labels": dict(label.partition("=")[::2] for label in _list_setting("LABELS")),
        "taints": _list_setting("TAINTS"),
    }
    encoded_host = base64.b64encode(json.dumps(host).encode()).decode()
    return _get(
        path, context, {"Authorization": f"Bearer {_setting('TOKEN')}", "X-Cattle-Node": encoded_host}
    )


def main(agent_type: str) -> None:
    """Register this host. The system agent also writes its id and its connection details to disk."""
    for name in ("TOKEN", "SERVER"):
        if not _setting(name):
            sys.exit(f"[FATAL]  $CATTLE_{name} was not set.")
    context = _create_tls_context()
    if agent_type == "node":
        _register("/v3/connect/register", context)
        print("Connected to Rancher")
        return
    id_file = Path(os.environ["CATTLE_AGENT_CONFIG_DIR"], "cattle-id")
    if not id_file.exists():
        id_file.write_text(secrets.token_hex(32)[:63] + "\n")
    connection_info = _register("/v3/connect/agent", context, id_file.read_text().strip())
    info_file = Path(os.environ["CATTLE_AGENT_VAR_DIR"], "rancher2_connection_info.json")
    info_file.touch(0o600)
    info_file.write_bytes(connection_info)
    print("[INFO]  Starting/restarting rancher-system-agent.service")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, HTTPException) as error:
        sys.exit(f"[ERROR]  Cannot reach Rancher: {error}")
