"""Record which Helm releases the pack installed. The detail ``installed_at`` tells one from a namesake."""

from __future__ import annotations

from collections.abc import Sequence

from saltext_estate.core.plan.ownership import Entry, OwnershipRecord

from .history import Revision

KIND = "release"


def is_installed(revisions: Sequence[Revision]) -> bool:
    """Return whether a release with this history exists, if only as a failed revision."""
    return bool(revisions) and revisions[-1].status != "uninstalled"


def identify(revisions: Sequence[Revision]) -> str | None:
    """Return when a release was installed, which its upgrades carry over, or None if it is not."""
    return revisions[-1].release["info"].get("first_deployed") if is_installed(revisions) else None


def is_namesake(entry: Entry, revisions: Sequence[Revision]) -> bool:
    """Return whether the recorded release was uninstalled, and any present one is somebody else's."""
    return entry.details["installed_at"] not in (None, identify(revisions))


def track_existing(record: OwnershipRecord, name: str, revisions: Sequence[Revision]) -> None:
    """Record a declared release, if it is installed. ``name`` is ``NAMESPACE/NAME``."""
    entry = record.entries.get((KIND, name))
    if entry and (not is_installed(revisions) or is_namesake(entry, revisions)):
        record.drop(KIND, name)
    if is_installed(revisions):
        record.track(KIND, name, "found", installed_at=identify(revisions))
    record.save()


def track_install(record: OwnershipRecord, name: str, revisions: Sequence[Revision]) -> None:
    """Record that ``helm install`` is about to run. It gives even a failed release a new time."""
    record.track(KIND, name, "found" if is_installed(revisions) else "created", installed_at=None)
    record.save()
