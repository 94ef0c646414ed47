"""Checks what a host must have installed: Salt, Python, and the packages and programs of its systems."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from saltext_estate.core.host import commands
from saltext_estate.core.providers.base import Provider, Requirement, get_mapping
from saltext_estate.core.providers.discovery import all_providers

from .findings import Finding

# The packages that are not a system's, as in setup.cfg. The empty name stands for what the whole pack needs.
_PACKAGES_BY_EXTRA = {
    "": [
        Requirement("beautifulsoup4", "bs4", "4.15"),
        Requirement("cryptography", "cryptography", "42"),
        Requirement("filelock", "filelock", "3.12"),
        Requirement("pydantic", "pydantic", "2.7"),
        Requirement("requests", "requests", "2.31"),
        Requirement("tenacity", "tenacity", "8.3"),
    ],
    "netbox": [Requirement("pynetbox", "pynetbox", "7.6.1")],
    "xlsx": [Requirement("openpyxl", "openpyxl", "3.1")],
    "notify": [Requirement("apprise", "apprise", "2.4")],
}
GATEWAY = "nodegrid_gateway"  # a gateway's pillar key. It needs what a Nodegrid's proxy needs.


def packages_by_extra() -> dict[str, list[Requirement]]:
    """Return the Python packages of each extra."""
    providers = all_providers().values()
    return _PACKAGES_BY_EXTRA | {
        provider.extra or provider.name: list(provider.packages)
        for provider in providers
        if provider.packages
    }


def systems_in_pillar(pillar: Mapping[str, Any]) -> list[str]:
    """Return the systems that pillar declares, and ``GATEWAY`` for a gateway."""
    systems = [name for name, provider in all_providers().items() if provider.applies(pillar)]
    return [*systems, GATEWAY] if get_mapping(pillar, GATEWAY).get("devices") else systems


def formulas_of(systems: Iterable[str]) -> list[str]:
    """Return the SLS names of those systems that have a formula."""
    providers = all_providers()
    return [
        providers[system].formula for system in systems if system in providers and providers[system].formula
    ]


def _provider_of(system: str) -> Provider | None:
    return all_providers().get("nodegrid" if system == GATEWAY else system)


def _extra_of(system_or_extra: str) -> str:
    provider = _provider_of(system_or_extra)
    return (provider.extra or provider.name) if provider else system_or_extra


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
    for extra in dict.fromkeys(["", *map(_extra_of, systems_or_extras)]):
        yield from check_extra(extra)


def check_extra(extra: str) -> Iterator[Finding]:
    """Check the Python packages of one extra, or with ``""`` those of the whole pack."""
    descriptions = []
    pip_arguments = []
    for requirement in packages_by_extra().get(extra, ()):
        description = _describe_if_unmet(requirement)
        if description:
            descriptions.append(description)
            pip_arguments.append(f"'{requirement.distribution}>={requirement.minimum_version}'")
    if descriptions:
        needed_by = f"the extra {extra}" if extra else "the whole pack"
        problem = f"Of the Python packages for {needed_by}, {' and '.join(descriptions)}."
        advice = f"Run salt-pip install {' '.join(pip_arguments)}, and restart the daemon."
        yield Finding("error", "packages", problem, advice)


def check_programs(systems: Iterable[str], pillar: Mapping[str, Any]) -> Iterator[Finding]:
    """Check that the programs which these systems run can be found."""
    for system in systems:
        provider = _provider_of(system)
        alternatives = provider.program_choices(pillar) if provider else []
        missing = [
            " or ".join(names)
            for names in dict.fromkeys(alternatives)
            if not any(map(commands.find_program, names))
        ]
        if missing:
            problem = f"{system} needs programs that were not found: {', '.join(missing)}."
            yield Finding("error", "programs", problem, "Install them in a folder on the daemon's PATH.")
