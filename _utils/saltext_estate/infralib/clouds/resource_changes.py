"""Records the changes to the resources that Infralib itself keeps in a cloud."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder, Write


class CloudResource:
    """
    One resource, whose changes go through a ``Recorder``.

    Its key in Salt's ``changes`` is ``label``, by default its kind and name. A setting's name follows that.
    """

    def __init__(self, recorder: Recorder, kind: str, name: str, label: str = "") -> None:
        self._recorder = recorder
        self._kind = kind.lower().replace(" ", "-")
        self._name = name
        self._label = label or f"{kind} {name}"

    def describe(
        self, action: Action, old: Any, new: Any, setting: str = "", desired: Mapping[str, Any] | None = None
    ) -> Change:
        """Return a change to one setting, or to the whole. A plan binds ``desired``, or else ``new``."""
        return self._recorder.describe(
            action,
            self._kind,
            self._name,
            {f"{self._label} {setting}" if setting else "": describe_change(old, new)},
            desired={setting or "value": new} if desired is None else desired,
            path=() if setting else (self._label,),
        )

    def create(
        self,
        write: Write | None,
        old: Any = None,
        new: Any = "created",
        desired: Mapping[str, Any] | None = None,
    ) -> None:
        """Create it. ``desired`` has the settings that a rerun may still have to make after a kill."""
        self._recorder.apply(self.describe(Action.CREATE, old, new, desired=desired), write)

    def update(
        self, write: Write, old: Any, new: Any, setting: str = "", desired: Mapping[str, Any] | None = None
    ) -> None:
        """Change it in place."""
        self._recorder.apply(self.describe(Action.UPDATE, old, new, setting, desired), write)

    def store_secret(self, write: Write, exists: bool, value: str) -> None:
        """Create or update it with a value that is never shown."""
        if exists:
            self.update(write, MASK, MASK, desired={"value": value})
        else:
            self.create(write, new=MASK, desired={"value": value})

    def delete(self, write: Write, old: Any = "present", identity: Any = None) -> None:
        """Delete it. ``identity`` tells it from a later one of the same name."""
        attributes = {"": describe_change(old, None)}
        self._recorder.delete(
            self._kind, self._name, attributes, write, identity=identity, path=[self._label]
        )
