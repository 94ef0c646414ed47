"""Stores what an Argo CD plan allows a later apply to do. It holds only names, and so no secret."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping

from saltext_estate.core.errors import EstateError

_FILE_NAME = "argocd.json"
_FORMAT_VERSION = 1
_UNREADABLE_MESSAGE = "The saved plan cannot be read, so nothing was applied. Make a new plan."


@dataclasses.dataclass
class SavedPlan:
    """The actions that a plan has shown. The field names are the keys of the stored file."""

    install: bool = False  # install Argo CD itself, with Helm
    objects: list[str] = dataclasses.field(default_factory=list)  # the labels to apply, or to destroy
    # The Applications to sync, by label, each with the resources that it may prune.
    syncs: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def to_files(self) -> dict[str, bytes]:
        """Return the plan as files to store, by name."""
        return {_FILE_NAME: json.dumps({"version": _FORMAT_VERSION, **dataclasses.asdict(self)}).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> SavedPlan:
        """Load what ``to_files`` returned. Raises EstateError if it is damaged or has another version."""
        try:
            content = json.loads(files[_FILE_NAME])
            if content.pop("version") == _FORMAT_VERSION:
                return cls(**content)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise EstateError(_UNREADABLE_MESSAGE) from error
        raise EstateError(_UNREADABLE_MESSAGE)
