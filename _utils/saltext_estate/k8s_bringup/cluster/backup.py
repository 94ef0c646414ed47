"""Back up etcd and the PKI, as before a cluster is destroyed."""

from __future__ import annotations

import base64
import hashlib
import json
import logging
import shutil
import ssl
import tarfile
from collections.abc import Iterable, Mapping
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

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size  # a snapshot ends with the SHA-256 of the rest


def save(host: Host, etcd_data_dir: Path) -> Path:
    """Save a backup and return its folder, which gets its final name only once it is complete."""
    backups_dir = Path(host.config.state_dir, "backups")
    unfinished_dir = backups_dir / ".unfinished"
    shutil.rmtree(unfinished_dir, ignore_errors=True)
    archive_folder(KUBERNETES_DIR, unfinished_dir / "kubernetes.tar")
    apiserver_flags = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    try:
        deadline = Deadline(host.config.timeouts.control_plane)
        save_etcd_snapshot(apiserver_flags, unfinished_dir / "etcd.db", deadline)
    except ConnectionRefusedError:  # etcd is down, so its files are safe to copy
        log.debug("etcd refuses connections; archiving %s instead of a snapshot", etcd_data_dir)
        archive_folder(etcd_data_dir, unfinished_dir / "etcd-data.tar")
    except (OSError, HTTPException, ValueError, LookupError) as error:
        raise EstateError(f"The etcd snapshot failed, so the cluster was not destroyed: {error}") from error
    return unfinished_dir.rename(backups_dir / datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%SZ"))


def archive_folder(folder: Path, target: Path, other_files: Iterable[str] = ()) -> None:
    """Write a tar file, without the copies of etcd's data that ``kubeadm upgrade`` leaves in ``tmp``."""
    with (
        file_io.open_atomic(target) as file,
        tarfile.open(fileobj=file, mode="w", dereference=True) as archive,
    ):
        archive.add(
            folder, folder.name, filter=lambda entry: None if entry.name == "kubernetes/tmp" else entry
        )
        for path in other_files:
            archive.add(path)


def connect_to_etcd(
    apiserver_flags: Mapping[str, str], member_url: str = "", timeout: float = 60
) -> HTTPConnection:
    """Connect with the API server's credentials: to the member that it uses, or to ``member_url``."""
    if "etcd-servers" not in apiserver_flags:
        raise ConnectionRefusedError
    url = urlsplit(member_url or apiserver_flags["etcd-servers"].split(",")[0])
    log.debug("Connecting to etcd at %s", url.hostname)
    if url.scheme == "http":
        return HTTPConnection(url.netloc, timeout=timeout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(apiserver_flags["etcd-cafile"])
    context.load_cert_chain(apiserver_flags["etcd-certfile"], apiserver_flags["etcd-keyfile"])
    return HTTPSConnection(url.netloc, timeout=timeout, context=context)


def save_etcd_snapshot(apiserver_flags: Mapping[str, str], target: Path, deadline: Deadline) -> None:
    """
    Write the same file as ``etcdctl snapshot save``, and verify its checksum.

    This uses etcd's JSON gateway, since hosts rarely have etcdctl.
    """
    digest = hashlib.sha256()
    tail = b""
    with closing(connect_to_etcd(apiserver_flags)) as connection:
        connection.request("POST", "/v3/maintenance/snapshot", "{}")
        response = connection.getresponse()
        if response.status != 200:
            raise ValueError(f"etcd answered {response.status} {response.reason}.")
        with file_io.open_atomic(target) as file:
            for line in response:
                if not deadline.remaining:
                    raise ValueError(f"it had not finished after {deadline.seconds:g} s.")
                block = base64.b64decode(json.loads(line)["result"].get("blob", ""))
                file.write(block)
                block = tail + block
                digest.update(block[:-_CHECKSUM_BYTES])
                tail = block[-_CHECKSUM_BYTES:]
            if digest.digest() != tail:
                raise ValueError("its checksum is wrong.")
