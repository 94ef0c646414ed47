"""What StarlingX and the earlier roles of its playbook must have left on the host."""

from __future__ import annotations

import grp
import os
import pwd
from contextlib import suppress

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import commands, systemd
from saltext_estate.k8s_bringup.host.context import Host

from . import facts, flock, lighttpd, system_cli, teardown, www_user

_WHERE = "pillar k8s_bringup:profile"
_PROGRAMS = ("bash", "groupadd", "helm", "mount", "runuser", "system", "useradd")


def _missing() -> list[str]:
    found = [f"the program {name}" for name in _PROGRAMS if not commands.find_program(name)]
    found += [
        str(path) for path in (system_cli.OPENRC, *flock.FILES, *lighttpd.TEMPLATES) if not path.is_file()
    ]
    found += [f"the script {path}" for path in flock.SCRIPTS if not os.access(path, os.X_OK)]
    try:
        grp.getgrnam(facts.ADMIN_GROUP)
    except KeyError:
        found.append(f"the group {facts.ADMIN_GROUP}")
    if commands.find_program("systemctl"):
        units = (lighttpd.UNIT, teardown.ETCD_UNIT)
        states = zip(units, systemd.unit_properties(*units), strict=True)
        found += [unit for unit, state in states if state["LoadState"] != "loaded"]
        if not flock.barbican_unit():
            found.append(" or ".join(flock.BARBICAN_UNITS))
    return found


def _holders_of_id() -> list[str]:
    found = []
    with suppress(KeyError):
        found.append(("user", pwd.getpwuid(www_user.ID).pw_name))
    with suppress(KeyError):
        found.append(("group", grp.getgrgid(www_user.ID).gr_name))
    return [f"the {kind} {name}" for kind, name in found if name != www_user.NAME]


def check(host: Host, findings: Diagnostics) -> None:
    for what in _missing():
        findings.error(_WHERE, f"starlingx needs {what}, which this host lacks.")
    for holder in _holders_of_id():
        findings.error(
            _WHERE, f"starlingx needs the id {www_user.ID} for {www_user.NAME}, but {holder} has it."
        )
    readers = [facts.release, facts.system_type]
    if all(path.is_file() for path in lighttpd.TEMPLATES):
        readers.append(lambda: str(lighttpd.render_config(host.addresses).root))
    for read in readers:
        try:
            read()
        except InputError as err:
            findings.errors.append(str(err))
    with suppress(InputError):
        if facts.system_type() == "All-in-one" and host.config.distributed_cloud_role == "systemcontroller":
            findings.error(
                "pillar k8s_bringup:distributed_cloud_role", "an All-in-one cannot be a systemcontroller."
            )
