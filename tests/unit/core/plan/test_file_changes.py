"""Changing files, for real, in a dry run and under a plan."""

from contextlib import suppress

import pytest

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, PlanExceededError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.changes import describe_change, to_salt_changes
from saltext_estate.core.plan.file_changes import ensure_file, read_or_empty
from saltext_estate.core.plan.recorder import Recorder


def new_recorder(dry_run):
    return Recorder("system", "host", dry_run)


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "reported", "action"),
    [
        (None, "a\n", (None, "a"), "create"),
        ("", "a\n", ("", "a"), "update"),
        ("a\nb\n", "a\nc\n", ("b", "c"), "update"),
        ("a\n", None, ("a", None), "delete"),
    ],
)
def test_a_change_reports_the_lines_that_differ(tmp_path, dry_run, old, new, reported, action):
    path = tmp_path / "file"
    recorder = new_recorder(dry_run)
    ensure_file(new_recorder(False), path, old)
    assert ensure_file(recorder, path, new)
    (change,) = recorder.changes
    assert (str(change.address), change.action) == (f"system:host:file:{path}", action)
    assert to_salt_changes([change]) == {str(path): describe_change(*reported)}
    assert (path.read_text() if path.exists() else None) == (old if dry_run else new)
    assert ensure_file(new_recorder(True), path, new) is dry_run


def test_a_file_keeps_its_mode_its_link_and_bytes_that_are_not_utf8(tmp_path):
    target = tmp_path / "target"
    link = tmp_path / "link"
    recorder = new_recorder(False)
    target.write_bytes(b"caf\xe9\n")
    target.chmod(0o640)
    link.symlink_to(target)
    ensure_file(recorder, link, read_or_empty(link) + "s3cret\n", show=False)
    assert (link.is_symlink(), target.read_bytes()) == (True, b"caf\xe9\ns3cret\n")
    assert (target.stat().st_mode & 0o777, recorder.changes[0].attributes) == (
        0o640,
        {str(link): {"old": MASK, "new": MASK}},
    )
    assert ensure_file(recorder, link, target.read_bytes(), 0o600)
    assert [text[:4] for text in recorder.changes[1].attributes[str(link)].values()] == ["0640", "0600"]
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("planned", "applied", "is_allowed"),
    [
        (("secret 1", None), ("secret 1", None), True),
        (("secret 1", None), ("secret 2", None), False),
        (("theirs\nours", "ours"), ("theirs, edited\nours", "ours"), True),
        (("theirs\nours", "ours"), ("theirs\nothers", "others"), False),
    ],
)
def test_a_plan_binds_the_content_or_else_the_packs_own_lines(tmp_path, planned, applied, is_allowed):
    path = tmp_path / "file"
    plan = new_recorder(True)
    with context.activate(context.PlanContext(b"key")):
        ensure_file(plan, path, planned[0], show=False, desired=planned[1])
    allowed = context.Allowed(frozenset(plan.changes[0].fingerprints.values()))
    with context.activate(context.PlanContext(b"key", allowed)), suppress(PlanExceededError):
        ensure_file(new_recorder(False), path, applied[0], show=False, desired=applied[1])
    assert path.exists() is is_allowed


@pytest.mark.parametrize(
    ("error", "message"), [(EstateError("No."), "No."), (OSError(13, "Denied", "/x"), "/x: Denied.")]
)
def test_a_failed_step_carries_only_what_it_had_changed(error, message):
    def fail():
        raise error

    def step(recorder):
        recorder.update("setting", "first", {"": describe_change(1, 2)})
        recorder.update("setting", "second", {"": describe_change(1, 2)}, fail)

    with pytest.raises(EstateError) as caught:
        new_recorder(False).run(step)
    assert (str(caught.value), list(to_salt_changes(caught.value.changes))) == (message, ["first"])
