"""Compares and writes the agent's files. Each is replaced whole, and its changes are listed by part."""

from __future__ import annotations

import grp
import os
import shlex
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import Redactor
from saltext_estate.deployd.config import Agent

from . import config_secrets
from .rendering import MARK

UNITS = ("interval", "proxy")


@dataclass(frozen=True)
class ManagedFile:
    name: str
    path: Path
    mode: int = 0o644
    group: str | None = None  # if set, the file belongs to root and this group

    def read(self) -> str | None:
        """Return the file's text, or None if there is no regular file."""
        if not self.path.is_file():
            return None
        return self.path.read_bytes().decode(errors="replace")

    def is_marked(self) -> bool:
        """Return whether the file says that this pack wrote it."""
        return (self.read() or "").startswith(MARK)

    def changes(self, text: str | None, secret_keys: Collection[str]) -> dict[str, Any]:
        """Return what ``write`` would change. Without ``text``, only a unit that this pack wrote goes."""
        current = self.read()
        if text is None and not (self.name in UNITS and self.is_marked()):
            return {}
        changes = text_changes(self.name, current, text, secret_keys)
        if current is None:
            return {str(self.path): describe_change(None, "written"), **changes}
        if text is None:
            return {str(self.path): describe_change("written", None), **changes}
        return changes | self._permission_changes()

    def _permission_changes(self) -> dict[str, Any]:
        status = self.path.stat()
        changes = {}
        if stat.S_IMODE(status.st_mode) != self.mode:
            changes["file mode"] = describe_change(f"{stat.S_IMODE(status.st_mode):04o}", f"{self.mode:04o}")
        if self.group and (status.st_uid != 0 or status.st_gid != _group_id(self.group)):
            changes["file owner"] = describe_change(f"{status.st_uid}:{status.st_gid}", f"root:{self.group}")
        return changes

    def write(self, text: str | None) -> None:
        """Replace the file with ``text``, or remove it."""
        if text is None:
            self.path.unlink()
            return
        if self.path.exists() and not self.path.is_file():  # a masked unit is a link to /dev/null
            raise EstateError(f"{self.path} is not a regular file, so it was left alone. Remove it.")
        owner = None
        if self.group:
            owner = (0, self._make_folders(self.group))
        file_io.rewrite_system_file(self.path, text.encode(), self.mode, owner)

    def _make_folders(self, group: str) -> int:
        """Create the missing parents for ``group`` to enter, and return its id."""
        group_id = _group_id(group)
        if group_id is None:
            raise EstateError(f"There is no group {group}. Correct deployd:group, or set create_user.")
        for folder in reversed(self.path.parents):
            if not folder.exists():
                folder.mkdir()
                folder.chmod(0o750)
                os.chown(folder, 0, group_id)
        return group_id


def files_of(agent: Agent) -> dict[str, ManagedFile]:
    """Return the agent's files by name."""
    managed = (
        ManagedFile("config", Path(agent.config_file), 0o640, agent.group or agent.user),
        ManagedFile("ca", Path(agent.ca_file)),
        ManagedFile("interval", Path(agent.interval_file)),
        ManagedFile("proxy", Path(agent.proxy_file)),
    )
    return {file.name: file for file in managed}


def step_of(name: str) -> str:
    """Return the id of a file's state without ``deployd-``, which is its name in a plan."""
    return f"{name}-file" if name in UNITS else name


def text_changes(name: str, old: str | None, new: str | None, secret_keys: Collection[str]) -> dict[str, Any]:
    """Return the keys, certificates or directives that differ between two texts of the file ``name``."""
    if old == new:
        return {}
    if name == "config":
        changes = config_secrets.changes(old or "", new or "", secret_keys)
    elif name == "ca":
        changes = diff.compare(_certificates(old or ""), _certificates(new or ""))
    else:
        changes = masked_differences(_directives(old or ""), _directives(new or ""))
    return changes or {"comments or layout": describe_change("different", "as declared")}


def masked_differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the old and new values by path, with secrets masked."""
    return Redactor().mask_changes(diff.compare(old, new), old, new)


def _certificates(pem: str) -> dict[str, str]:
    """Return each certificate's subject by the start of its fingerprint."""
    try:
        certificates = x509.load_pem_x509_certificates(pem.encode()) if pem else []
    except ValueError:
        return {"text": "not PEM"}
    subjects = {}
    for certificate in certificates:
        fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
        subjects[f"certificate {fingerprint[:16]}"] = certificate.subject.rfc4514_string()
    return subjects


def _directives(unit: str) -> dict[str, Any]:
    directives: dict[str, Any] = {}
    for line in unit.splitlines():
        name, equals, value = line.partition("=")
        if not equals or not name.isalnum():
            continue
        directives[name] = value
        if name.startswith("Exec"):  # as words, so that the value after --token is known for a secret
            with suppress(ValueError):
                directives[name] = shlex.split(value)
    return directives


def _group_id(name: str) -> int | None:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        return None
