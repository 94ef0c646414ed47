"""What the tests of both clouds share."""

from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.recorder import Recorder


def new_recorder(dry_run=False):
    return Recorder("infralib", "dev", dry_run)


def changes_of(method, *arguments, test=False):
    """Call a method whose last parameter is ``recorder``, and return the changes that it reports."""
    recorder = new_recorder(test)
    method(*arguments, recorder)
    return to_salt_changes(recorder.changes)
