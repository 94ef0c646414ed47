"""Makes changes, or in a dry run only records them, so that both take the same path through the code."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, describe_os_error, log_failure

from . import context, enforcement, fingerprints
from .changes import Action, Address, Change, Deferred, Diff, to_salt_changes
from .result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

Write = Callable[[], object]


class Details(TypedDict, total=False):
    """What ``Recorder.describe`` takes besides the attributes. The last four are fields of ``Change``."""

    # What the change sets, unmasked, by name. By default it is the attributes' new values, so it is needed
    # wherever those are masked or abridged, or depend on the old state. The names are not kept secret.
    desired: Mapping[str, Any]
    # For a deletion or a replacement: what tells this thing from a later one of the same name, such as a UUID
    identity: Any
    path: Iterable[str]
    depends_on: Iterable[Address]
    importing: bool
    disruptive: bool


@dataclass
class Recorder:
    """Every write to a managed system goes through one of these, which checks it against any saved plan."""

    system: str
    scope: str
    dry_run: bool
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    deferred: list[Deferred] = field(default_factory=list)

    def describe(
        self, action: Action, kind: str, name: str, attributes: Mapping[str, Diff], **details: Unpack[Details]
    ) -> Change:
        """Return a change in this recorder's scope, without making or recording it."""
        address = Address(self.system, self.scope, kind, name)
        key = context.current_or_default().key
        values = _values_to_bind(action, attributes, details) if key else {}
        return Change(
            address,
            action,
            dict(attributes),
            {label: fingerprints.fingerprint(key, address, label, value) for label, value in values.items()},
            tuple(details.get("path", ())),
            tuple(details.get("depends_on", ())),
            details.get("importing", False),
            details.get("disruptive", False),
        )

    def apply(self, change: Change, write: Write | None = None) -> None:
        """Call ``write``, unless this is a dry run, and record the change once that has succeeded."""
        self.apply_all([change], write)

    def apply_all(self, changes: Iterable[Change], write: Write | None = None) -> None:
        """Like ``apply``, for one write that makes several changes."""
        changes = list(changes)
        if not self.dry_run:
            enforcement.require_planned(changes, "The work stopped before that.")
            if write:
                write()
        self.changes += changes

    def hold_back(self, change: Change, needs_consent: str) -> None:
        """
        List a change that may not be made yet, if this is a plan. Any other run gets a warning.

        Raises EstateError if a saved plan has the change, since its apply must not pass without it.
        """
        allowed = context.current_allowed()
        if allowed is not None and not enforcement.find_unplanned([change], allowed):
            raise EstateError(needs_consent)
        if allowed is None and context.is_for_saved_plan(self.dry_run):
            self.changes.append(dataclasses.replace(change, needs_consent=needs_consent))
        else:
            self.warnings.append(needs_consent)

    def create(
        self,
        kind: str,
        name: str,
        attributes: Mapping[str, Diff],
        write: Write | None = None,
        **details: Unpack[Details],
    ) -> None:
        """Describe and apply the creation of a thing."""
        self.apply(self.describe(Action.CREATE, kind, name, attributes, **details), write)

    def update(
        self,
        kind: str,
        name: str,
        attributes: Mapping[str, Diff],
        write: Write | None = None,
        **details: Unpack[Details],
    ) -> None:
        """Describe and apply a change in place."""
        self.apply(self.describe(Action.UPDATE, kind, name, attributes, **details), write)

    def delete(
        self,
        kind: str,
        name: str,
        attributes: Mapping[str, Diff],
        write: Write | None = None,
        **details: Unpack[Details],
    ) -> None:
        """Describe and apply the deletion of a thing."""
        self.apply(self.describe(Action.DELETE, kind, name, attributes, **details), write)

    def defer(self, reason: str, kind: str = "", name_prefix: str = "") -> None:
        """In a dry run, record that changes of this kind, or of the whole scope, cannot be listed yet."""
        entry = Deferred(Address(self.system, self.scope, kind, name_prefix), reason)
        if self.dry_run and entry not in self.deferred:
            self.deferred.append(entry)

    def run(self, step: Callable[[Recorder], str | None]) -> Result:
        """Call ``step``, which may return a comment. If it fails, the error has what was changed by then."""
        try:
            comment = step(self)
        except EstateError as error:
            error.changes = [
                *self.changes,
                *(change for change in error.changes if change not in self.changes),
            ]
            raise
        except OSError as error:
            raise EstateError(describe_os_error(error), changes=self.changes) from error
        return self.result(comment or "")

    def result(self, comment: str = "") -> Result:
        """Return what has been recorded. The default comment names the changes."""
        if not comment and self.changes:
            verb = "Would change" if self.dry_run else "Changed"
            comment = f"{verb} {format_names(list(to_salt_changes(self.changes)))}."
        comment = comment or "Already as declared."
        return Result(comment, list(self.changes), list(self.warnings), deferred=list(self.deferred))


def _values_to_bind(action: Action, attributes: Mapping[str, Diff], details: Details) -> dict[str, Any]:
    """
    Return what a change gets fingerprints for.

    A plan that creates a thing also allows the updates and restarts that finish it after an interruption.
    """
    values: dict[str, Any] = {}
    if action is not Action.DELETE:
        values |= details.get("desired", {name: diff["new"] for name, diff in attributes.items()})
    if action.is_destructive:
        values["(delete)"] = details.get("identity")
    is_new = action in (Action.CREATE, Action.REPLACE)
    if is_new:
        values["(create)"] = True
    if is_new or details.get("disruptive"):
        values["(disrupt)"] = True
    if details.get("importing"):
        values["(import)"] = True
    return values or {"(update)": True}


def result_of(work: Callable[[], Result]) -> Result:
    """Call ``work``, and turn its error into a result."""
    try:
        return work()
    except OSError as error:
        log_failure(error)
        return Result.failure(describe_os_error(error))
    except EstateError as error:
        log_failure(error)
        return error.to_result()


def run_unit(work: Callable[[bool], Result], dry_run: bool) -> Result:
    """
    Call ``work`` for one unit, with ``dry_run`` as its argument, and turn an error into a result.

    Under a saved plan, a real run starts with a dry one, and changes nothing unless the plan allows it all.
    """

    def check_and_run() -> Result:
        if not dry_run and context.current_allowed() is not None:
            preview = result_of(lambda: work(True))
            if preview.status == "failed":
                return dataclasses.replace(preview, changes=[], deferred=[])
            enforcement.require_planned(preview.changes)
        return work(dry_run)

    return result_of(check_and_run)
