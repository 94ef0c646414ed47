"""``nodegrid.selftest``: report which assumptions hold on one unit, in a form that can be published."""

from __future__ import annotations

import re
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output.results import Report
from saltext_estate.nodegrid.errors import ConnectionLostError
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.selftest.assumptions import ASSUMPTIONS, Unit
from saltext_estate.nodegrid.transport import queries

_OUTCOMES = {True: "holds", False: "differs", None: "not tried"}
# The only text of the unit's that is reported, and what it must look like.
_FACT_PATTERNS = {"model": r"[A-Za-z][A-Za-z0-9 -]{1,23}", "version": r"\d+\.\d+\.\d+"}


@task("selftest.run")
def try_assumptions(device: FleetDevice) -> dict[str, Any]:
    """Return the outcome for each assumption, with the unit's model and version."""
    outcomes = {}
    with device.lock() as connection:
        facts = queries.extract_facts(connection.read_with_reconnect(queries.read_about))
        unit = Unit(connection.get_session)
        for name, assumption in ASSUMPTIONS.items():
            connection.get_session()  # a unit that has gone away fails the run, and refutes nothing
            try:
                outcomes[name] = _OUTCOMES[assumption.check(unit)]
            except EstateError as error:
                log_failure(error)
                outcomes[name] = "no answer" if isinstance(error, ConnectionLostError) else _OUTCOMES[False]
    return {"outcomes": outcomes, **{name: facts.get(name, "") for name in _FACT_PATTERNS}}


def run_selftest(fleet: Fleet) -> Report:
    """Return a row for each assumption. It fails if one does not hold."""
    if len(fleet.device_ids) != 1:
        raise InputError(f"A self-test is for one device, and this names {len(fleet.device_ids)}.")
    [(data, error)] = fleet.run_task(try_assumptions).values()
    if error:
        raise EstateError(f"The self-test did not run. Do not publish this message as it is: {error}")
    results = {
        name: {
            "status": data["outcomes"].get(name, _OUTCOMES[None]),
            "assumption": assumption.statement,
            "needed_for": assumption.needed_for,
        }
        for name, assumption in ASSUMPTIONS.items()
    }
    held_count = sum(row["status"] == _OUTCOMES[True] for row in results.values())
    failed = [
        name for name, row in results.items() if row["status"] not in (_OUTCOMES[True], _OUTCOMES[None])
    ]
    model, version = (
        data[name] if re.fullmatch(pattern, data[name]) else f"unknown {name}"
        for name, pattern in _FACT_PATTERNS.items()
    )
    summary = (
        f"{model}, {version}: {held_count} of {format_count(len(results), 'assumption')} hold, "
        f"{len(failed)} do not, and {len(results) - held_count - len(failed)} could not be tried"
    )
    return Report("failed" if failed else "ok", summary, results, failed)
