"""Check that the host has what StarlingX and the playbook's earlier roles should have installed."""

from __future__ import annotations

import grp
import os
import pwd
from contextlib import suppress

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.host import commands, systemd
from saltext_estate.k8s_bringup.host.context import Host

from . import facts, flock, lighttpd, system_cli, teardown, www_user

_PROFILE_KEY = "pillar k8s_bringup:profile"
_REQUIRED_PROGRAMS = ("bash", "groupadd", "helm", "mount", "runuser", "system", "useradd")


def _missing_prerequisites() -> list[str]:
    """Return each program, file, script, group and unit that the steps need and the host lacks."""
    required_files = (system_cli.OPENRC, *flock.CONFIG_FILES, *lighttpd.TEMPLATES)
    missing = [f"the program {name}" for name in _REQUIRED_PROGRAMS if not commands.find_program(name)]
    missing += [str(path) for path in required_files if not path.is_file()]
    missing += [f"the script {path}" for path in flock.SCRIPTS if not os.access(path, os.X_OK)]
    try:
        grp.getgrnam(facts.ADMIN_GROUP)
    except KeyError:
        missing.append(f"the group {facts.ADMIN_GROUP}")
    if commands.find_program("systemctl"):
        units = (lighttpd.UNIT, teardown.ETCD_UNIT)
        states = zip(units, systemd.unit_properties(*units), strict=True)
        missing += [unit for unit, state in states if state["LoadState"] != "loaded"]
        if not flock.barbican_unit():
            missing.append(" or ".join(flock.BARBICAN_UNITS))
    return missing


def _other_holders_of_www_id() -> list[str]:
    """Return the user and the group, other than ``www``, that have the id which ``www`` needs."""
    holders = []
    with suppress(KeyError):
        holders.append(("user", pwd.getpwuid(www_user.ID).pw_name))
    with suppress(KeyError):
        holders.append(("group", grp.getgrgid(www_user.ID).gr_name))
    return [f"the {kind} {name}" for kind, name in holders if name != www_user.NAME]


def check(host: Host, diagnostics: Diagnostics) -> None:
    """Report everything that keeps the StarlingX steps from running on this host."""
    for prerequisite in _missing_prerequisites():
        diagnostics.error(_PROFILE_KEY, f"starlingx needs {prerequisite}, which this host lacks.")
    for holder in _other_holders_of_www_id():
        diagnostics.error(
            _PROFILE_KEY, f"starlingx needs the id {www_user.ID} for {www_user.NAME}, but {holder} has it."
        )
    readers = [facts.release, facts.system_type]
    if all(path.is_file() for path in lighttpd.TEMPLATES):
        readers.append(lambda: str(lighttpd.render_config(host.addresses).root))
    for read in readers:
        try:
            read()
        except InputError as error:
            log_failure(error)
            diagnostics.errors.append(str(error))
    with suppress(InputError):  # reported above
        if facts.system_type() == "All-in-one" and host.config.distributed_cloud_role == "systemcontroller":
            diagnostics.error(
                "pillar k8s_bringup:distributed_cloud_role", "an All-in-one cannot be a systemcontroller."
            )
