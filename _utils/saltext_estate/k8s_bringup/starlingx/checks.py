"""What StarlingX and the earlier roles of its playbook must have left on the host."""

from __future__ import annotations

import grp
import os
import pwd
from contextlib import suppress

from ...core import commands, systemd
from ...core.errors import InputError
from ...core.findings import Findings
from ..host import Host
from . import account, facts, flock, lighttpd, system, teardown

_WHERE = "pillar k8s_bringup:profile"
_PROGRAMS = ("bash", "groupadd", "helm", "mount", "runuser", "system", "useradd")


def _missing() -> list[str]:
    found = [f"the program {name}" for name in _PROGRAMS if not commands.find(name)]
    found += [str(path) for path in (system.OPENRC, *flock.FILES, *lighttpd.TEMPLATES) if not path.is_file()]
    found += [f"the script {path}" for path in flock.SCRIPTS if not os.access(path, os.X_OK)]
    try:
        grp.getgrnam(facts.GROUP)
    except KeyError:
        found.append(f"the group {facts.GROUP}")
    if commands.find("systemctl"):
        units = (lighttpd.UNIT, teardown.ETCD_UNIT)
        states = zip(units, systemd.show(*units), strict=True)
        found += [unit for unit, state in states if state["LoadState"] != "loaded"]
        if not flock.barbican_unit():
            found.append(" or ".join(flock.BARBICAN_UNITS))
    return found


def _holders_of_id() -> list[str]:
    found = []
    with suppress(KeyError):
        found.append(("user", pwd.getpwuid(account.ID).pw_name))
    with suppress(KeyError):
        found.append(("group", grp.getgrgid(account.ID).gr_name))
    return [f"the {kind} {name}" for kind, name in found if name != account.NAME]


def check(host: Host, findings: Findings) -> None:
    for what in _missing():
        findings.error(_WHERE, f"starlingx needs {what}, which this host lacks.")
    for holder in _holders_of_id():
        findings.error(
            _WHERE, f"starlingx needs the id {account.ID} for {account.NAME}, but {holder} has it."
        )
    readers = [facts.release, facts.system_type]
    if all(path.is_file() for path in lighttpd.TEMPLATES):
        readers.append(lambda: str(lighttpd.setup(host.addresses).root))
    for read in readers:
        try:
            read()
        except InputError as err:
            findings.errors.append(str(err))
    with suppress(InputError):
        if facts.system_type() == "All-in-one" and host.wanted.distributed_cloud_role == "systemcontroller":
            findings.error(
                "pillar k8s_bringup:distributed_cloud_role", "an All-in-one cannot be a systemcontroller."
            )
