"""What a host must have installed: Salt, Python, and the packages and programs of its systems."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from saltext_estate.core.host import commands

from .findings import Finding

# By extra, as in setup.cfg: the distribution, its module, and its oldest version.
PACKAGES = {
    "": [
        ("beautifulsoup4", "bs4", "4.15"),
        ("cryptography", "cryptography", "42"),
        ("filelock", "filelock", "3.12"),
        ("pydantic", "pydantic", "2.7"),
        ("requests", "requests", "2.31"),
        ("tenacity", "tenacity", "8.3"),
    ],
    "nodegrid": [("legacycrypt", "legacycrypt", "0.3"), ("pexpect", "pexpect", "4.8")],
    "netbox": [("pynetbox", "pynetbox", "7.6.1")],
    "xlsx": [("openpyxl", "openpyxl", "3.1")],
    "k8s_bringup": [("kubernetes", "kubernetes", "31")],
    "infralib": [
        ("boto3", "boto3", "1.36"),
        ("google-api-python-client", "googleapiclient", "2.150"),
        ("kubernetes", "kubernetes", "31"),
        ("python-hcl2", "hcl2", "8"),
    ],
}
GATEWAY = "nodegrid_gateway"

_EXTRA = {"nodegrid.proxies": "nodegrid", GATEWAY: "nodegrid"}  # otherwise the system's own name
_PROGRAMS = {
    "nodegrid": ["ssh", "scp"],
    "nodegrid.proxies": ["ssh", "scp", "systemctl"],
    GATEWAY: ["ssh", "scp"],
    "deployd": ["dpkg", "systemctl"],
    "k8s_bringup": ["kubeadm", "kubelet", "systemctl", "ip", "flock"],
    "infralib": ["git"],
}
_RUNNERS_KEY = {"deployd": "rollout", "k8s_bringup": "run"}  # all that the master's id has of a system


def mapping(within: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return found if isinstance(found := within.get(key), Mapping) else {}


def systems(pillar: Mapping[str, Any]) -> list[str]:
    """As ``validate.systems``, which needs pydantic. A gateway counts as one."""
    proxytype = mapping(pillar, "proxy").get("proxytype")
    found = ["nodegrid"] if proxytype == "nodegrid" else []
    if not proxytype and mapping(pillar, "nodegrid").get("proxies") is not None:
        found.append("nodegrid.proxies")
    for name in ("deployd", "k8s_bringup", "infralib", "proxmox_vm", "rancher"):
        if name in pillar and set(mapping(pillar, name)) != {_RUNNERS_KEY.get(name)}:
            found.append(name)
    return [*found, GATEWAY] if mapping(pillar, GATEWAY).get("devices") else found


def platform(salt: tuple[int, ...], python: tuple[int, ...]) -> Iterator[Finding]:
    if not 3006 <= salt[0] <= 3008:
        problem = f"Salt {salt[0]} is not supported."
        yield Finding("error" if salt[0] < 3006 else "warning", "salt", problem, "Use Salt 3006 to 3008.")
    if python < (3, 10):
        problem = f"Salt runs on Python {python[0]}.{python[1]}."
        yield Finding("error", "python", problem, "Use 3.10 or later, as Salt's own packages do.")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def _lack(distribution: str, module: str, oldest: str) -> str:
    if not importlib.util.find_spec(module):
        return f"{distribution} is missing"
    try:
        version = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""
    return f"{distribution} is {version}" if _numbers(version) < _numbers(oldest) else ""


def packages(users: Iterable[str]) -> Iterator[Finding]:
    """``users`` are systems or extras."""
    importlib.invalidate_caches()
    for extra in dict.fromkeys(["", *(_EXTRA.get(name, name) for name in users)]):
        if lacks := {
            f"'{one[0]}>={one[2]}'": lack for one in PACKAGES.get(extra, ()) if (lack := _lack(*one))
        }:
            who = f"the extra {extra}" if extra else "the whole pack"
            problem = f"Of the Python packages for {who}, {' and '.join(lacks.values())}."
            advice = f"Run salt-pip install {' '.join(lacks)}, and restart the daemon."
            yield Finding("error", "packages", problem, advice)


def _terraforms(infralib: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """For each account that may run its steps here, the programs of which one will do."""
    accounts = mapping(infralib, "accounts")
    for own in [{**infralib, **mapping(accounts, name)} for name in accounts] or [dict(infralib)]:
        if own.get("pipeline_type") != "cloud":
            yield (str(own["tool"]),) if own.get("tool") else ("terraform", "tofu")


def programs(users: Iterable[str], pillar: Mapping[str, Any]) -> Iterator[Finding]:
    for system in users:
        wanted: list[tuple[str, ...]] = [(name,) for name in _PROGRAMS.get(system, ())]
        wanted += _terraforms(mapping(pillar, system)) if system == "infralib" else ()
        lacking = [
            " or ".join(names)
            for names in dict.fromkeys(wanted)
            if not any(map(commands.find_program, names))
        ]
        if lacking:
            problem = f"{system} needs programs that were not found: {', '.join(lacking)}."
            yield Finding("error", "programs", problem, "Install them where the daemon's PATH leads.")
