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
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import run_history

_REQUIRED_FIELD_TYPES = {"runner": str, "arguments": dict, "user": str, "started": str, "status": str}


def _parse_limit(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("need a whole number, 1 or more.")
    return value


def _read_run(path: Path) -> dict[str, Any]:
    """Return the result row for one record. A record that cannot be read gets the status ``unreadable``."""
    blank_run: dict[str, Any] = dict.fromkeys([*_REQUIRED_FIELD_TYPES, "seconds", "part_of"])
    blank_run |= {"arguments": {}, "stages": []}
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
        }
    except (ValueError, TypeError) as error:
        log_failure(error)
        return blank_run | {"status": "unreadable", "summary": f"{path} is damaged. Delete it."}
    except EstateError as error:
        log_failure(error)
        return blank_run | {"status": "unreadable", "summary": str(error)}


def list_runs(opts: Mapping[str, Any], limit: Any, runner: Any) -> Report:
    """Return the latest ``limit`` runs, of all runners or of some. The status is ok however they ended."""
    max_runs = validation.parse_argument("limit", _parse_limit, limit)
    runner_filter = validation.parse_argument("runner", validation.parse_names, runner)
    paths = run_history.record_paths(opts)
    run_ids = {path.stem for path in paths}
    stages_by_apply: dict[str, list[dict[str, Any]]] = defaultdict(list)
    results = {}
    for path in paths:  # the newest first, so each stage is read before its apply
        run = _read_run(path) | {"stages": stages_by_apply.pop(path.stem, [])[::-1]}
        name = str(run["runner"] or "")
        if run["part_of"] in run_ids:
            stages_by_apply[run["part_of"]].append(run)
            is_listed = name in runner_filter and "estate.apply" not in runner_filter
        else:
            system = name.partition(".")[0]
            is_listed = not runner_filter or not name or name in runner_filter or system in runner_filter
        if is_listed:
            results[path.stem] = run
        if len(results) == max_runs:
            break
    if not results:
        filter_text = f" of {', '.join(runner_filter)}" if runner_filter else ""
        return Report("ok", f"no run{filter_text} is on record", {}, [])
    status_counts = Counter(run["status"] for run in results.values())
    tally = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    return Report("ok", f"{format_count(len(results), 'run')}: {tally}", results, [])
