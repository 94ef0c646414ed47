"""The latest runs, with each stage under its ``estate.apply``."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ...core import config, history
from ...core.errors import EstateError
from ...core.findings import count
from ...core.results import Report

_SHAPE = {"runner": str, "arguments": dict, "user": str, "started": str, "status": str}


def _limit(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("need a whole number, 1 or more.")
    return value


def _run(path: Path) -> dict[str, Any]:
    run: dict[str, Any] = dict.fromkeys([*_SHAPE, "seconds", "part_of"]) | {"arguments": {}, "stages": []}
    try:
        record = history.read(path)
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


def latest(opts: Mapping[str, Any], limit: Any, runner: Any) -> Report:
    """However the runs ended, listing them has gone well."""
    most, wanted = config.argument("limit", _limit, limit), config.argument("runner", config.names, runner)
    paths, results = history.paths(opts), {}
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
    return Report("ok", f"{count(len(results), 'run')}: {tally}", results, [])
