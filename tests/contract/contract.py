"""
What every provider promises. Each system's test file subclasses ``ProviderContract``, and gives it a subject.

The tests of one class run in order on one subject, since hosts are slow to build.
"""

import glob
import itertools
import random


class Subject:
    """A system's stand-in with its pillar, of which nothing has been applied yet."""

    system = ""
    actions = ()  # those that drift can call for
    rounds = 3  # of the property test

    estate = None  # has run(function, **arguments) and run_killed(write_number, function, **arguments)
    plan_path = None

    def writes(self):
        """Return the address of each write so far, from the stand-in's own log and not from the pack."""
        raise NotImplementedError

    def drift(self, action):
        """Change the converged system by hand, so that pillar calls for one more change with this action."""
        raise NotImplementedError

    def edit_pillar(self, rng):
        """Make a random edit that changes something."""
        raise NotImplementedError

    def start_again(self):
        """Give the converged system the same work as at the last call: all of it, if that is affordable."""
        raise NotImplementedError

    def kill_points(self):
        """Return the numbers of the writes to kill after. The test ends at the first that is too high."""
        return itertools.count(1)

    def extend_pillar(self, rng):
        """Add random things and fields to pillar, change some, and return a function that reverts that."""
        raise NotImplementedError

    def contents(self):
        """Return what the stand-in holds, without what cannot be undone, such as a secret or a size."""
        raise NotImplementedError

    def lose_record(self):
        """Delete the record of what pillar drove, wherever it is kept."""
        raise NotImplementedError

    def apply_without_plan(self):
        return self.estate.run("estate.stage", stage=self.system)

    def plan(self):
        return self.estate.run("estate.plan", stages=self.system, save=str(self.plan_path))

    def apply(self):
        return self.estate.run("estate.stage", stage=self.system, plan=str(self.plan_path))

    def apply_killed(self, write_number):
        return self.estate.run_killed(
            write_number, "estate.stage", stage=self.system, plan=str(self.plan_path)
        )


def listed(report, key="resource_changes"):
    return [entry for row in report.results.values() for entry in row.get(key, ())]


def actions_by_address(report, key="resource_changes"):
    return {change["address"]: change["action"] for change in listed(report, key)}


def is_deferred(address, plan):
    return any(address.startswith(entry["address"].removesuffix("*")) for entry in listed(plan, "deferred"))


def outside(addresses, plan):
    planned = actions_by_address(plan)
    return [address for address in addresses if address not in planned and not is_deferred(address, plan)]


def comments(report):
    return [report.summary, *(row["comment"] for row in report.results.values())]


def plan_without_writing(subject):
    writes_before = subject.writes()
    plan = subject.plan()
    assert plan.status in ("ok", "changes"), comments(plan)
    assert subject.writes() == writes_before
    return plan


def assert_converged(subject):
    plan = plan_without_writing(subject)
    assert (plan.status, listed(plan), listed(plan, "deferred")) == ("ok", [], [])


def assert_apply_equals_plan(subject):
    """Plan and apply. Apart from deferred work, both must have the same changes. Return the plan."""
    plan = plan_without_writing(subject)
    write_count = len(subject.writes())
    applied = subject.apply()
    assert applied.status == "ok", comments(applied)
    planned = actions_by_address(plan)
    made = actions_by_address(applied)
    assert {
        address: made[address] for address in made if address in planned or not is_deferred(address, plan)
    } == planned
    assert outside(subject.writes()[write_count:], plan) == []
    return plan


def removals_in(report):
    return [change for change in listed(report) if change.get("left_pillar")]


def leave_something_behind(subject, rng):
    """Apply an extended pillar and revert it. Return what the stand-in held before."""
    assert_apply_equals_plan(subject)
    contents = subject.contents()
    revert = subject.extend_pillar(rng)
    applied = subject.apply_without_plan()
    assert applied.status == "ok", comments(applied)
    assert subject.contents() != contents
    revert()
    return contents


