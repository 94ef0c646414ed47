"""
Decides what one run does about each thing that has left a device's pillar.

The deletions and earlier values are added to the desired settings. So they are planned, ordered, written in a
transaction and read back like any other edit.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.ownership import Leftover
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.redaction import MASK
from saltext_estate.nodegrid.addresses import LICENSE
from saltext_estate.nodegrid.settings import change_report
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, Removal
from saltext_estate.nodegrid.settings.planning.edits import Edit, EditIdentity, Plan
from saltext_estate.nodegrid.settings.text import fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export

from .record_file import DeviceRecord
from .tracking import LOCAL_METHOD, rule_content

_NOT_CREATED = "the pack did not create it"
_UNCONFIRMED = "the run that was to create it was cut short, so it may be someone else's"
_UNKNOWN_VALUE = "its earlier value is not known"
_ALTERED = "it is no longer what the pack wrote there"
_LICENSE_STAYS = "no way to remove a licence is known"


@dataclass(eq=False)
class _Undo:
    """A leftover that is still on the device, at ``location``. In the desired settings, it is at ``path``."""

    leftover: Leftover
    location: str
    path: str

    @property
    def is_deletion(self) -> bool:
        return self.leftover.is_whole and self.leftover.entry.origin == "created"

    @property
    def identity(self) -> EditIdentity:
        return self.path, self.is_deletion


@dataclass
class RemovalPlanner:
    """Plans the removals for one export. ``recorder`` gets the notes, and the changes that need consent."""

    recorder: Recorder
    record: DeviceRecord
    declared: DesiredSettings
    current: Export
    make_plan: Callable[[DesiredSettings], Plan]
    read_masked: Callable[[Iterable[Edit]], Export]  # their sections, as the device masks them
    find_obstacle: Callable[[Plan], str]
    changes: dict[EditIdentity, Change] = field(default_factory=dict)  # the removals that this run makes
    forgotten: list[Change] = field(default_factory=list)
    _finished: list[Leftover] = field(default_factory=list)  # what leaves the record if the run succeeds
    _deleted: dict[str, Leftover] = field(default_factory=dict)  # what this run deletes, by its path

    def plan(self, leftovers: list[Leftover], declared_plan: Plan) -> DesiredSettings:
        """Return the declared settings with the removals that this run makes. What is gone is dropped."""
        undos = self._find_undos(leftovers, declared_plan)
        undos.sort(key=lambda undo: undo.is_deletion)
        desired = self._add_to_declared(undos)
        plan = self.make_plan(desired)
        edits = {edit.identity: edit for edit in plan.edits if edit.is_removal or edit.restored}
        obstacles = self._find_obstacles([undo for undo in undos if undo.identity in edits])
        admitted = []
        for undo in undos:
            if undo.identity in edits:
                change = self._describe(undo, edits[undo.identity], desired)
                admitted_change = removals.admit(self.recorder, change, obstacles.get(undo, ""))
                if not admitted_change:
                    continue
                admitted.append(undo)
                self.changes[undo.identity] = admitted_change
                if undo.is_deletion:
                    self._deleted[undo.path] = undo.leftover
            # An error keeps the planner from reaching a page, whose values then only seem to be in place.
            is_unreached = bool(undo.leftover.entry.earlier) and undo.path not in plan.locations
            reasons = self._reasons_to_forget(undo, is_unreached)
            if reasons:
                self._forget(undo.leftover, reasons)
            elif undo in admitted:
                self._finished.append(undo.leftover)
            else:
                self._drop(undo.leftover)
        self.record.save()
        return self._add_to_declared(admitted)

    def finish(self) -> Result:
        """
        Take what was removed or forgotten off the record. Call it once the device has been read back.

        The result has the notes, and the changes that are not edits: the forgotten, and those that wait.
        """
        waiting_count = len(self.recorder.changes)
        self.recorder.apply_all(self.forgotten, self._drop_finished)
        sentences = []
        if self.forgotten:
            verb = "Would forget" if self.recorder.dry_run else "Forgot"
            sentences.append(f"{verb} {format_count(len(self.forgotten), 'thing')} that left pillar.")
        if waiting_count:
            sentences.append(f"Consent is needed for {format_count(waiting_count, 'removal')}.")
        return Result(" ".join(sentences), self.recorder.changes, self.recorder.warnings)

    def drop_deleted(self, written: Iterable[Edit]) -> None:
        """After a failure, take off the record what ``written`` did delete, so that a namesake is safe."""
        deleted_paths = {edit.path for edit in written if edit.action == "delete"}
        self._finished = [leftover for path, leftover in self._deleted.items() if path in deleted_paths]
        self._drop_finished()

    def _drop_finished(self) -> None:
        for leftover in self._finished:
            self._drop(leftover)
            if leftover.is_whole and leftover.entry.origin == "created":
                for kind, name in list(self.record.entries):
                    if name.startswith(f"{leftover.name}/"):
                        self.record.drop(kind, name)
        self.record.save()

    def _drop(self, leftover: Leftover) -> None:
        left_fields = [*leftover.entry.earlier, *leftover.entry.secrets]
        self.record.drop(leftover.kind, leftover.name, None if leftover.is_whole else left_fields)

    def _find_undos(self, leftovers: list[Leftover], declared_plan: Plan) -> list[_Undo]:
        """Return the leftovers that may need an edit of their own, and deal with the others."""
        deleted_paths = [f"{edit.path}/" for edit in declared_plan.edits if edit.action == "delete"]
        locations = self._locate(leftovers, declared_plan)
        declared_paths = {location: path for path, location in declared_plan.locations.items()}
        undos = []
        for leftover in leftovers:
            location = locations.get(leftover.name)
            if leftover.kind == LICENSE:
                self._forget(leftover, {"key": _LICENSE_STAYS})
            elif f"{location or leftover.name}/".startswith(tuple(deleted_paths)):  # by absent or prune
                self._finished.append(leftover)
                self._deleted[location or leftover.name] = leftover
            elif location:
                undos.append(
                    _Undo(leftover, location, declared_paths.get(location) or self._free_path(location))
                )
            elif leftover.is_whole and leftover.name in self._numbered_items(syntax.parent(leftover.name)):
                self._forget(leftover, {"item": _ALTERED})
            else:
                self._drop(leftover)
        deleted_items = tuple(f"{undo.location}/" for undo in undos if undo.is_deletion)
        return [undo for undo in undos if not undo.location.startswith(deleted_items)]

    def _free_path(self, location: str) -> str:
        """Return the path under which to declare an undeclared page. The local method must come last."""
        if location != self._local_method:
            return location
        return f"{fields.AUTH_SERVERS}/{int(syntax.leaf(location)) + len(self.declared.pages)}"

    @property
    def _local_method(self) -> str | None:
        servers = self.current.item_paths(fields.AUTH_SERVERS)
        return next((path for path in servers if self.current.pages[path].get("method") == "local"), None)

    def _numbered_items(self, list_path: str) -> list[str]:
        """Return the rules or remote servers of a list, or nothing if its items have names."""
        items = self.current.item_paths(list_path)
        return [path for path in items if lists.is_numbered(path) and path != self._local_method]

    def _locate(self, leftovers: list[Leftover], declared_plan: Plan) -> dict[str, str]:
        """Return where each leftover is on the device, by name. A rule or server is known by its content."""
        paths = {self.record.name_of(path): path for path in self.current.item_paths(fields.SNMP)}
        locations = {}
        numbered = []
        for leftover in leftovers:
            path = (
                self._local_method
                if leftover.name == LOCAL_METHOD
                else paths.get(leftover.name, leftover.name)
            )
            if lists.is_numbered(leftover.name):
                path = declared_plan.locations.get(leftover.name)
            if lists.is_numbered(leftover.name) and leftover.is_whole:
                numbered.append(leftover)
            elif path and self.current.exists(path):
                locations[leftover.name] = path
        for may_have_moved in (False, True):  # so that of two equal rules, each keeps its own position
            for leftover in numbered:
                taken = {*declared_plan.locations.values(), *locations.values()}
                for path in self._numbered_items(syntax.parent(leftover.name)):
                    if path in taken or not (may_have_moved or path == leftover.name):
                        continue
                    content = rule_content(self.current.pages[path])
                    if self.record.has_digest(content, leftover.entry.details["content"]):
                        locations.setdefault(leftover.name, path)
        return locations

    def _add_to_declared(self, undos: list[_Undo]) -> DesiredSettings:
        pages = dict(self.declared.pages)
        deletions = []
        restored_fields = {}
        for undo in undos:
            name = undo.leftover.name
            values = {key: DeclaredValue(value, name) for key, value in undo.leftover.entry.earlier.items()}
            if undo.is_deletion:
                deletions.append(Removal(undo.path, {}, name, self.current.pages.get(undo.path, {})))
            elif values and not (lists.is_numbered(name) and undo.leftover.is_whole and undo.path in pages):
                if name == LOCAL_METHOD:
                    values["method"] = DeclaredValue("local", name)
                restored_fields[undo.path] = set(undo.leftover.entry.earlier)
                pages[undo.path] = values | pages.get(undo.path, {})
        return dataclasses.replace(
            self.declared,
            pages=pages,
            removals=[*self.declared.removals, *deletions],
            restored_fields=restored_fields,
        )

    def _find_obstacles(self, undos: list[_Undo]) -> dict[_Undo, str]:
        """Return why each of the removals that must wait does. One may clear the way for another."""

        def find_obstacle(selected: list[_Undo]) -> str:
            return self.find_obstacle(self.make_plan(self._add_to_declared(selected)))

        if not undos or not find_obstacle(undos):
            return {}
        accepted: list[_Undo] = []
        while True:
            accepted_count = len(accepted)
            obstacles = {}
            for undo in undos:
                obstacle = "" if undo in accepted else find_obstacle([*accepted, undo])
                if obstacle:
                    obstacles[undo] = obstacle
                elif undo not in accepted:
                    accepted.append(undo)
            if len(accepted) == accepted_count:
                return obstacles

    def _describe(self, undo: _Undo, edit: Edit, desired: DesiredSettings) -> Change:
        """Return the change of one removal, at the address under which it is on record."""
        name = undo.leftover.name
        secret_fields = dict.fromkeys(undo.leftover.entry.details["masked"], MASK)
        masked_export = self.read_masked([edit])
        masked_export.pages.setdefault(edit.path, {}).update(secret_fields)
        change = change_report.describe_removal(self.recorder, edit, desired, masked_export, name)
        if not lists.is_numbered(name):
            return change
        # If the apply is killed just after its write, the rerun may find another rule here, and forget it.
        fingerprints = {**change.fingerprints, **self._describe_forgetting(undo.leftover, {}).fingerprints}
        return dataclasses.replace(change, fingerprints=fingerprints)

    def _reasons_to_forget(self, undo: _Undo, is_unreached: bool) -> dict[str, str]:
        """Return why each part of a leftover stays as it is, by field. A disabled field has no effect."""
        if undo.is_deletion:
            return {}
        entry = undo.leftover.entry
        reasons = {
            name: _UNKNOWN_VALUE
            for name in entry.secrets
            if (undo.location, name) not in self.current.disabled_values
        }
        if is_unreached:
            reasons["item"] = _ALTERED
        elif undo.leftover.is_whole and entry.origin == "found":
            reasons["item"] = _UNCONFIRMED if entry.details.get("is_unconfirmed") else _NOT_CREATED
        return reasons

    def _describe_forgetting(self, leftover: Leftover, reasons: dict[str, str]) -> Change:
        attributes = {
            name: describe_change("managed", f"left as it is: {reason}") for name, reason in reasons.items()
        }
        return self.recorder.describe(
            Action.FORGET, leftover.kind, leftover.name, attributes, desired={}, path=[leftover.name]
        )

    def _forget(self, leftover: Leftover, reasons: dict[str, str]) -> None:
        change = removals.admit(self.recorder, self._describe_forgetting(leftover, reasons))
        if change:
            self.forgotten.append(change)
            self._finished.append(leftover)
