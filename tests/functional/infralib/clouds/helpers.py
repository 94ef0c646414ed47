"""What the tests of both clouds share."""

from saltext_estate.core.plan.edits import Edits


def changes_of(method, *arguments, test=False):
    """Call a method whose last parameter is ``edits``, and return the changes that it reports."""
    edits = Edits(test)
    method(*arguments, edits)
    return edits.changes
