"""
Compares and writes the agent's files, which are named ``config``, ``ca``, ``interval`` and ``proxy``.

Each file is replaced whole, but its changes are listed by key, certificate or unit directive.
"""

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
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.redaction import Redactor
from saltext_estate.deployd.config import AgentSettings

from . import config_secrets
from .rendering import MANAGED_HEADER

UNIT_FILE_NAMES = ("interval", "proxy")


@dataclass(frozen=True)
class ManagedFile:
    """One of the agent's files, with the mode and owner that it should have."""

    name: str
    path: Path
    mode: int = 0o644
    group: str | None = None  # if set, the file belongs to root and this group

    def read(self) -> str | None:
        """Return the file's text, or None if there is no regular file."""
        if not self.path.is_file():
            return None
        return self.path.read_bytes().decode(errors="replace")

    def has_managed_header(self) -> bool:
        """Return whether the file's first line says that this pack wrote it."""
        return (self.read() or "").startswith(MANAGED_HEADER)

    def compare(self, text: str | None, secret_keys: Collection[str]) -> dict[str, Any]:
        """Return what ``write(text)`` would change. None removes only a unit file that this pack wrote."""
        current_text = self.read()
        if text is None and not (self.name in UNIT_FILE_NAMES and self.has_managed_header()):
            return {}
        changes = compare_texts(self.name, current_text, text, secret_keys)
        if current_text is None:
            return {str(self.path): describe_change(None, "written"), **changes}
        if text is None:
            return {str(self.path): describe_change("written", None), **changes}
        return changes | self._compare_permissions()

    def _compare_permissions(self) -> dict[str, Any]:
        file_stat = self.path.stat()
        current_mode = stat.S_IMODE(file_stat.st_mode)
        changes = {}
        if current_mode != self.mode:
            changes["file mode"] = describe_change(f"{current_mode:04o}", f"{self.mode:04o}")
        if self.group and (file_stat.st_uid != 0 or file_stat.st_gid != _find_group_id(self.group)):
            current_owner = f"{file_stat.st_uid}:{file_stat.st_gid}"
            changes["file owner"] = describe_change(current_owner, f"root:{self.group}")
        return changes

    def write(self, text: str | None) -> None:
        """Replace the file with ``text``, or remove it if that is None."""
        if text is None:
            self.path.unlink()
            return
        if self.path.exists() and not self.path.is_file():  # a masked unit is a link to /dev/null
            raise EstateError(f"{self.path} is not a regular file, so it was left alone. Remove it.")
        owner = None
        if self.group:
            group_id = _find_group_id(self.group)
            if group_id is None:
                raise EstateError(
                    f"There is no group {self.group}. Correct deployd:group, or set create_user."
                )
            self._create_parent_folders(group_id)
            owner = (0, group_id)
        file_io.rewrite_system_file(self.path, text.encode(), self.mode, owner)

    def _create_parent_folders(self, group_id: int) -> None:
        """Create the missing parent folders, so that only root and the group can enter them."""
        for folder in reversed(self.path.parents):
            if not folder.exists():
                folder.mkdir()
                folder.chmod(0o750)
                os.chown(folder, 0, group_id)


def files_by_name(agent: AgentSettings) -> dict[str, ManagedFile]:
    """Return the agent's four files by name."""
    files = (
        ManagedFile("config", Path(agent.config_file), 0o640, agent.group or agent.user),
        ManagedFile("ca", Path(agent.ca_file)),
        ManagedFile("interval", Path(agent.interval_file)),
        ManagedFile("proxy", Path(agent.proxy_file)),
    )
    return {file.name: file for file in files}


def step_name(file_name: str) -> str:
    """Return a file's name in a plan, which is the id of its state without ``deployd-``."""
    return f"{file_name}-file" if file_name in UNIT_FILE_NAMES else file_name


def compare_texts(
    file_name: str, old: str | None, new: str | None, secret_keys: Collection[str]
) -> dict[str, Any]:
    """Return the keys, certificates or directives that differ between two texts of one file."""
    if old == new:
        return {}
    if file_name == "config":
        changes = config_secrets.masked_changes(old or "", new or "", secret_keys)
    elif file_name == "ca":
        changes = diff.compare(_parse_certificates(old or ""), _parse_certificates(new or ""))
    else:
        changes = compare_masked(_parse_directives(old or ""), _parse_directives(new or ""))
    return changes or {"comments or layout": describe_change("different", "as declared")}


def compare_masked(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the old and new value of each path that differs, with secrets masked."""
    return Redactor().mask_changes(diff.compare(old, new), old, new)


def _parse_certificates(pem: str) -> dict[str, str]:
    """Return each certificate's subject, keyed by the start of its fingerprint."""
    try:
        certificates = x509.load_pem_x509_certificates(pem.encode()) if pem else []
    except ValueError:
        return {"text": "not PEM"}
    subjects = {}
    for certificate in certificates:
        fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
        subjects[f"certificate {fingerprint[:16]}"] = certificate.subject.rfc4514_string()
    return subjects


def _parse_directives(unit_text: str) -> dict[str, Any]:
    directives: dict[str, Any] = {}
    for line in unit_text.splitlines():
        name, equals_sign, value = line.partition("=")
        if not equals_sign or not name.isalnum():
            continue
        directives[name] = value
        if name.startswith("Exec"):  # split into words, so that the one after --token is masked
            with suppress(ValueError):
                directives[name] = shlex.split(value)
    return directives


def _find_group_id(name: str) -> int | None:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        return None
