"""Which changes a saved plan allows."""

import pytest
from pydantic import SecretStr

from saltext_estate.core.errors import EstateError, PlanExceededError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Action, Address, describe_change
from saltext_estate.core.plan.context import Allowed, PlanContext
from saltext_estate.core.plan.recorder import Recorder, run_unit
from saltext_estate.core.plan.result import Result

KEY = b"k" * 32
CREATE, UPDATE, REPLACE, DELETE, FORGET = Action


def change(action, values=None, name="web", scope="a", key=KEY, **details):
    attributes = {attribute: describe_change("old", value) for attribute, value in (values or {}).items()}
    with context.activate(PlanContext(key)):
        return Recorder("x", scope, True).describe(action, "vm", name, attributes, **details)


def allow(*changes, deferred=()):
    return Allowed(frozenset(value for change in changes for value in change.fingerprints.values()), deferred)


@pytest.mark.parametrize(
    ("planned", "needed", "is_allowed"),
    [
        (change(UPDATE, {"a": 1, "b": 2}), change(UPDATE, {"b": 2}), True),
        (change(CREATE, {"a": 1, "b": 2}), change(UPDATE, {"b": 2}, disruptive=True), True),
        (change(REPLACE, {"a": 1}, identity=7), change(CREATE, {"a": 1}), True),
        (change(UPDATE, {"a": KNOWN_AFTER_APPLY}), change(UPDATE, {"a": 5}), True),
        (change(UPDATE, {"a": {"x": 1, "y": 2}}), change(UPDATE, {"a": {"y": 2, "x": 1}}), True),
        (change(UPDATE, {"a": KNOWN_AFTER_APPLY}), change(UPDATE, {"b": 5}), False),
        (change(UPDATE, {"a": 1}), change(UPDATE, {"a": KNOWN_AFTER_APPLY}), False),
        (change(UPDATE, {"a": 1}), change(UPDATE, {"a": True}), False),
        (change(UPDATE, {"a": 1}), change(UPDATE, {"a": 1}, scope="b"), False),
        (change(UPDATE, {"a": 1}), change(UPDATE, {"a": 1}, disruptive=True), False),
        (change(UPDATE, {"a": 1}), change(UPDATE, {"a": 1}, importing=True), False),
        (change(UPDATE, {"a": 1}), change(UPDATE, {"a": 1}, key=b""), False),
        (change(UPDATE, {"a": 1}), change(UPDATE), False),
        (change(UPDATE, {"a": 1}), change(CREATE, {"a": 1}), False),
        (change(CREATE, {"a": 1}), change(REPLACE, {"a": 1}), False),
        (change(DELETE, identity=7), change(DELETE, identity=8), False),
        (change(UPDATE, desired={"a": SecretStr("1")}), change(UPDATE, desired={"a": SecretStr("2")}), False),
    ],
)
def test_a_plan_allows_less_but_never_more(planned, needed, is_allowed):
    assert (not enforcement.find_unplanned([needed], allow(planned))) is is_allowed


def test_a_refusal_names_only_the_extra_attributes():
    with pytest.raises(PlanExceededError, match=r"update x:a:vm:web \(b\)\. Nothing was changed here"):
        enforcement.check([change(UPDATE, {"a": 1, "b": 2})], allow(change(UPDATE, {"a": 1})))


@pytest.mark.parametrize(
    ("needed", "status"),
    [
        (change(CREATE, name="net/a"), "ok"),
        (change(REPLACE, name="net/a"), "pending"),
        (change(DELETE, name="net/a"), "pending"),
        (change(CREATE, name="web/a"), "failed"),
        (change(CREATE, name="net/a", scope="b"), "failed"),
    ],
)
def test_deferred_work_may_create_and_update_within_its_prefix(needed, status):
    writes = []

    def work(dry_run):
        recorder = Recorder("x", "a", dry_run)
        recorder.apply(change(UPDATE, name="net/first"), lambda: writes.append("first"))
        recorder.apply(needed, lambda: writes.append("needed"))
        return recorder.result()

    with context.activate(PlanContext(KEY, allow(deferred=(Address("x", "a", "vm", "net/"),)))):
        assert run_unit(work, dry_run=False).status == status
    assert writes == (["first", "needed"] if status == "ok" else [])


def test_the_recorder_stops_a_write_that_the_dry_run_did_not_show():
    writes = []

    def step(recorder):
        recorder.apply(change(UPDATE, {"a": 1}), lambda: writes.append("planned"))
        recorder.apply(change(DELETE), lambda: writes.append("extra"))

    with (
        context.activate(PlanContext(KEY, allow(change(UPDATE, {"a": 1})))),
        pytest.raises(EstateError) as caught,
    ):
        Recorder("x", "a", False).run(step)
    result = Result.from_wire(caught.value.to_result().to_wire())
    assert (writes, result.changes, result.unplanned) == (
        ["planned"],
        [change(UPDATE, {"a": 1})],
        [change(DELETE)],
    )


def test_a_return_of_an_earlier_release_is_a_failure():
    assert not Result.from_wire({"result": True, "changes": {"zone": {"old": 1, "new": 2}}}).ok
