"""``estate.download`` and ``estate.upload``, which move a plan's files for a caller who has no shell."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.fingerprints import load_or_create_key
from saltext_estate.core.runtime import caller
from saltext_estate.estate.output import html_page, markdown

from . import plan_file

_FILE_KINDS = (markdown.FILE_KIND, html_page.FILE_KIND, plan_file.FILE_KIND)
_EVENT_OVERHEAD = 8192  # bytes of a runner's return event beside the file


def run_download(opts: Mapping[str, Any], file: Any) -> Report:
    """Return the text of a file that ``estate.plan`` wrote."""
    path = validation.parse_argument("file", output_files.parse_path, file)
    try:
        if not (path.is_file() and any(kind.matches(path) for kind in _FILE_KINDS)):
            raise InputError(f"file: {path} does not exist, or is not a file that estate.plan wrote.")
        data = path.read_bytes()
        content = data.decode()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"file: {path} cannot be read as UTF-8 text.") from error
    _require_fits_event(opts, path, data)
    results = {path.name: {"result": True, "content": content}}
    return Report("ok", f"read {len(data):,} bytes from {path}", results, [])


def run_upload(opts: Mapping[str, Any], file: Any, content: Any) -> Report:
    """Write a plan that this master saved. Its bytes are kept, since approvers sign them."""
    path = output_files.parse_output_file("file", file, plan_file.FILE_KIND)
    if path is None or not isinstance(content, str):
        raise InputError("need the name of a file, and as content the text of a plan's file.")
    data = validation.parse_argument("content", str.encode, content)
    plan = plan_file.parse(path, data, load_or_create_key(opts["cachedir"]))
    if not plan.id:
        raise InputError(f"content: a plan of an earlier release is not authentic. {plan_file.PLAN_AGAIN}")
    file_io.write_atomic(path, data)
    return Report("ok", f"plan {plan.id} saved as {path}", {path.name: {"result": True, "id": plan.id}}, [])


def _require_fits_event(opts: Mapping[str, Any], path: Path, data: bytes) -> None:
    """A remote caller gets the return in an event. Salt would cut the file out of one that is too large."""
    if caller.allowed_output_folder() and len(data) + _EVENT_OVERHEAD > opts["max_event_size"]:
        raise InputError(
            f"file: {path} has {len(data):,} bytes, which is too much for a return. "
            "Raise the master's option max_event_size."
        )
