"""What a plan allows a later apply to do. It holds names only."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping

from saltext_estate.core.errors import EstateError

_FILE, _VERSION = "argocd.json", 1


@dataclasses.dataclass
class Intent:
    install: bool = False  # Argo CD itself, with Helm
    objects: list[str] = dataclasses.field(default_factory=list)  # to apply, or in a destroy to delete
    syncs: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # with what each may prune

    def saved(self) -> dict[str, bytes]:
        return {_FILE: json.dumps({"version": _VERSION, **dataclasses.asdict(self)}).encode()}

    @classmethod
    def load(cls, saved: Mapping[str, bytes]) -> Intent:
        try:
            content = json.loads(saved[_FILE])
            if content.pop("version") == _VERSION:
                return cls(**content)
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise EstateError("The saved plan cannot be read, so nothing was applied. Make a new plan.")
