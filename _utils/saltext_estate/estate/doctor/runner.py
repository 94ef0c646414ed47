"""The doctor's round: the master, and then the minions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import saltext_estate

from ...core.errors import EstateError
from ...core.findings import count, some
from ...core.results import Report
from . import copies, findings, host, master, needs
from .findings import LEVELS, Finding

MASTER = "(master)"  # a minion may have the master's id


def _report(results: Mapping[str, Mapping[str, Any]]) -> Report:
    levels = Counter(one["level"] for result in results.values() for one in result["findings"])
    tally = ", ".join(count(levels[level], level) for level in LEVELS if levels[level]) or "nothing to mend"
    summary = f"{tally} on the master and {count(len(results) - 1, 'minion')}"
    failed = [name for name, result in results.items() if not result["result"]]
    return Report("failed" if failed else "ok", summary, results, failed)


def examine(
    opts: Mapping[str, Any], target: Any, kind: str, written_for: str, missing: ImportError | None
) -> Report:
    found, answers, estate = [*master.logging(opts), *master.daemon(opts)], {}, None
    found += host.source_check(opts, "the master's configuration")
    if missing or written_for != saltext_estate.__version__:
        problem = "No pillar was read and no minion was asked, since the master's pack does not load."
        found.append(Finding("warning", "minions", problem, "Mend it, or run salt '*' estate.doctor."))
    else:
        from . import minions

        try:
            estate = minions.Estate(opts)
        except EstateError as err:
            found.append(Finding("error", "pillar", f"Pillar cannot be read: {err}", "See estate.validate."))
        try:
            answers = minions.ask(opts, target, kind, estate.users if estate else None)
        except EstateError as err:
            advice = "Check the target, and that salt-master runs."
            found.append(Finding("error", "minions", f"No minion was asked. {err}", advice))
    if estate and estate.unrendered:
        problem = f"The pillar of {some(estate.unrendered)} does not render, so its needs are not known."
        found.append(Finding("warning", "pillar", problem, "See estate.validate."))
    systems = estate.systems if estate else []
    extras = ["nodegrid"] * ("nodegrid" in systems) + master.inventory_extras(opts)
    found += host.installation(extras, written_for, missing)
    found += needs.programs(["nodegrid"] if estate and estate.logs_in else [], {})
    found += copies.against_file_server({**opts, "file_client": "local"}, systems, on_master=True)
    return _report({MASTER: findings.result(found), **answers})
