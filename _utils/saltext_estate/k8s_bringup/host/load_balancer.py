"""Keep the API's floating address with keepalived, and spread its connections with haproxy."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.config.fields import bracket_ipv6
from saltext_estate.k8s_bringup.config.lifecycle import LoadBalancer

from . import interfaces, services
from .context import Host

PROGRAMS = ("haproxy", "keepalived")

# The units and files are the pack's own, so that the host can use both programs for other things too.
_CONFIG_DIR = Path("/etc/k8s-load-balancer")
_UNIT_DIR = Path("/etc/systemd/system")

_HAPROXY_CONFIG = """\
defaults
    mode tcp
    retries 3
    option redispatch 1
    timeout connect 1s
    timeout check 2s
    timeout client 4h
    timeout server 4h

listen kubernetes-api
    bind {bind}
    option httpchk GET /readyz
    # Only the health check skips verification: it sends no credentials, and runs before there is a CA.
    default-server check check-ssl verify none inter 500ms fall 2 rise 2 on-marked-down shutdown-sessions
{servers}
"""
_KEEPALIVED_CONFIG = """\
global_defs {{
    enable_script_security
    script_user root
}}

vrrp_script haproxy {{
    script "{systemctl} is-active --quiet k8s-haproxy.service"
    interval 1
    fall 2
}}

vrrp_instance kubernetes_api {{
    state BACKUP
    nopreempt
    interface {device}
    virtual_router_id {router_id}
    advert_int 1
    virtual_ipaddress {{
        {address}
    }}
    track_script {{
        haproxy
    }}
}}
"""
_UNIT = """\
[Unit]
Description={program} for the Kubernetes API
Wants=network-online.target
After=network-online.target

[Service]
{service}
Restart=always

[Install]
WantedBy=multi-user.target
"""


def _unit_of(program: str) -> str:
    return f"k8s-{program}.service"


def find_own_backend(balancer: LoadBalancer) -> interfaces.InterfaceAddress:
    """Return this host's address among the backends. Raises InputError if it has none."""
    for entry in interfaces.list_addresses():
        if entry.address in balancer.backends:
            return entry
    raise InputError(
        "pillar k8s_bringup:load_balancer:backends: this controller has none of these addresses."
    )


def converge(host: Host, recorder: Recorder, api_port: str) -> None:
    """Run both programs with pillar's settings. A change reloads them, which keeps open connections."""
    balancer = host.config.load_balancer
    if not balancer:
        return
    servers = [
        f"    server {address.replace(':', '_')} {bracket_ipv6(address)}:{api_port}"
        for address in balancer.backends
    ]
    bind = f":::{balancer.port}" if ":" in balancer.address else f":{balancer.port}"
    haproxy_config = _HAPROXY_CONFIG.format(bind=bind, servers="\n".join(servers))
    _ensure_running(host, recorder, "haproxy", haproxy_config, "notify", "-Ws -f {config}", "USR2")
    keepalived_config = _KEEPALIVED_CONFIG.format(
        systemctl=commands.find_program("systemctl"),
        device=find_own_backend(balancer).device,
        router_id=balancer.router_id,
        address=balancer.address,
    )
    options = (
        "--dont-fork --vrrp --use-file={config} --pid=/run/k8s-keepalived.pid --vrrp_pid=/run/k8s-vrrp.pid"
    )
    _ensure_running(host, recorder, "keepalived", keepalived_config, "simple", options, "HUP")


def _ensure_running(
    host: Host,
    recorder: Recorder,
    program: str,
    config: str,
    unit_type: str,
    options: str,
    reload_signal: str,
) -> None:
    unit = _unit_of(program)
    config_file = _CONFIG_DIR / f"{program}.conf"
    service = (
        f"Type={unit_type}\nExecStart={commands.find_program(program)} {options.format(config=config_file)}\n"
        f"ExecReload=/bin/sh -c 'kill -s {reload_signal} $MAINPID'"
    )
    files = {config_file: config, _UNIT_DIR / unit: _UNIT.format(program=program, service=service)}
    pending_action = f"reload of {unit}"
    preview = host.new_recorder(dry_run=True)
    is_outdated = any(ensure_file(preview, path, text, 0o644) for path, text in files.items())
    if is_outdated and not recorder.dry_run:
        host.record.set_pending(pending_action)
    for path, text in files.items():
        ensure_file(recorder, path, text, 0o644)
    (properties,) = systemd.unit_properties(unit)
    is_running = properties["ActiveState"] == "active" and properties["UnitFileState"] == "enabled"
    if is_outdated or not is_running or host.record.is_pending(pending_action):
        attributes = {unit: describe_change(properties["ActiveState"], "running with these settings")}
        write = partial(_reload, host, unit, pending_action)
        recorder.update(services.KIND, unit, attributes, write, desired=services.RESTARTED)


def _reload(host: Host, unit: str, pending_action: str) -> None:
    systemd.systemctl("daemon-reload")
    systemd.systemctl("enable", unit)
    systemd.systemctl("reload-or-restart", unit)
    host.record.set_pending(pending_action, False)


def stop() -> None:
    """Give up the floating address, and stop both programs for good. It is no error if there are none."""
    for program in reversed(PROGRAMS):
        if (_UNIT_DIR / _unit_of(program)).exists():
            systemd.systemctl("disable", "--now", _unit_of(program))
