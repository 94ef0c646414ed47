"""Saves etcd and the PKI before a cluster is destroyed."""

from __future__ import annotations

import base64
import hashlib
import json
import shutil
import ssl
import tarfile
from collections.abc import Mapping
from contextlib import closing
from datetime import datetime, timezone
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.host.context import KUBERNETES_DIR, Host

from . import control_plane

_DIGEST = hashlib.sha256().digest_size


def save(host: Host, etcd_folder: Path) -> Path:
    """The folder has its name only once it is whole."""
    root = Path(host.config.state_dir, "backups")
    draft = root / ".unfinished"
    shutil.rmtree(draft, ignore_errors=True)
    _archive(KUBERNETES_DIR, draft / "kubernetes.tar")
    server = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    try:
        save_etcd_snapshot(server, draft / "etcd.db", Deadline(host.config.timeouts.control_plane))
    except ConnectionRefusedError:  # etcd is down, so its files are at rest
        _archive(etcd_folder, draft / "etcd-data.tar")
    except (OSError, HTTPException, ValueError, LookupError) as err:
        raise EstateError(f"etcd gave no snapshot, so the cluster was kept: {err}") from None
    return draft.rename(root / datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%SZ"))


def _archive(folder: Path, target: Path) -> None:
    with (
        file_io.open_atomic(target) as file,
        tarfile.open(fileobj=file, mode="w", dereference=True) as archive,
    ):
        archive.add(folder, folder.name)


def _connection(server: Mapping[str, str]) -> HTTPConnection:
    """As the API server connects."""
    if "etcd-servers" not in server:
        raise ConnectionRefusedError
    url = urlsplit(server["etcd-servers"].split(",")[0])
    if url.scheme == "http":
        return HTTPConnection(url.netloc, timeout=60)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(server["etcd-cafile"])
    context.load_cert_chain(server["etcd-certfile"], server["etcd-keyfile"])
    return HTTPSConnection(url.netloc, timeout=60, context=context)


def save_etcd_snapshot(server: Mapping[str, str], target: Path, deadline: Deadline) -> None:
    """What ``etcdctl snapshot save`` writes, through etcd's JSON gateway, since hosts rarely have etcdctl."""
    digest, tail = hashlib.sha256(), b""
    with closing(_connection(server)) as connection:
        connection.request("POST", "/v3/maintenance/snapshot", "{}")
        if (answer := connection.getresponse()).status != 200:
            raise ValueError(f"it answered {answer.status} {answer.reason}.")
        with file_io.open_atomic(target) as file:
            for line in answer:
                if not deadline.remaining:
                    raise ValueError(f"it had not ended after {deadline.seconds:g} s.")
                block = base64.b64decode(json.loads(line)["result"].get("blob", ""))
                file.write(block)
                block = tail + block
                digest.update(block[:-_DIGEST])
                tail = block[-_DIGEST:]
            if digest.digest() != tail:
                raise ValueError("its checksum is wrong.")
