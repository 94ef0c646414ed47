"""Checks what a host must have installed: Salt, Python, and the packages and programs of its systems."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.host import commands

from .findings import Finding


class Requirement(NamedTuple):
    """A Python package: its name for pip, its name for import, and the oldest version that works."""

    distribution: str
    module: str
    minimum_version: str


# As in setup.cfg. The empty name stands for what the whole pack needs.
PACKAGES_BY_EXTRA = {
    "": [
        Requirement("beautifulsoup4", "bs4", "4.15"),
        Requirement("cryptography", "cryptography", "42"),
        Requirement("filelock", "filelock", "3.12"),
        Requirement("pydantic", "pydantic", "2.7"),
        Requirement("requests", "requests", "2.31"),
        Requirement("tenacity", "tenacity", "8.3"),
    ],
    "nodegrid": [Requirement("legacycrypt", "legacycrypt", "0.3"), Requirement("pexpect", "pexpect", "4.8")],
    "netbox": [Requirement("pynetbox", "pynetbox", "7.6.1")],
    "xlsx": [Requirement("openpyxl", "openpyxl", "3.1")],
    "k8s_bringup": [Requirement("kubernetes", "kubernetes", "31")],
    "infralib": [
        Requirement("boto3", "boto3", "1.36"),
        Requirement("google-api-python-client", "googleapiclient", "2.150"),
        Requirement("kubernetes", "kubernetes", "31"),
        Requirement("python-hcl2", "hcl2", "8"),
    ],
}
GATEWAY = "nodegrid_gateway"  # a gateway's pillar key, which the doctor treats as one more system

# Any other system's extra has the system's own name.
_EXTRA_BY_SYSTEM = {"nodegrid.proxies": "nodegrid", GATEWAY: "nodegrid"}
_PROGRAMS_BY_SYSTEM = {
    "nodegrid": ["ssh", "scp"],
    "nodegrid.proxies": ["ssh", "scp", "systemctl"],
    GATEWAY: ["ssh", "scp"],
    "deployd": ["dpkg", "systemctl"],
    "k8s_bringup": ["kubeadm", "kubelet", "systemctl", "ip", "flock"],
    "infralib": ["git"],
}
# A pillar with only this key under a system has the runner's settings, and does not declare the system.
_RUNNER_SETTINGS_KEYS = {"deployd": "rollout", "k8s_bringup": "run"}


def get_mapping(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return the mapping under ``key``, or an empty one if it is missing or is anything else."""
    value = parent.get(key)
    return value if isinstance(value, Mapping) else {}


def systems_in_pillar(pillar: Mapping[str, Any]) -> list[str]:
    """
    Return the systems that pillar declares, and ``GATEWAY`` for a gateway.

    This repeats ``validate.declared_systems``, which cannot be imported without pydantic.
    """
    proxytype = get_mapping(pillar, "proxy").get("proxytype")
    systems = ["nodegrid"] if proxytype == "nodegrid" else []
    if not proxytype and get_mapping(pillar, "nodegrid").get("proxies") is not None:
        systems.append("nodegrid.proxies")
    for name in ("deployd", "k8s_bringup", "infralib", "proxmox_vm", "rancher"):
        if name in pillar and set(get_mapping(pillar, name)) != {_RUNNER_SETTINGS_KEYS.get(name)}:
            systems.append(name)
    if get_mapping(pillar, GATEWAY).get("devices"):
        systems.append(GATEWAY)
    return systems


def check_platform(salt_version: tuple[int, ...], python_version: tuple[int, ...]) -> Iterator[Finding]:
    """Check the versions of Salt and Python. A Salt that is too new is only a warning."""
    salt_major = salt_version[0]
    if not 3006 <= salt_major <= 3008:
        problem = f"Salt {salt_major} is not supported."
        yield Finding("error" if salt_major < 3006 else "warning", "salt", problem, "Use Salt 3006 to 3008.")
    if python_version < (3, 10):
        problem = f"Salt runs on Python {python_version[0]}.{python_version[1]}."
        yield Finding("error", "python", problem, "Use 3.10 or later, as Salt's own packages do.")


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def _describe_if_unmet(requirement: Requirement) -> str:
    """Say that the package is missing or too old, or return "". One without metadata is assumed to work."""
    if not importlib.util.find_spec(requirement.module):
        return f"{requirement.distribution} is missing"
    try:
        version = importlib.metadata.version(requirement.distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""
    if _version_numbers(version) < _version_numbers(requirement.minimum_version):
        return f"{requirement.distribution} is {version}"
    return ""


def check_packages(systems_or_extras: Iterable[str]) -> Iterator[Finding]:
    """Check the Python packages that the whole pack needs, and those of these systems or extras."""
    importlib.invalidate_caches()
    for extra in dict.fromkeys(["", *(_EXTRA_BY_SYSTEM.get(name, name) for name in systems_or_extras)]):
        descriptions = []
        pip_arguments = []
        for requirement in PACKAGES_BY_EXTRA.get(extra, ()):
            description = _describe_if_unmet(requirement)
            if description:
                descriptions.append(description)
                pip_arguments.append(f"'{requirement.distribution}>={requirement.minimum_version}'")
        if descriptions:
            needed_by = f"the extra {extra}" if extra else "the whole pack"
            problem = f"Of the Python packages for {needed_by}, {' and '.join(descriptions)}."
            advice = f"Run salt-pip install {' '.join(pip_arguments)}, and restart the daemon."
            yield Finding("error", "packages", problem, advice)


def _terraform_alternatives(infralib: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yield a choice of programs for each Infralib account that may run its steps on this host."""
    accounts = get_mapping(infralib, "accounts")
    for account in [{**infralib, **get_mapping(accounts, name)} for name in accounts] or [dict(infralib)]:
        if account.get("pipeline_type") != "cloud":
            yield (str(account["tool"]),) if account.get("tool") else ("terraform", "tofu")


def check_programs(systems: Iterable[str], pillar: Mapping[str, Any]) -> Iterator[Finding]:
    """Check that the programs which these systems run can be found."""
    for system in systems:
        alternatives: list[tuple[str, ...]] = [(name,) for name in _PROGRAMS_BY_SYSTEM.get(system, ())]
        if system == "infralib":
            alternatives += _terraform_alternatives(get_mapping(pillar, system))
        missing = [
            " or ".join(names)
            for names in dict.fromkeys(alternatives)
            if not any(map(commands.find_program, names))
        ]
        if missing:
            problem = f"{system} needs programs that were not found: {', '.join(missing)}."
            yield Finding("error", "programs", problem, "Install them in a folder on the daemon's PATH.")
