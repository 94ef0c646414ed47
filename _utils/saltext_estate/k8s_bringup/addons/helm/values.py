"""Resolve a release's values for Helm, and mask them in changes and error messages."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.config import secrets
from saltext_estate.core.plan import diff
from saltext_estate.k8s_bringup.config import Release

_MIN_MASKED_LENGTH = 6  # masking every short value would leave no message


class Values:
    """The declared values of one release, with their ``sdb://`` addresses resolved."""

    def __init__(self, release: Release, resolve: secrets.Resolver) -> None:
        self._show_text = release.show_changes
        resolved = secrets.resolve_nested(release.values, resolve)
        self.json = json.dumps(resolved, ensure_ascii=False)
        self._values = json.loads(self.json)  # as Helm will give them back
        self.sdb_paths = [
            path for path, leaf in diff.iter_leaves(release.values) if secrets.is_sdb_address(leaf)
        ]
        self._redactor = redaction.Redactor()
        self._redactor.add_resolved(release.values, resolved)

    def differences(self, old: Mapping[str, Any], old_sdb_paths: Collection[str] | None) -> dict[str, Any]:
        """Return masked changes by path. Without ``old_sdb_paths``, any old text may be a secret."""
        changes = diff.compare(old, self._values, mask=not self._show_text)
        changes = self._redactor.mask_changes(changes, old, self._values)
        sdb_paths = [*self.sdb_paths, *(old_sdb_paths or ())]
        secret_prefixes = tuple(path + separator for path in sdb_paths for separator in ".[")
        for path, change in changes.items():
            if f"{path}.".startswith(secret_prefixes):
                change.update({side: redaction.MASK for side, value in change.items() if value is not None})
            elif old_sdb_paths is None and isinstance(change["old"], str):
                change["old"] = redaction.MASK
        return changes

    def scrub(self, text: str) -> str:
        """Mask the values that a message of Helm or of the API server quotes."""
        leaves = [leaf for _, leaf in diff.iter_leaves(self._values)]
        texts = [leaf for leaf in leaves if isinstance(leaf, str) and len(leaf) >= _MIN_MASKED_LENGTH]
        return self._redactor.mask_text(redaction.scrub(text, texts))
