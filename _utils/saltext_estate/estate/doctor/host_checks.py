"""The checks of one host, and those that only a minion or a proxy needs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import salt.version

import saltext_estate

from . import findings, installed_copies, requirements
from .findings import Finding


def installation(users: list[str], written_for: str, missing: ImportError | None) -> Iterator[Finding]:
    """The loader file was ``written_for`` that version, and ``missing`` is what its imports raised."""
    yield from requirements.platform(salt.version.__version_info__, sys.version_info[:2])
    yield from (lacking := list(requirements.packages(users)))
    if written_for != saltext_estate.__version__:
        problem = f"The loader files are from {written_for}, but the library is {saltext_estate.__version__}."
        advice = "Install by pip or by sync, not both. Sync with saltutil.sync_all, and restart the daemon."
        yield Finding("error", "library", problem, advice)
    elif missing and not lacking:
        advice = "Install what is missing with salt-pip, or run saltutil.sync_all. Then restart the daemon."
        yield Finding("error", "library", f"The library cannot be imported: {missing}.", advice)
    yield from installed_copies.in_memory()


def source_check(opts: Mapping[str, Any], file: str) -> Iterator[Finding]:
    """Check that the host which renders pillar compares it with its files. ``file`` holds its options."""
    if not any(isinstance(entry, Mapping) and "estate" in entry for entry in opts.get("ext_pillar") or ()):
        yield Finding(
            "error",
            "source_check",
            "ext_pillar lacks estate, so highstate would use a value that YAML alters, such as 22:23 or 007.",
            f'Add "- estate: {{}}" to the end of ext_pillar in {file}, and restart the daemon.',
        )


def _proxy_mode(opts: Mapping[str, Any]) -> Iterator[Finding]:
    forks, delta = opts.get("multiprocessing", True), opts.get("subproxy")
    if delta and not forks:
        yield Finding(
            "error",
            "proxy_mode",
            "A deltaproxy with multiprocessing: False gives one device another's pillar. It is refused.",
            "Run one salt-proxy for each device, or set multiprocessing: True.",
        )
    elif forks and not delta:
        problem = "With multiprocessing: True, each job logs in to the device anew."
        yield Finding(
            "hint", "proxy_mode", problem, "Set multiprocessing: False in the proxy's configuration file."
        )


def examine(
    opts: Mapping[str, Any], pillar: Mapping[str, Any], written_for: str, missing: ImportError | None
) -> dict[str, Any]:
    systems = requirements.systems({"proxy": opts.get("proxy"), **pillar})
    found = [*installation(systems, written_for, missing), *requirements.programs(systems, pillar)]
    found += installed_copies.against_file_server(
        opts, [one for one in systems if one != requirements.GATEWAY], False
    )
    if opts.get("file_client") == "local" and not opts.get("use_master_when_local"):
        found += source_check(opts, "this minion's configuration")
    if requirements.mapping(opts, "proxy").get("proxytype") == "nodegrid":
        found += _proxy_mode(opts)
    if pillar.get("_errors"):
        problem = "Pillar does not render, so what its systems need may have gone unchecked."
        found.append(Finding("warning", "pillar", problem, "See estate.validate."))
    return findings.result(found)
