"""Create the controller's two Helm repositories, and serve them with lighttpd."""

from __future__ import annotations

import logging
import socket
from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.addons.helm import repositories
from saltext_estate.k8s_bringup.config import Repository
from saltext_estate.k8s_bringup.host import services
from saltext_estate.k8s_bringup.host.context import Host

from . import folders, lighttpd, www_user

log = logging.getLogger(__name__)

_CHARTS_DIR = Path("/opt/platform/helm_charts")
_REPOSITORY_NAMES = ("starlingx", "stx-platform")
_PENDING_RESTART = "restart of lighttpd"  # stored in the node's record


def _write_index(folder: Path) -> None:
    helm = commands.find_program("helm") or "helm"
    commands.run(["runuser", "-u", www_user.NAME, "--", helm, "repo", "index", folder])


def _create_repositories(recorder: Recorder, server_root: Path) -> None:
    """Create lighttpd's working folders, and each repository's folder and first index."""
    for name in ("tmp", "var", "var/log"):
        folders.ensure(recorder, server_root / name, None, www_user.NAME)
    for folder in (_CHARTS_DIR, *(_CHARTS_DIR / name for name in _REPOSITORY_NAMES)):
        folders.ensure(recorder, folder, 0o755, www_user.NAME)
    for name in _REPOSITORY_NAMES:
        index = _CHARTS_DIR / name / "index.yaml"
        if not index.exists():  # later, whoever uploads a chart updates it
            attributes = {"": describe_change(None, "made")}
            recorder.create("file", str(index), attributes, partial(_write_index, index.parent))


def _configure_server(recorder: Recorder, server: lighttpd.ServerConfig) -> bool:
    """Write lighttpd's files and mount the charts under its root. Return whether it needs a restart."""
    changed = [ensure_file(recorder, path, text, 0o640) for path, text in server.files.items()]
    mount_point = server.root / "pages/helm_charts"
    if mount_point.is_dir() and _CHARTS_DIR.is_dir() and mount_point.samefile(_CHARTS_DIR):
        return any(changed)
    folders.ensure(recorder, mount_point, 0o755, www_user.NAME)
    bind_mount = partial(commands.run, ["mount", "--bind", str(_CHARTS_DIR), str(mount_point)])
    attributes = {f"mount on {mount_point}": describe_change(None, str(_CHARTS_DIR))}
    recorder.create("mount", str(mount_point), attributes, bind_mount)
    return True


def _restart_and_wait(port: int, deadline: Deadline) -> None:
    def connect() -> None:
        socket.create_connection(("127.0.0.1", port), 2).close()

    systemd.restart(lighttpd.UNIT)
    try:
        retry_until(deadline, connect, also_on=(OSError,), longest_pause=0.5)
    except OSError as error:
        raise EstateError(
            f"Nothing listens on port {port} after {deadline.seconds:g} s. See journalctl -u {lighttpd.UNIT}."
        ) from error


def serve(host: Host, recorder: Recorder) -> None:
    """Create the repositories, have lighttpd serve them, and add them to root's Helm."""
    server = lighttpd.render_config(host.addresses)
    www_user.converge(recorder)
    _create_repositories(recorder, server.root)
    needs_restart = host.record.is_pending(_PENDING_RESTART) or _configure_server(
        host.new_recorder(dry_run=True), server
    )
    if not recorder.dry_run:
        host.record.set_pending(_PENDING_RESTART, needs_restart)
    _configure_server(recorder, server)
    systemd.enable(recorder, lighttpd.UNIT)
    state = systemd.unit_properties(lighttpd.UNIT)[0]["ActiveState"]
    log.debug("%s is %s; its files need a restart: %s", lighttpd.UNIT, state, needs_restart)
    if needs_restart or state != "active":
        restart = partial(_restart_and_wait, server.port, Deadline(host.config.timeouts.api))
        diff = describe_change(state, "restarted")
        services.restart(recorder, lighttpd.UNIT, f"{lighttpd.UNIT} state", diff, restart)
    if not recorder.dry_run:
        host.record.set_pending(_PENDING_RESTART, False)
    base_url = f"http://127.0.0.1:{server.port}/helm_charts"
    repositories.ensure(
        host, recorder, {name: Repository(url=f"{base_url}/{name}") for name in _REPOSITORY_NAMES}
    )
