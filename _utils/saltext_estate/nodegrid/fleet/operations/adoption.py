"""Writes live devices' settings as pillar."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.settings.text import fields, syntax
from saltext_estate.nodegrid.settings.text.export import Page

from . import backups

# Salt overlooks the first line if an editor puts a byte order mark before it, and then runs Jinja.
_HEADER = "#!yaml\n# Written by nodegrid.adopt. To use Jinja here, remove the line above.\n"
# What could start a Jinja tag, or the line comment that many masters define in jinja_env.
_JINJA = re.compile(r"\{(?=[{%#])|(?<=[}%#])\}|(?<=#)#")
_PLAIN_KEY = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][\w/.|@+-]*", re.ASCII)


class _SettingValue(str):
    __slots__ = ()


class _Dumper(yaml.SafeDumper):
    """Quotes every value, and each key that is more than a word or a path, so that no type is guessed."""

    def text(self, text: str) -> yaml.ScalarNode:
        style: str | None = '"'
        if not isinstance(text, _SettingValue):
            style = None if _PLAIN_KEY.fullmatch(text) else '"'
        elif "\n" in text and text.replace("\n", "").isprintable() and not _JINJA.search(text):
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_representer(_SettingValue, _Dumper.text)
_Dumper.add_representer(str, _Dumper.text)


def _dump_yaml(data: dict[str, Any]) -> str:
    """Return YAML that Jinja leaves as it is. Only quoted text can hold a delimiter, so escapes work."""
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return _JINJA.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


class _AdoptedSettings:
    def __init__(self, pages: snapshot.Pages) -> None:
        self.settings: dict[str, Any] = {}
        self.secrets: list[str] = []
        self.left: list[str] = []
        kept = {path: self._declarable(path, page) for path, page in pages.items()}
        # A rule in a list is the whole rule, so a chain that lost a field is declared position by position.
        partial = {
            syntax.parent(path)
            for path, page in pages.items()
            if fields.first_position(syntax.parent(path)) == 0
            and len(kept[path]) < sum(map(bool, page.values()))
        }
        for path, page in kept.items():
            parent = syntax.parent(path)
            listed = fields.first_position(parent) is not None and parent not in partial
            if page and (listed or fields.first_position(path) == 0):
                self.settings.setdefault(parent, []).append(page)
            elif page:
                self.settings[path] = page

    def _declarable(self, path: str, page: Page) -> Page:
        if snapshot.is_community(path, page):
            self.secrets.append(f"{path} (the whole item)")
            return {}
        kept: Page = {}
        for name, held in page.items():
            text = held.rstrip("\n") if name in fields.MULTI_LINE else held
            try:
                if snapshot.is_masked(text):
                    self.secrets.append(f"{path} {name}")
                elif secrets.is_sdb_address(text):
                    raise ValueError("pillar would take it for the address of a secret.")
                elif text:
                    syntax.parse_settings_path(path)
                    syntax.format_assignment(syntax.parse_field_name(name), text)
                    kept[name] = _SettingValue(text)
            except ValueError as err:
                self.left.append(f"{path} {name}: {err}")
        return kept

    def to_sls(self) -> str:
        """Made on the master, which will run it: a gateway sends nothing but settings."""
        return _HEADER + _dump_yaml({"nodegrid": {"settings": self.settings}})


def sls_name(device: str) -> str:
    """Salt reads a dot as a folder and ``*`` as a pattern, and reserves ``top`` and ``init``."""
    name = re.sub(r"[^\w-]", "_", device)
    return f"{name}_" if name in ("top", "init") else name


def _write(file: Path, text: str, test: bool) -> dict[str, str]:
    try:
        old = file.read_bytes()
    except FileNotFoundError:
        if not test:
            file_io.write_atomic(file, text.encode(), 0o644)
        return {"status": "new"}
    except OSError as err:
        raise EstateError(f"{file} cannot be read: {err.strerror}.") from None
    if old == text.encode():
        return {"status": "unchanged"}
    beside = file.with_name(f"{file.name}.new")
    if not test:
        file_io.write_atomic(beside, text.encode(), 0o644)
    raise EstateError(
        f"{file} differs and is left as it is. The device's settings {'would go to' if test else 'are in'} "
        f"{beside.name}: merge the two, or move that over it."
    )


def adopt(fleet: Fleet, folder: Any, test: Any) -> Report:
    dry, given = (
        validation.parse_argument("test", validation.parse_flag, test),
        validation.parse_argument("folder", validation.parse_text, folder),
    )
    if not given.strip():
        raise EstateError("folder: this is empty. Name a folder in your pillar tree.")
    place = validation.parse_argument("folder", output_files.parse_allowed_path, given)
    replies, owners = fleet.run_task(backups.fetch_backup), dict[Path, str]()
    for device, reply in replies.items():
        file = place / f"{sls_name(device)}.sls"
        if (owner := owners.setdefault(file, device)) != device:
            replies[device] = Reply({}, f"{file} is for {owner}. Adopt this one into another folder.")
        elif not reply.error:
            row: dict[str, Any] = {}
            try:
                found = _AdoptedSettings(backups.parse_fetched_backup(backups.unpack_backup(reply)).pages)
                row = {"file": str(file), "secrets_left_out": found.secrets, "left": found.left}
                replies[device] = Reply(_write(file, found.to_sls(), dry) | row)
            except EstateError as err:
                replies[device] = Reply(row, str(err))
    new = sum(reply.data.get("status") == "new" for reply in replies.values())
    summary = f"{'would write' if dry else 'wrote'} {format_count(new, 'file')} in {place}"
    return fleet.build_report(replies, summary, "changes" if dry and new else "ok")
