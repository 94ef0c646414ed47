"""The doctor's round: the master, and then the minions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import saltext_estate
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report

from . import findings, host_checks, installed_copies, master_checks, requirements
from .findings import LEVELS, Finding

MASTER = "(master)"  # a minion may have the master's id


def _report(results: Mapping[str, Mapping[str, Any]]) -> Report:
    levels = Counter(one["level"] for result in results.values() for one in result["findings"])
    tally = (
        ", ".join(format_count(levels[level], level) for level in LEVELS if levels[level])
        or "nothing to mend"
    )
    summary = f"{tally} on the master and {format_count(len(results) - 1, 'minion')}"
    failed = [name for name, result in results.items() if not result["result"]]
    return Report("failed" if failed else "ok", summary, results, failed)


def examine(
    opts: Mapping[str, Any], target: Any, kind: str, written_for: str, missing: ImportError | None
) -> Report:
    found, answers, estate = [*master_checks.logging(opts), *master_checks.daemon(opts)], {}, None
    found += host_checks.source_check(opts, "the master's configuration")
    if missing or written_for != saltext_estate.__version__:
        problem = "No pillar was read and no minion was asked, since the master's pack does not load."
        found.append(Finding("warning", "minions", problem, "Mend it, or run salt '*' estate.doctor."))
    else:
        from . import minion_reports

        try:
            estate = minion_reports.Estate(opts)
        except EstateError as err:
            found.append(Finding("error", "pillar", f"Pillar cannot be read: {err}", "See estate.validate."))
        try:
            answers = minion_reports.ask(opts, target, kind, estate.users if estate else None)
        except EstateError as err:
            advice = "Check the target, and that salt-master runs."
            found.append(Finding("error", "minions", f"No minion was asked. {err}", advice))
    if estate and estate.unrendered:
        problem = (
            f"The pillar of {format_names(estate.unrendered)} does not render, so its needs are not known."
        )
        found.append(Finding("warning", "pillar", problem, "See estate.validate."))
    systems = estate.systems if estate else []
    extras = ["nodegrid"] * ("nodegrid" in systems) + master_checks.inventory_extras(opts)
    found += host_checks.installation(extras, written_for, missing)
    found += requirements.programs(["nodegrid"] if estate and estate.logs_in else [], {})
    found += installed_copies.against_file_server({**opts, "file_client": "local"}, systems, on_master=True)
    return _report({MASTER: findings.result(found), **answers})
