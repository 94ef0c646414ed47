"""``nodegrid.adopt``: write the current settings of devices as pillar files."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import output_files, pillar_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.settings.text import fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Page

from . import backups

log = logging.getLogger(__name__)


class _AdoptedSettings:
    """One device's settings in the shape of pillar ``nodegrid:settings``, and what had to be omitted."""

    def __init__(self, pages: snapshot.Pages) -> None:
        self.settings: dict[str, Any] = {}
        self.omitted_secrets: list[str] = []
        self.omitted_fields: list[str] = []  # each with the reason
        declarable_pages = {path: self._filter_declarable(path, page) for path, page in pages.items()}
        # A rule in a list declares the whole rule, and would clear an omitted field. So the rules of a chain
        # that lost a field are declared one by one, each under its own path.
        incomplete_chains = {
            syntax.parent(path)
            for path, page in pages.items()
            if lists.first_position(syntax.parent(path)) == 0
            and len(declarable_pages[path]) < sum(map(bool, page.values()))
        }
        for path, page in declarable_pages.items():
            parent = syntax.parent(path)
            is_list_item = lists.first_position(parent) is not None and parent not in incomplete_chains
            if page and (is_list_item or lists.first_position(path) == 0):
                self.settings.setdefault(parent, []).append(page)
            elif page:
                self.settings[path] = page

    def _filter_declarable(self, path: str, page: Page) -> Page:
        """Return the non-empty fields of a page that pillar can declare, and record the others."""
        if snapshot.is_community(path, page):
            self.omitted_secrets.append(f"{path} (the whole item)")
            return {}
        declarable_fields: Page = {}
        for name, device_value in page.items():
            value = device_value.rstrip("\n") if name in fields.MULTI_LINE else device_value
            try:
                if masking.is_masked(value):
                    self.omitted_secrets.append(f"{path} {name}")
                elif secrets.is_sdb_address(value):
                    raise ValueError("pillar would take it for the address of a secret.")
                elif value:
                    # Both calls raise ValueError for what could not be sent back to a device.
                    syntax.parse_settings_path(path)
                    syntax.format_assignment(syntax.parse_field_name(name), value)
                    declarable_fields[name] = pillar_files.QuotedValue(value)
            except ValueError as error:
                self.omitted_fields.append(f"{path} {name}: {error}")
        return declarable_fields

    def to_sls(self) -> str:
        """Return the SLS file's text. The master will render it, so a gateway must never supply this text."""
        return pillar_files.format_sls("nodegrid.adopt", {"nodegrid": {"settings": self.settings}})


def _sls_name(device_id: str) -> str:
    """Return a safe SLS name. Salt reads a dot as a folder and ``*`` as a pattern, and reserves two names."""
    name = re.sub(r"[^\w-]", "_", device_id)
    return f"{name}_" if name in ("top", "init") else name


def _adopt_device(backup_reply: Reply, path: Path, test: bool) -> Reply:
    """Write the backup in a device's reply to ``path``, and return the device's row."""
    row: dict[str, Any] = {}
    try:
        adopted = _AdoptedSettings(backups.parse_fetched_backup(backups.unpack_backup(backup_reply)).pages)
        row = {"file": str(path), "secrets_left_out": adopted.omitted_secrets, "left": adopted.omitted_fields}
        log.debug(
            "%s: %d paths adopted, %d secrets and %d other fields omitted",
            path,
            len(adopted.settings),
            len(adopted.omitted_secrets),
            len(adopted.omitted_fields),
        )
        return Reply(pillar_files.write_sls(path, adopted.to_sls(), test) | row)
    except EstateError as error:
        log_failure(error)
        return Reply(row, str(error))


def adopt(fleet: Fleet, folder: Any, test: Any) -> Report:
    """Write one SLS file for each device into ``folder``."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    folder_text = validation.parse_argument("folder", validation.parse_text, folder)
    if not folder_text.strip():
        raise EstateError("folder: this is empty. Name a folder in your pillar tree.")
    folder_path = validation.parse_argument("folder", output_files.parse_allowed_path, folder_text)
    replies = fleet.run_task(backups.fetch_backup)
    device_by_path: dict[Path, str] = {}  # two ids can have the same SLS name
    for device_id, reply in replies.items():
        path = folder_path / f"{_sls_name(device_id)}.sls"
        owner_id = device_by_path.setdefault(path, device_id)
        if owner_id != device_id:
            replies[device_id] = Reply(
                {}, f"{path} is for {owner_id}. Adopt this device into another folder."
            )
        elif not reply.error:
            replies[device_id] = _adopt_device(reply, path, dry_run)
    new_count = sum(reply.data.get("status") == "new" for reply in replies.values())
    summary = f"{'would write' if dry_run else 'wrote'} {format_count(new_count, 'file')} in {folder_path}"
    return fleet.build_report(replies, summary, "changes" if dry_run and new_count else "ok")
