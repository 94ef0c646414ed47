"""Editing files, for real and in a dry run."""

import pytest
from saltext_estate.core.plan.edits import Edits, converge, text_of

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "reported"),
    [
        (None, "a\n", (None, "a")),
        ("", "a\n", ("", "a")),
        ("a\nb\n", "a\nc\n", ("b", "c")),
        ("a\n", None, ("a", None)),
    ],
)
def test_a_file_edit_reports_the_lines_that_differ(tmp_path, dry_run, old, new, reported):
    path = tmp_path / "file"
    edits = Edits(dry_run)
    Edits(False).file(path, old)
    assert edits.file(path, new)
    assert edits.changes == {str(path): {"old": reported[0], "new": reported[1]}}
    assert (path.read_text() if path.exists() else None) == (old if dry_run else new)
    assert Edits(True).file(path, new) is dry_run


def test_a_file_keeps_its_mode_its_link_and_bytes_that_are_not_utf8(tmp_path):
    target = tmp_path / "target"
    link = tmp_path / "link"
    edits = Edits(False)
    target.write_bytes(b"caf\xe9\n")
    target.chmod(0o640)
    link.symlink_to(target)
    edits.file(link, text_of(link) + "s3cret\n", show=False)
    assert (link.is_symlink(), target.read_bytes()) == (True, b"caf\xe9\ns3cret\n")
    assert (target.stat().st_mode & 0o777, edits.changes) == (0o640, {str(link): {"old": MASK, "new": MASK}})
    assert edits.file(link, target.read_bytes(), 0o600)
    assert [text[:4] for text in edits.changes[str(link)].values()] == ["0640", "0600"]
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("error", "message"), [(EstateError("No."), "No."), (OSError(13, "Denied", "/x"), "/x: Denied.")]
)
def test_a_failed_step_carries_only_what_it_had_changed(error, message):
    def fail():
        raise error

    def step(edits):
        edits.do("first", 1, 2)
        edits.do("second", 1, 2, fail)

    with pytest.raises(EstateError) as caught:
        converge(step, False)
    assert (str(caught.value), list(caught.value.changes)) == (message, ["first"])
