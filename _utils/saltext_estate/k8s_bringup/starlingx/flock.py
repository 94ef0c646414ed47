"""The platform's own services, which bring the controller online and which the unlock needs."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.k8s_bringup.config.fields import bracket_ipv6
from saltext_estate.k8s_bringup.host.context import Host

from . import inventory

_BARBICAN_CONF = Path("/etc/barbican/barbican.conf")
_FM_PASTE = Path("/etc/fm/api-paste.ini")
_FM_CONF = Path("/etc/fm/fm.conf")
_FM_API = Path("/etc/init.d/fm-api")
_FM_MANAGER = Path("/etc/init.d/fminit")
_AGENT = Path("/usr/lib/ocf/resource.d/platform/mtcAgent")
_CLIENT = Path("/etc/init.d/mtcClient")

FILES = (_BARBICAN_CONF, _FM_PASTE, _FM_CONF)
SCRIPTS = (_FM_API, _FM_MANAGER, _AGENT, _CLIENT)
BARBICAN_UNITS = ("openstack-barbican-api.service", "barbican-api.service")

_ENVIRONMENT = {"OCF_ROOT": "/usr/lib/ocf", "OCF_RESKEY_state": "active"}
_NOT_RUNNING = 7  # to both LSB and OCF
_RESTART = "restart of the flock services"


def with_option(text: str, section: str, key: str, value: str) -> str:
    """Only a line that differs is touched. ``section`` is for a key that the file lacks."""
    line = re.compile(rf"(?m)^{key}[ \t]*=[ \t]*(.*?)[ \t]*(?=\r?$)")
    if line.search(text):
        return line.sub(lambda found: found[0] if found[1] == value else f"{key}={value}", text)
    if header := re.search(rf"(?m)^\[{section}\][ \t]*(?=\r?$)", text):
        return f"{text[: header.end()]}\n{key}={value}{text[header.end() :]}"
    return f"[{section}]\n{key}={value}\n{text}"


def barbican_unit() -> str | None:
    found = zip(BARBICAN_UNITS, systemd.unit_properties(*BARBICAN_UNITS), strict=True)
    return next((unit for unit, state in found if state["LoadState"] == "loaded"), None)


def _files(host: Host, edits: Edits) -> bool:
    address = host.addresses["management"]["floating"]
    options = {
        _BARBICAN_CONF: ("DEFAULT", "bind_host", bracket_ipv6(address)),
        _FM_PASTE: ("pipeline:fm-api", "pipeline", "request_id api_v1"),  # authentication cannot work yet
        _FM_CONF: ("api", "bind_host", address),
    }
    changed = [edits.file(path, with_option(text_of(path), *option)) for path, option in options.items()]
    return any(changed)


def _script(host: Host, script: Path, action: str) -> None:
    """Its daemon may keep its output open for good, so that goes to a file and not to a pipe."""
    log = host.scratch_dir / f"{script.name}.log"
    log.unlink(missing_ok=True)
    argv = ["sh", "-c", 'exec "$@" </dev/null >"$0" 2>&1', str(log), str(script), action]
    try:
        status = commands.run(argv, 120, check=False, env=_ENVIRONMENT).status
    except commands.CommandTimeoutError:
        raise EstateError(f"{script} {action} had not finished after 120 s, and was killed.") from None
    if status and (action, status) != ("stop", _NOT_RUNNING):
        said = commands.CommandResult(status, text_of(log), "").output_tail()
        raise EstateError(f"{script} {action} exited {status}:\n{said}")


def stop(host: Host) -> None:
    """The inventory goes on showing the host as online, so only the record says that a start is due."""
    host.record.set_pending(_RESTART)
    for script in (_AGENT, _FM_MANAGER, _FM_API):
        _script(host, script, "stop")


def _restart(host: Host, script: Path) -> None:
    """A plain start would leave a running daemon on its old address."""
    for action in ("restart",) if script in (_FM_API, _CLIENT) else ("stop", "start"):
        _script(host, script, action)


def ensure_running(host: Host, edits: Edits) -> None:
    due = host.record.is_pending(_RESTART) or _files(host, Edits(test=True))
    if not due and inventory.read_availability() == "online":
        return
    if not edits.test:
        host.record.set_pending(_RESTART)
    _files(host, edits)
    unit = barbican_unit() or BARBICAN_UNITS[0]
    edits.do(unit, None, "restarted", partial(systemd.restart, unit))
    for script in SCRIPTS:
        edits.do(script.name, None, "restarted", partial(_restart, host, script))
    if not edits.test:
        host.record.set_pending(_RESTART, False)


def ensure_leases_file(host: Host, edits: Edits) -> None:
    """Once it exists, the file is dnsmasq's."""
    if not (path := host.permanent_dir / "dnsmasq.leases").exists():
        edits.file(path, "", 0o644)
