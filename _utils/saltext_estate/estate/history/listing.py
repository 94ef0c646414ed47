"""The latest runs, with each stage under its ``estate.apply``."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import run_history

_SHAPE = {"runner": str, "arguments": dict, "user": str, "started": str, "status": str}


def _limit(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("need a whole number, 1 or more.")
    return value


def _run(path: Path) -> dict[str, Any]:
    run: dict[str, Any] = dict.fromkeys([*_SHAPE, "seconds", "part_of"]) | {"arguments": {}, "stages": []}
    try:
        record = run_history.read_record(path)
        if not all(isinstance(record.get(key), kind) for key, kind in _SHAPE.items()):
            raise ValueError
        started = datetime.fromisoformat(record["started"].replace("Z", "+00:00"))
        so_far = round((datetime.now(timezone.utc) - started).total_seconds(), 1)
        seconds = so_far if record["status"] == "running" else record.get("seconds")
        return run | {
            **{key: record[key] for key in _SHAPE},
            "seconds": None if seconds is None else float(seconds),
            "summary": str(record.get("summary", "")),
            "part_of": str(record.get("part_of") or "") or None,
        }
    except (ValueError, TypeError):
        return run | {"status": "unreadable", "summary": f"{path} is damaged. Delete it."}
    except EstateError as err:
        return run | {"status": "unreadable", "summary": str(err)}


def list_runs(opts: Mapping[str, Any], limit: Any, runner: Any) -> Report:
    """However the runs ended, listing them has gone well."""
    most, wanted = (
        validation.parse_argument("limit", _limit, limit),
        validation.parse_argument("runner", validation.parse_names, runner),
    )
    paths, results = run_history.record_paths(opts), {}
    stages: dict[str, list[dict[str, Any]]] = defaultdict(list)
    kept = {path.stem for path in paths}
    for path in paths:  # a stage is newer than its apply, so it comes first
        run = _run(path) | {"stages": stages.pop(path.stem, [])[::-1]}
        name = str(run["runner"] or "")
        if run["part_of"] in kept:
            stages[run["part_of"]].append(run)
            shown = name in wanted and "estate.apply" not in wanted
        else:
            shown = not wanted or not name or name in wanted or name.partition(".")[0] in wanted
        if shown:
            results[path.stem] = run
        if len(results) == most:
            break
    if not results:
        return Report("ok", f"no run{' of ' + ', '.join(wanted) if wanted else ''} is on record", {}, [])
    words = Counter(run["status"] for run in results.values())
    tally = ", ".join(f"{number} {word}" for word, number in words.items())
    return Report("ok", f"{format_count(len(results), 'run')}: {tally}", results, [])
