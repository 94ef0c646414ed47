"""The checks that every host runs on itself, and those that only a minion or a proxy needs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import salt.version

import saltext_estate
from saltext_estate.core.providers.base import get_mapping

from . import installed_copies, requirements, topology
from .findings import Finding, build_host_result


def check_installation(
    systems_or_extras: list[str], loader_version: str, import_error: ImportError | None
) -> Iterator[Finding]:
    """
    Check Salt, Python, the Python packages and the pack's library.

    ``loader_version`` is the release of the calling loader file, and ``import_error`` is from its imports.
    """
    yield from requirements.check_platform(salt.version.__version_info__, sys.version_info[:2])
    package_findings = list(requirements.check_packages(systems_or_extras))
    yield from package_findings
    library_version = saltext_estate.__version__
    if loader_version != library_version:
        problem = f"The loader files are from {loader_version}, but the library is {library_version}."
        advice = "Install by pip or by sync, not both. Sync with saltutil.sync_all, and restart the daemon."
        yield Finding("error", "library", problem, advice)
    elif import_error and not package_findings:
        advice = "Install what is missing with salt-pip, or run saltutil.sync_all. Then restart the daemon."
        yield Finding("error", "library", f"The library cannot be imported: {import_error}.", advice)
    yield from installed_copies.check_loaded_library()


def check_ext_pillar(opts: Mapping[str, Any], config_name: str) -> Iterator[Finding]:
    """Check that a host which renders pillar has ``estate`` in ``ext_pillar``. ``config_name`` says where."""
    if not any(isinstance(entry, Mapping) and "estate" in entry for entry in opts.get("ext_pillar") or ()):
        yield Finding(
            "error",
            "source_check",
            "ext_pillar lacks estate, so highstate would use a value that YAML alters, such as 22:23 or 007.",
            f'Add "- estate: {{}}" to the end of ext_pillar in {config_name}, and restart the daemon.',
        )


def check_proxy_mode(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """Check that a Nodegrid proxy's ``multiprocessing`` suits the kind of proxy that it is."""
    is_multiprocessing = opts.get("multiprocessing", True)
    is_deltaproxy = opts.get("subproxy")
    if is_deltaproxy and not is_multiprocessing:
        yield Finding(
            "error",
            "proxy_mode",
            "A deltaproxy with multiprocessing: False gives one device another's pillar. It is refused.",
            "Run one salt-proxy for each device, or set multiprocessing: True.",
        )
    elif is_multiprocessing and not is_deltaproxy:
        problem = "With multiprocessing: True, each job logs in to the device again."
        advice = "Set multiprocessing: False in the proxy's configuration file."
        yield Finding("hint", "proxy_mode", problem, advice)


def diagnose_minion(
    opts: Mapping[str, Any], pillar: Mapping[str, Any], loader_version: str, import_error: ImportError | None
) -> dict[str, Any]:
    """Run all of a minion's checks, and return the result of the execution function ``estate.doctor``."""
    systems = requirements.systems_in_pillar({"proxy": opts.get("proxy"), **pillar})
    findings = list(check_installation(systems, loader_version, import_error))
    findings += requirements.check_programs(systems, pillar)
    findings += topology.check_minion(opts)
    findings += installed_copies.check_against_file_server(
        opts, requirements.formulas_of(systems), on_master=False
    )
    if opts.get("file_client") == "local" and not opts.get("use_master_when_local"):
        findings += check_ext_pillar(opts, "this minion's configuration")
    if get_mapping(opts, "proxy").get("proxytype") == "nodegrid":
        findings += check_proxy_mode(opts)
    if pillar.get("_errors"):
        problem = "Pillar does not render, so what its systems need may not have been checked."
        findings.append(Finding("warning", "pillar", problem, "See estate.validate."))
    return build_host_result(findings)
