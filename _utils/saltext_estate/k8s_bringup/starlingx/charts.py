"""The controller's two Helm repositories, which lighttpd serves."""

from __future__ import annotations

import socket
from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup.addons.helm import repositories
from saltext_estate.k8s_bringup.config import Repository
from saltext_estate.k8s_bringup.host.context import Host

from . import folders, lighttpd, www_user

_STORE = Path("/opt/platform/helm_charts")
_REPOSITORIES = ("starlingx", "stx-platform")
_RESTART = "restart of lighttpd"


def _index(folder: Path) -> None:
    commands.run(
        [
            "runuser",
            "-u",
            www_user.NAME,
            "--",
            commands.find_program("helm") or "helm",
            "repo",
            "index",
            folder,
        ]
    )


def _content(edits: Edits, root: Path) -> None:
    for name in ("tmp", "var", "var/log"):
        folders.ensure(edits, root / name, None, www_user.NAME)
    for folder in (_STORE, *(_STORE / name for name in _REPOSITORIES)):
        folders.ensure(edits, folder, 0o755, www_user.NAME)
    for name in _REPOSITORIES:
        if not (index := _STORE / name / "index.yaml").exists():  # whoever uploads a chart renews it
            edits.do(str(index), None, "made", partial(_index, index.parent))


def _publish(edits: Edits, setup: lighttpd.ServerConfig) -> bool:
    """Whether the server needs a restart for it."""
    changed = [edits.file(path, text, 0o640) for path, text in setup.files.items()]
    served = setup.root / "pages/helm_charts"
    if served.is_dir() and _STORE.is_dir() and served.samefile(_STORE):
        return any(changed)
    folders.ensure(edits, served, 0o755, www_user.NAME)
    bind = partial(commands.run, ["mount", "--bind", str(_STORE), str(served)])
    edits.do(f"mount on {served}", None, str(_STORE), bind)
    return True


def _restart(port: int, deadline: Deadline) -> None:
    systemd.restart(lighttpd.UNIT)
    try:
        retry(lambda: socket.create_connection(("127.0.0.1", port), 2).close(), OSError, deadline, 0.5)
    except OSError:
        raise EstateError(
            f"Nothing listens on port {port} after {deadline.seconds:g} s. See journalctl -u {lighttpd.UNIT}."
        ) from None


def serve(host: Host, edits: Edits) -> None:
    setup = lighttpd.render_config(host.addresses)
    www_user.converge(edits)
    _content(edits, setup.root)
    due = host.record.is_pending(_RESTART) or _publish(Edits(test=True), setup)
    if not edits.test:
        host.record.set_pending(_RESTART, due)
    _publish(edits, setup)
    systemd.enable(edits, lighttpd.UNIT)
    state = systemd.unit_properties(lighttpd.UNIT)[0]["ActiveState"]
    if due or state != "active":
        restart = partial(_restart, setup.port, Deadline(host.config.timeouts.api))
        edits.do(f"{lighttpd.UNIT} state", state, "restarted", restart)
    if not edits.test:
        host.record.set_pending(_RESTART, False)
    address = f"http://127.0.0.1:{setup.port}/helm_charts"
    repositories.ensure(host, edits, {name: Repository(url=f"{address}/{name}") for name in _REPOSITORIES})
