"""Finds the secrets in a cluster's settings, for ``core.redaction`` to mask."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core import hashing, redaction
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import Redactor

_RECORD_VERSION = 1
_PRIVATE_KEY_FIELDS = ("sshKey", "apicUserKey")
_SECRET_MANIFEST = re.compile(r"""\bkind["']?: *["']?Secret\b""")


def _is_secret_name(name: str) -> bool:
    return name in _PRIVATE_KEY_FIELDS or redaction.is_secret_name(name)


def _leaves_as_text(data: Any) -> list[str]:
    """Return each string and integer in nested data, as a string."""
    leaves = [leaf for _, leaf in diff.iter_leaves([data])]
    return [str(leaf) for leaf in leaves if isinstance(leaf, str | int) and not isinstance(leaf, bool)]


def find_sdb_values(declared: Any, resolved: Any) -> list[str]:
    """Return the values in ``resolved`` that ``declared`` has an ``sdb://`` address for."""
    declared_leaves = dict(diff.iter_leaves([declared]))
    resolved_leaves = diff.iter_leaves([resolved])
    return _leaves_as_text([leaf for path, leaf in resolved_leaves if leaf != declared_leaves.get(path)])


def build_change_redactor(sdb_values: Iterable[str], documents: list[Any]) -> Redactor:
    """Return a redactor for the differences between ``documents``."""
    manifests = [text for text in _leaves_as_text(documents) if _SECRET_MANIFEST.search(text)]
    return Redactor([*sdb_values, *manifests], _is_secret_name)


def mask_differences(
    differences: Mapping[str, Any],
    sdb_values: list[str],
    sdb_record: SdbRecord,
    *documents: Mapping[str, Any],
) -> dict[str, Any]:
    """Mask the old and new value at each path of ``documents``. An old one may be a former secret."""
    former_secrets = sdb_record.find_in([values["old"] for values in differences.values()])
    redactor = build_change_redactor(sdb_values + former_secrets, [differences])
    return redactor.mask_changes(differences, *documents)


def build_message_redactor(sdb_values: Iterable[str], documents: list[Any]) -> Redactor:
    """Return a redactor for text that may quote any secret of ``documents`` without its name."""
    redactor = build_change_redactor(sdb_values, documents)
    masked_leaves = dict(diff.iter_leaves(redactor.mask_data(documents)))
    for path, leaf in diff.iter_leaves(documents):
        if masked_leaves[path] == leaf:
            continue
        # The leaf holds a secret: a password in a URL, the value of NAME=VALUE, or else all of it.
        text = str(leaf)
        name, _, value = text.partition("=")
        redactor.add(redaction.url_passwords(text))
        if masked_leaves[path] == f"{name}={redaction.MASK}":
            redactor.add(value)
        elif masked_leaves[path] != redaction.mask_urls(text):
            redactor.add(text)
    return redactor


class SdbRecord:
    """Salted digests of a cluster's ``sdb://`` values, which stay secret after pillar has dropped them."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, values: Iterable[str]) -> None:
        """Remember ``values`` as secrets."""
        content = self._read()
        digests = {_digest(content["salt"], value) for value in values}
        if not digests <= set(content["digests"]):
            content["digests"] = sorted(digests.union(content["digests"]))
            file_io.write_document(self._path, _RECORD_VERSION, content)

    def find_in(self, data: Any) -> list[str]:
        """Return the values in nested data that once came from ``sdb://``."""
        content = self._read()
        if not content["digests"]:
            return []
        values = set(_leaves_as_text(data))
        return [value for value in values if _digest(content["salt"], value) in content["digests"]]

    def delete(self) -> None:
        """Delete the record, if there is one."""
        self._path.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any]:
        empty: Mapping[str, Any] = {"salt": os.urandom(16).hex(), "digests": []}
        return {**empty, **file_io.read_cache(self._path, _RECORD_VERSION)}


def _digest(salt: str, value: str) -> str:
    """Digest a value without the white space around it, which ``/v3`` trims."""
    return hashing.salted_digest(salt, value.strip())
