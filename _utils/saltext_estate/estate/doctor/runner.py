"""``salt-run estate.doctor``: checks the master, and collects the results of the minions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import saltext_estate
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output.results import Report

from . import host_checks, installed_copies, master_checks, requirements, topology
from .findings import LEVELS, Finding, build_host_result

_MASTER_KEY = "(master)"  # not the master's id, which a minion may have too


def run_doctor(
    opts: Mapping[str, Any],
    target: Any,
    target_type: str,
    loader_version: str,
    import_error: ImportError | None,
) -> Report:
    """
    Return the findings of the master and of the targeted minions.

    ``loader_version`` is the release of the calling loader file, and ``import_error`` is from its imports. If
    they show that the pack does not load, only the master is checked.
    """
    findings = [*master_checks.check_logging(opts), *master_checks.check_daemon_is_current(opts)]
    findings += topology.check_master(opts)
    findings += host_checks.check_ext_pillar(opts, "the master's configuration")
    minion_results = {}
    usage = None
    if import_error or loader_version != saltext_estate.__version__:
        problem = "No pillar was read and no minion was asked, since the master's pack does not load."
        findings.append(Finding("warning", "minions", problem, "Fix that, or run salt '*' estate.doctor."))
    else:
        from . import minion_reports  # only here, since it needs the pack's dependencies

        try:
            usage = minion_reports.PackUsage(opts)
            findings += minion_reports.check_notifications(opts)
        except EstateError as error:
            log_failure(error)
            findings.append(
                Finding("error", "pillar", f"Pillar cannot be read: {error}", "See estate.validate.")
            )
        try:
            hosts_needing_pack = usage.hosts_needing_pack if usage else None
            minion_results = minion_reports.collect_results(opts, target, target_type, hosts_needing_pack)
        except EstateError as error:
            log_failure(error)
            advice = "Check the target, and that salt-master runs."
            findings.append(Finding("error", "minions", f"No minion was asked. {error}", advice))
    if usage and usage.hosts_with_broken_pillar:
        hosts = format_names(usage.hosts_with_broken_pillar)
        problem = f"The pillar of {hosts} does not render, so its needs are not known."
        findings.append(Finding("warning", "pillar", problem, "See estate.validate."))
    systems = usage.systems if usage else []
    extras = ["nodegrid"] if "nodegrid" in systems else []
    extras += master_checks.inventory_extras(opts)
    findings += host_checks.check_installation(extras, loader_version, import_error)
    if usage and usage.master_needs_ssh:
        findings += requirements.check_programs(["nodegrid"], {})
    local_opts = {**opts, "file_client": "local"}
    findings += installed_copies.check_against_file_server(
        local_opts, requirements.formulas_of(systems), on_master=True
    )
    return _build_report({_MASTER_KEY: build_host_result(findings), **minion_results})


def _build_report(results: Mapping[str, Mapping[str, Any]]) -> Report:
    level_counts = Counter(finding["level"] for result in results.values() for finding in result["findings"])
    tally = ", ".join(format_count(level_counts[level], level) for level in LEVELS if level_counts[level])
    checked_hosts = f"the master and {format_count(len(results) - 1, 'minion')}"
    summary = f"{tally}; checked {checked_hosts}" if tally else f"nothing to fix on {checked_hosts}"
    failed = [host for host, result in results.items() if not result["result"]]
    return Report("failed" if failed else "ok", summary, results, failed)
