"""Writes and reads a saved plan. The master authenticates the whole file, so an edited one is refused."""

from __future__ import annotations

import hmac
import io
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.estate.rows import build_report, rows_from_results
from saltext_estate.estate.targets import Targets

from .saved_plan import PlannedScope, SavedPlan

PLAN_AGAIN = "Nothing was changed. Save a new plan with estate.plan save=FILE."

_FORMAT_VERSION = 2
_MAX_PLAN_BYTES = 256 * 2**20
_ID_LENGTH = 16


def _authenticate(key: bytes, content: Any) -> str:
    """Return the HMAC of JSON data. It is the same however the file's text is encoded or indented."""
    return hmac.digest(key, b"plan file\n" + json.dumps(content, sort_keys=True).encode(), "sha256").hex()


def write(plan: SavedPlan, key: bytes) -> str:
    """Save a plan at its path, and return its id."""
    content = {
        "version": _FORMAT_VERSION,
        "made": plan.made,
        "nonce": secrets.token_hex(8),  # equal plans of the same second must not share a journal
        "by": plan.by,
        "pillarenv": plan.pillarenv,
        "commit": plan.commit,
        "pack_version": plan.pack_version,
        "stages": plan.stages,
        **plan.targets._asdict(),
        "status": plan.report.status,
        "summary": plan.report.summary,
        "failed": plan.report.failed,
        "results": plan.report.results,
        "new_minions": plan.new_minions,
        "former_scopes": plan.former_scopes,
        "scopes": [planned.to_json() for planned in plan.scopes],
        "pins": plan.pins,
        "key_id": _authenticate(key, None)[:_ID_LENGTH],
    }
    document = json.loads(json.dumps(content, default=str))  # as a reader will see it
    document["mac"] = _authenticate(key, document)
    buffer = io.BytesIO()  # json.dumps would keep millions of small strings in a list
    buffer.writelines(map(str.encode, json.JSONEncoder(indent=1).iterencode(document)))
    data = buffer.getvalue()
    if len(data) > _MAX_PLAN_BYTES:
        raise InputError(f"save: the plan is over {_MAX_PLAN_BYTES // 2**20} MiB. Split it with target=.")
    file_io.write_atomic(plan.path, data)
    return str(document["mac"][:_ID_LENGTH])


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A person could read the first of two equal keys, while the program uses the second."""
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def read_bytes(path: Path) -> bytes:
    """Return the content of a plan's file. Raises InputError if it cannot be read, or is too large."""
    try:
        file_io.check_regular_file(path, str(path), _MAX_PLAN_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"plan: {path} cannot be read: {error.strerror}.") from error


def _parse_document(path: Path, data: bytes) -> dict[str, Any]:
    try:
        text = file_io.decode_text(data, str(path), _MAX_PLAN_BYTES)
        document = dict(json.loads(text, object_pairs_hook=_refuse_repeated_keys))
        if document["version"] > _FORMAT_VERSION:
            raise InputError(f"{path} was saved by a later saltext-estate. {PLAN_AGAIN}")
        if not ("results" in document and {"basis", "scopes"} & set(document)):
            raise ValueError("it lacks a plan's keys")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(
            f"plan: {path} is not what estate.plan writes with save=, or it was edited."
        ) from error
    return document


def read(path: Path, key: bytes) -> SavedPlan:
    """Return the saved plan at ``path``. Raises InputError unless it is of version 1, or authentic."""
    return parse(path, read_bytes(path), key)


def parse(path: Path, data: bytes, key: bytes) -> SavedPlan:
    """Like ``read``, for the content of the file at ``path``."""
    document = _parse_document(path, data)
    if document["version"] == 1 and "scopes" not in document:
        return _read_version_1(path, document)
    mac = str(document.pop("mac", ""))
    if not hmac.compare_digest(mac.encode(errors="replace"), _authenticate(key, document).encode()):
        if document.get("key_id") != _authenticate(key, None)[:_ID_LENGTH]:
            raise InputError(f"{path} is from another master, or this one's cache was cleared. {PLAN_AGAIN}")
        raise InputError(f"{path} was edited after it was saved. {PLAN_AGAIN}")
    return SavedPlan(
        path,
        Report(document["status"], document["summary"], document["results"], document["failed"]),
        document["made"],
        document["by"],
        document["stages"],
        Targets(tuple(document["target"]), tuple(document["exclude"])),
        list(map(PlannedScope.from_json, document["scopes"])),
        document["new_minions"],
        document["pins"],
        document["pack_version"],
        mac[:_ID_LENGTH],
        document.get("former_scopes", {}),
        document.get("pillarenv"),
        document.get("commit"),
    )


def _read_version_1(path: Path, document: Mapping[str, Any]) -> SavedPlan:
    """Return a plan that has only rows. Each entry of a row's ``changes`` becomes a resource change."""
    try:
        rows = rows_from_results(document["results"])
        for row in rows:
            row.resource_changes = [
                {
                    "address": f"{row.key}::{name}",
                    "action": "delete" if name in row.destructive else "update",
                    "attributes": {"": {"old": diff["old"], "new": diff["new"]}},
                }
                for name, diff in row.changes.items()
            ]
        report = build_report(rows, dry_run=True)._replace(summary=str(document["summary"]))
        return SavedPlan(path, report, str(document["made"]), str(document["by"]), list(document["stages"]))
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(f"plan: {path} is not what estate.plan writes with save=.") from error


def _is_saved_plan(path: Path) -> bool:
    try:
        _parse_document(path, read_bytes(path))
    except InputError:
        return False
    return True


FILE_KIND = output_files.FileKind("a plan that estate.plan saved", _is_saved_plan)
