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

_VERSION = 1
_PRIVATE_KEY_FIELDS = ("sshKey", "apicUserKey")
_SECRET_MANIFEST = re.compile(r"""\bkind["']?: *["']?Secret\b""")


def _is_secret_name(name: str) -> bool:
    return name in _PRIVATE_KEY_FIELDS or redaction.is_secret_name(name)


def _texts(data: Any) -> list[str]:
    """Return each text and number in nested data."""
    leaves = [leaf for _, leaf in diff.iter_leaves([data])]
    return [str(leaf) for leaf in leaves if isinstance(leaf, str | int) and not isinstance(leaf, bool)]


def from_sdb(declared: Any, resolved: Any) -> list[str]:
    """Return the values in ``resolved`` that ``declared`` has an ``sdb://`` address for."""
    declared_leaves = dict(diff.iter_leaves([declared]))
    return _texts([leaf for path, leaf in diff.iter_leaves([resolved]) if leaf != declared_leaves.get(path)])


def for_changes(sdb_values: Iterable[str], documents: list[Any]) -> Redactor:
    """Return a redactor for the differences between ``documents``."""
    manifests = [text for text in _texts(documents) if _SECRET_MANIFEST.search(text)]
    return Redactor([*sdb_values, *manifests], _is_secret_name)


def for_messages(sdb_values: Iterable[str], documents: list[Any]) -> Redactor:
    """Return a redactor for text that may quote any secret of ``documents`` without its name."""
    redactor = for_changes(sdb_values, documents)
    masked = dict(diff.iter_leaves(redactor.mask_data(documents)))
    for path, leaf in diff.iter_leaves(documents):
        if masked[path] == leaf:
            continue
        text = str(leaf)
        name, _, value = text.partition("=")
        redactor.add(redaction.url_passwords(text))
        if masked[path] == f"{name}={redaction.MASK}":
            redactor.add(value)
        elif masked[path] != redaction.mask_urls(text):
            redactor.add(text)
    return redactor


class SdbRecord:
    """Salted digests of a cluster's ``sdb://`` values, which stay secret after pillar has dropped them."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, values: Iterable[str]) -> None:
        """Remember ``values`` as secrets."""
        content = self._read()
        added = {_digest(content["salt"], value) for value in values}
        if not added <= set(content["digests"]):
            content["digests"] = sorted(added.union(content["digests"]))
            file_io.write_document(self._path, _VERSION, content)

    def find_in(self, data: Any) -> list[str]:
        """Return the values in nested data that once came from ``sdb://``."""
        content = self._read()
        if not content["digests"]:
            return []
        return [text for text in set(_texts(data)) if _digest(content["salt"], text) in content["digests"]]

    def forget(self) -> None:
        """Delete the record."""
        self._path.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any]:
        empty: Mapping[str, Any] = {"salt": os.urandom(16).hex(), "digests": []}
        return {**empty, **file_io.read_cache(self._path, _VERSION)}


def _digest(salt: str, value: str) -> str:
    """Digest a value without the white space around it, which ``/v3`` trims."""
    return hashing.salted_digest(salt, value.strip())
