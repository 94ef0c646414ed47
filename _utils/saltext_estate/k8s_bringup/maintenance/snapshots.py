"""Take, list and prune this controller's snapshots. Each is a folder with etcd's data and the PKI."""

from __future__ import annotations

import shutil
from datetime import datetime, timedelta, timezone
from http.client import HTTPException
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io, locks
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup import snapshot_names
from saltext_estate.k8s_bringup.cluster import backup, control_plane, pki
from saltext_estate.k8s_bringup.host.context import KUBERNETES_DIR, PKI_DIR, Host

from . import etcd

KIND = "snapshot"
DATA_FILE = "etcd.db"

_FORMAT_VERSION = 1
_DESCRIPTION_FILE = "snapshot.json"
_PKI_FILE = "kubernetes.tar"
_SCHEDULED = "scheduled"  # the reason of those that are pruned
_JOB_NAME = "k8s_bringup-snapshot"
# The job looks at the newest snapshot's age, since Salt starts an interval anew with each restart.
_JOB_MINUTES = 10


def folder_of(host: Host, name: str = "") -> Path:
    """Return a snapshot's folder, or without a name the folder that holds them all."""
    return Path(host.config.state_dir, "snapshots", name)


def read_all(host: Host) -> dict[str, dict[str, Any]]:
    """Return the description of each snapshot by name, the oldest first."""
    return {
        path.parent.name: file_io.read_document(path, _FORMAT_VERSION)
        for path in sorted(folder_of(host).glob(f"[!.]*/{_DESCRIPTION_FILE}"))
    }


def read_ca_fingerprint() -> str:
    """Return what tells this cluster's snapshots from those of any other."""
    return pki.fingerprint(pki.read_certificate(PKI_DIR / "ca.crt"))


def take(host: Host, recorder: Recorder, name: str, reason: str) -> None:
    """Take a snapshot. Its folder gets its name only once etcd's checksum has been verified."""
    attributes = {KIND: describe_change(None, str(folder_of(host, name)))}
    if not etcd.has_leader():
        recorder.warnings.append(
            "This member of etcd has no leader, so its data may be older than the others'."
        )
    recorder.create(KIND, name, attributes, lambda: save(host, name, reason))


def save(host: Host, name: str, reason: str) -> None:
    """Write a snapshot's folder."""
    flags = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    deadline = Deadline(host.config.timeouts.control_plane)
    temp_dir = folder_of(host, ".unfinished")
    with locks.file_lock(
        host.scratch_dir / "snapshot.lock", deadline.seconds, "Another snapshot is being taken."
    ):
        shutil.rmtree(temp_dir, ignore_errors=True)
        had_leader = etcd.has_leader()
        try:
            backup.save_etcd_snapshot(flags, temp_dir / DATA_FILE, deadline)
            encryption_files = filter(None, [flags.get("encryption-provider-config")])
            backup.archive_folder(KUBERNETES_DIR, temp_dir / _PKI_FILE, encryption_files)
        except (OSError, HTTPException, ValueError, LookupError) as error:
            shutil.rmtree(temp_dir, ignore_errors=True)
            raise EstateError(f"The snapshot failed: {error}") from error
        description = {
            "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "reason": reason,
            "had_leader": had_leader,
            "kubernetes_version": control_plane.running_version(),
            "ca": read_ca_fingerprint(),
            "sha256": {file: file_io.sha256_of_file(temp_dir / file) for file in (DATA_FILE, _PKI_FILE)},
        }
        file_io.write_document(temp_dir / _DESCRIPTION_FILE, _FORMAT_VERSION, description)
        temp_dir.rename(folder_of(host, name))


def verify(host: Host, name: str) -> None:
    """Raise EstateError unless the snapshot's files are as they were written."""
    for file, checksum in read_all(host)[name]["sha256"].items():
        path = folder_of(host, name) / file
        if not path.is_file() or file_io.sha256_of_file(path) != checksum:
            raise EstateError(f"{path} is missing or damaged.")


def _list_scheduled(host: Host) -> dict[str, timedelta]:
    """Return the age of each scheduled snapshot by name, the oldest first."""
    now = datetime.now(timezone.utc)
    return {
        name: now - datetime.fromisoformat(description["created"])
        for name, description in read_all(host).items()
        if description["reason"] == _SCHEDULED
    }


def take_if_due(host: Host) -> str | None:
    """Take a scheduled snapshot if the last is old enough, and only then delete old ones. Return its name."""
    settings = host.config.snapshots
    if not settings or host.record.get("restore") or not control_plane.exists(host):
        return None
    if any(age < timedelta(hours=settings.hours) for age in _list_scheduled(host).values()):
        return None
    if not etcd.has_leader():  # its data may be old, and must not push out the good snapshots
        raise EstateError("No snapshot was taken, because this member of etcd is down or has no leader.")
    name = snapshot_names.make_name(_SCHEDULED)
    save(host, name, _SCHEDULED)
    for old_name in list(_list_scheduled(host))[: -settings.keep]:
        hidden = folder_of(host, old_name).rename(folder_of(host, f".{old_name}"))
        shutil.rmtree(hidden)
    return name


def find_problems(host: Host) -> list[str]:
    """Return a problem if two scheduled snapshots in a row are missing."""
    settings = host.config.snapshots
    if not settings:
        return []
    limit = timedelta(hours=2 * settings.hours + 1)
    age = min(_list_scheduled(host).values(), default=None)
    if age and age >= limit:
        return [
            f"The last scheduled snapshot is {age / timedelta(hours=1):.0f} hours old. See the minion's log."
        ]
    since = host.record.get("snapshots_since")
    if not age and since and datetime.now(timezone.utc) - datetime.fromisoformat(since) >= limit:
        return [f"No snapshot has been taken since they were scheduled, at {since}. See the minion's log."]
    return []


def schedule(host: Host, recorder: Recorder) -> None:
    """Add the job that calls ``take_if_due`` to the minion's schedule."""
    if _JOB_NAME in host.functions["schedule.list"](show_all=True, return_yaml=False):
        return

    def add_job() -> None:
        outcome = host.functions["schedule.add"](
            _JOB_NAME, function="k8s_bringup.snapshot_if_due", minutes=_JOB_MINUTES, return_job=False
        )
        if not outcome["result"]:
            raise EstateError(f"The snapshots could not be scheduled: {outcome['comment']}")
        host.record.put(snapshots_since=datetime.now(timezone.utc).isoformat(timespec="seconds"))

    recorder.create("schedule", _JOB_NAME, {_JOB_NAME: describe_change(None, "scheduled")}, add_job)
