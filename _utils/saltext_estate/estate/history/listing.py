"""Lists the latest runs, with each stage nested under the ``estate.apply`` that started it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import change_log
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Address
from saltext_estate.core.runtime import run_history
from saltext_estate.estate.targets import Targets

_REQUIRED_FIELD_TYPES = {"runner": str, "arguments": dict, "user": str, "started": str, "status": str}
_PLAN_FIELDS = ("id", "by", "made", "pillarenv", "commit")


def _parse_limit(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("need a whole number, 1 or more.")
    return value


def _read_run(path: Path) -> dict[str, Any]:
    """Return the result row for one record. A record that cannot be read gets the status ``unreadable``."""
    blank_run: dict[str, Any] = dict.fromkeys(
        [*_REQUIRED_FIELD_TYPES, "seconds", "part_of", "plan", "commit"]
    )
    blank_run |= {"arguments": {}, "stages": [], "approvals": []}
    try:
        record = run_history.read_record(path)
        if not all(
            isinstance(record.get(key), field_type) for key, field_type in _REQUIRED_FIELD_TYPES.items()
        ):
            raise ValueError("A field is missing or has the wrong type.")
        started = datetime.fromisoformat(record["started"].replace("Z", "+00:00"))
        elapsed = round((datetime.now(timezone.utc) - started).total_seconds(), 1)
        seconds = elapsed if record["status"] == "running" else record.get("seconds")
        return blank_run | {
            **{key: record[key] for key in _REQUIRED_FIELD_TYPES},
            "seconds": None if seconds is None else float(seconds),
            "summary": str(record.get("summary", "")),
            "part_of": str(record.get("part_of") or "") or None,
            "plan": {key: record["plan"][key] for key in _PLAN_FIELDS} if "plan" in record else None,
            "commit": record.get("commit"),
            "approvals": [{"of": entry["of"], "by": entry["by"]} for entry in record.get("approvals", ())],
        }
    except (ValueError, LookupError, TypeError) as error:
        log_failure(error)
        return blank_run | {"status": "unreadable", "summary": f"{path} is damaged. Delete it."}
    except EstateError as error:
        log_failure(error)
        return blank_run | {"status": "unreadable", "summary": str(error)}


def _with_changes(run: dict[str, Any], paths: list[Path]) -> dict[str, Any]:
    """Return a run with the changes and approvals of it and its stages, whose records are at ``paths``."""
    approvals = list(run["approvals"])
    for stage in run["stages"]:
        approvals += [approval for approval in stage["approvals"] if approval not in approvals]
    run = run | {"approvals": approvals, "changes": []}
    for path in map(run_history.change_log_path, paths):
        try:
            run["changes"] += change_log.read(path)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            log_failure(error)
            run |= {"status": "unreadable", "summary": f"{path} is damaged or cannot be read."}
    return run


def _is_targeted(text: str, patterns: list[str]) -> bool:
    """Return whether a pattern matches an address. One that is only a unit stands for anything in it."""
    address = Address(*text.split(":", 3)) if ":" in text else Address("", text)
    for pattern in patterns:
        parts = pattern.split(":")
        if len(parts) > 2 and address.kind:
            if removals.matches(address, [pattern]):
                return True
        elif Targets((":".join(parts[:2]),)).selects(address.system, address.scope):
            return True
    return False


def list_runs(opts: Mapping[str, Any], limit: Any, runner: Any, target: Any = None) -> Report:
    """
    Return the latest ``limit`` runs, of all runners or of some. The status is ok however they ended.

    With ``target``, only the changes that it matches are returned, and only the runs that have some.
    """
    patterns = validation.parse_argument("target", validation.parse_names, target)
    max_runs = validation.parse_argument("limit", _parse_limit, limit)
    runner_filter = validation.parse_argument("runner", validation.parse_names, runner)
    paths = run_history.record_paths(opts)
    run_ids = {path.stem for path in paths}
    stages_by_apply: dict[str, dict[Path, dict[str, Any]]] = defaultdict(dict)
    results: dict[str, dict[str, Any]] = {}
    for path in paths:  # the newest first, so each stage is read before its apply
        stages = dict(reversed(stages_by_apply.pop(path.stem, {}).items()))
        run: dict[str, Any] = _read_run(path) | {"stages": list(stages.values())}
        name = str(run["runner"] or "")
        if run["part_of"] in run_ids:
            stages_by_apply[run["part_of"]][path] = run
            is_listed = name in runner_filter and "estate.apply" not in runner_filter
        else:
            system = name.partition(".")[0]
            is_listed = not runner_filter or not name or name in runner_filter or system in runner_filter
        if not is_listed:
            continue
        run = _with_changes(run, [path, *stages]) | {"target": patterns}
        if patterns:
            run["changes"] = [
                change for change in run["changes"] if _is_targeted(change["address"], patterns)
            ]
        if run["changes"] or not patterns or run["status"] == "unreadable":
            results[path.stem] = run
        if len(results) == max_runs:
            break
    if not results:
        filter_text = f" of {', '.join(runner_filter)}" if runner_filter else ""
        filter_text += f" that changed {', '.join(patterns)}" if patterns else ""
        return Report("ok", f"no run{filter_text} is on record", {}, [])
    status_counts = Counter(run["status"] for run in results.values())
    tally = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    return Report("ok", f"{format_count(len(results), 'run')}: {tally}", results, [])