class RemovalContract:
    """What every provider does about what leaves pillar. It needs the same as ``ProviderContract``."""

    def test_a_revert_is_undone_by_a_saved_plan_and_by_nothing_else(self, subject):
        for seed in range(subject.rounds):
            contents = leave_something_behind(subject, random.Random(seed))
            unplanned = subject.apply_without_plan()
            assert (unplanned.status, removals_in(unplanned)) == ("ok", []), comments(unplanned)
            assert any("estate.forget" in note for note in listed(unplanned, "notes"))
            assert subject.contents() != contents
            plan = assert_apply_equals_plan(subject)
            assert (plan.retcode, bool(removals_in(plan))) == (3, True)
            assert subject.contents() == contents
            assert_converged(subject)

    def test_what_is_forgotten_stays_and_is_no_longer_shown(self, subject):
        leave_something_behind(subject, random.Random("forget"))
        assert subject.apply_without_plan().status == "ok"
        contents = subject.contents()
        addresses = [glob.escape(change["address"]) for change in removals_in(plan_without_writing(subject))]
        assert subject.estate.run("estate.forget", address=addresses, test=True).retcode == 3
        forgotten = subject.estate.run("estate.forget", address=addresses)
        assert forgotten.status == "ok", comments(forgotten)
        assert_converged(subject)
        assert subject.contents() == contents

    def test_a_lost_record_removes_nothing(self, subject):
        leave_something_behind(subject, random.Random("lost"))
        subject.lose_record()
        assert removals_in(assert_apply_equals_plan(subject)) == []


class ProviderContract:
    """Needs a fixture ``subject`` with the scope ``class``, and an ``xdist_group`` of its own."""

    subject_class = Subject

    def pytest_generate_tests(self, metafunc):
        if "action" in metafunc.fixturenames:
            metafunc.parametrize("action", self.subject_class.actions)

    def test_from_empty_the_apply_makes_the_plans_changes(self, subject):
        assert assert_apply_equals_plan(subject).status == "changes"
        assert subject.writes()
        assert_converged(subject)

    def test_an_extra_change_is_refused_with_nothing_written(self, subject, action):
        """The plan has an edit of its own, which must not be made either."""
        subject.edit_pillar(random.Random(action))
        plan = plan_without_writing(subject)
        subject.drift(action)
        write_count = len(subject.writes())
        refused = subject.apply()
        unplanned = actions_by_address(refused, "unplanned")
        assert (refused.retcode, action in unplanned.values()) == (1, True), comments(refused)
        assert any(address in "\n".join(comments(refused)) for address in unplanned)
        refused_units = tuple({":".join(address.split(":")[:2]) + ":" for address in unplanned})
        writes = subject.writes()[write_count:]
        assert (
            [address for address in writes if address.startswith(refused_units)],
            outside(writes, plan),
        ) == ([], [])
        assert action in actions_by_address(assert_apply_equals_plan(subject)).values()
        assert_converged(subject)

    def test_after_a_kill_at_each_change_a_rerun_converges_within_the_plan(self, subject):
        kill_count = 0
        for write_number in subject.kill_points():
            subject.start_again()
            plan = plan_without_writing(subject)
            write_count = len(subject.writes())
            was_killed = subject.apply_killed(write_number)
            rerun = subject.apply()
            assert rerun.status == "ok", (write_number, comments(rerun))
            assert outside([*actions_by_address(rerun), *subject.writes()[write_count:]], plan) == []
            assert_converged(subject)
            if not was_killed:
                break
            kill_count += 1
        assert kill_count

    def test_no_write_is_outside_the_plan_whatever_happens_after_it(self, subject):
        rng = random.Random(subject.system)
        for _ in range(subject.rounds):
            events = [lambda: subject.edit_pillar(rng), lambda: subject.drift(rng.choice(subject.actions))]
            for event in rng.sample(events, rng.randint(1, 2)):
                event()
            plan = plan_without_writing(subject)
            for event in rng.sample(events, rng.randint(0, 2)):
                event()
            write_count = len(subject.writes())
            subject.apply()
            assert outside(subject.writes()[write_count:], plan) == []
            assert_apply_equals_plan(subject)
