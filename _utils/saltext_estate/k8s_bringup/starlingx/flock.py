"""Run the flock services: StarlingX's own daemons, which bring the controller online before its unlock."""

from __future__ import annotations

import logging
import re
from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file, read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config.fields import bracket_ipv6
from saltext_estate.k8s_bringup.host import services
from saltext_estate.k8s_bringup.host.context import Host

from . import inventory

log = logging.getLogger(__name__)

_BARBICAN_CONF = Path("/etc/barbican/barbican.conf")
_FM_PASTE = Path("/etc/fm/api-paste.ini")
_FM_CONF = Path("/etc/fm/fm.conf")
_FM_API = Path("/etc/init.d/fm-api")
_FM_MANAGER = Path("/etc/init.d/fminit")
_MTC_AGENT = Path("/usr/lib/ocf/resource.d/platform/mtcAgent")
_MTC_CLIENT = Path("/etc/init.d/mtcClient")

CONFIG_FILES = (_BARBICAN_CONF, _FM_PASTE, _FM_CONF)
SCRIPTS = (_FM_API, _FM_MANAGER, _MTC_AGENT, _MTC_CLIENT)  # in starting order
BARBICAN_UNITS = ("openstack-barbican-api.service", "barbican-api.service")

_OCF_ENVIRONMENT = {"OCF_ROOT": "/usr/lib/ocf", "OCF_RESKEY_state": "active"}
_EXIT_NOT_RUNNING = 7  # in both LSB and OCF
_PENDING_RESTART = "restart of the flock services"  # stored in the node's record


def with_option(text: str, section: str, key: str, value: str) -> str:
    """Return an INI file with an option set. ``section`` is used only if the file does not have the key."""
    option_line = re.compile(rf"(?m)^{key}[ \t]*=[ \t]*(.*?)[ \t]*(?=\r?$)")
    if option_line.search(text):
        return option_line.sub(lambda match: match[0] if match[1] == value else f"{key}={value}", text)
    header = re.search(rf"(?m)^\[{section}\][ \t]*(?=\r?$)", text)
    if header:
        return f"{text[: header.end()]}\n{key}={value}{text[header.end() :]}"
    return f"[{section}]\n{key}={value}\n{text}"


def barbican_unit() -> str | None:
    """Return the name that Barbican's unit has in this release, or None if it is not installed."""
    states = zip(BARBICAN_UNITS, systemd.unit_properties(*BARBICAN_UNITS), strict=True)
    return next((unit for unit, state in states if state["LoadState"] == "loaded"), None)


def _write_config_files(host: Host, recorder: Recorder) -> bool:
    """Bind the services to the management floating address, and return whether any file changes."""
    address = host.addresses["management"]["floating"]
    options = {
        _BARBICAN_CONF: ("DEFAULT", "bind_host", bracket_ipv6(address)),
        _FM_PASTE: ("pipeline:fm-api", "pipeline", "request_id api_v1"),  # authentication cannot work yet
        _FM_CONF: ("api", "bind_host", address),
    }
    changed = [
        ensure_file(recorder, path, with_option(read_or_empty(path), *option), desired=option)
        for path, option in options.items()
    ]
    return any(changed)


def _run_script(host: Host, script: Path, action: str) -> None:
    """Run a service's script. The output goes to a file, since the daemon may keep a pipe open forever."""
    log_file = host.scratch_dir / f"{script.name}.log"
    log_file.unlink(missing_ok=True)
    argv = ["sh", "-c", 'exec "$@" </dev/null >"$0" 2>&1', str(log_file), str(script), action]
    try:
        status = commands.run(argv, 120, check=False, env=_OCF_ENVIRONMENT).status
    except commands.CommandTimeoutError as error:
        raise EstateError(f"{script} {action} had not finished after 120 s, and was killed.") from error
    if status and (action, status) != ("stop", _EXIT_NOT_RUNNING):
        output = commands.CommandResult(status, read_or_empty(log_file), "").output_tail()
        raise EstateError(f"{script} {action} exited {status}:\n{output}")


def stop(host: Host) -> None:
    """Stop the services for a rebuild, and record a pending restart: the inventory will still say online."""
    host.record.set_pending(_PENDING_RESTART)
    for script in (_MTC_AGENT, _FM_MANAGER, _FM_API):
        _run_script(host, script, "stop")


def _restart(host: Host, script: Path) -> None:
    """Restart a service. A plain start would leave a running daemon on its old address."""
    for action in ("restart",) if script in (_FM_API, _MTC_CLIENT) else ("stop", "start"):
        _run_script(host, script, action)


def ensure_running(host: Host, recorder: Recorder) -> None:
    """Configure and restart the services if their files change, or if the host is not online."""
    needs_restart = host.record.is_pending(_PENDING_RESTART) or _write_config_files(
        host, host.new_recorder(dry_run=True)
    )
    if recorder.dry_run and control_plane.is_rebuild_due(host):  # the real run will have stopped them
        needs_restart = True
    if not needs_restart and inventory.read_availability() == "online":
        return
    log.debug("The flock services need a restart: %s", "new settings" if needs_restart else "not online")
    if not recorder.dry_run:
        host.record.set_pending(_PENDING_RESTART)
    _write_config_files(host, recorder)
    unit = barbican_unit() or BARBICAN_UNITS[0]
    restarted = describe_change(None, "restarted")
    services.restart(recorder, unit, "", restarted, partial(systemd.restart, unit))
    for script in SCRIPTS:
        services.restart(recorder, script.name, "", restarted, partial(_restart, host, script))
    if not recorder.dry_run:
        host.record.set_pending(_PENDING_RESTART, False)


def ensure_leases_file(host: Host, recorder: Recorder) -> None:
    """Create the empty leases file that the unlock needs. Once it exists, it belongs to dnsmasq."""
    path = host.permanent_dir / "dnsmasq.leases"
    if not path.exists():
        ensure_file(recorder, path, "", 0o644)
