"""The public names in ``tests/surface.txt`` still exist, and the tool that checks them finds breaks."""

import argparse
import ast
from typing import Literal

import pytest
from pydantic import create_model

from saltext_estate.core.output import results
from tools import surface


@pytest.fixture(scope="module")
def current_facts():
    return surface.facts()


def test_nothing_that_users_rely_on_is_gone(current_facts):
    assert surface.broken(surface.recorded_static(), current_facts) == []


def test_the_snapshot_holds_all_that_is_public(current_facts):
    assert sorted(current_facts - surface.recorded()) == [], "run: make reference"


def test_regenerating_keeps_a_removed_name(tmp_path, monkeypatch):
    monkeypatch.setattr(surface, "SNAPSHOT", tmp_path / "surface.txt")
    surface.SNAPSHOT.write_text("sls old\n")
    surface.record({"sls new"})
    assert surface.SNAPSHOT.read_text() == "sls new\nsls old\n"


def function_facts(arguments, name="f"):
    return set(surface.signature(name, ast.parse(f"def f({arguments}): ...").body[0]))


@pytest.mark.parametrize(
    ("after", "lost_fact"),
    [
        (function_facts("a, b=1, *more, c=2, **rest", "g"), "f needs only: a"),
        (function_facts("a, *more, c=2, **rest"), "f argument 2 b"),
        (function_facts("z, b=1, *more, c=2, **rest"), "f argument 1 a"),
        (function_facts("a, c=2, b=1, *more, **rest"), "f argument 2 b"),
        (function_facts("a, b=5, *more, c=2, **rest"), "f default b=1"),
        (function_facts("a, b, *more, c=2, **rest"), "f needs only: a"),
        (function_facts("a, b=1, *more, c=2, new, **rest"), "f needs only: a"),
        (function_facts("a, b=1, *more, **rest"), "f default c=2"),
        (function_facts("a, b=1, new=0, *more, c=2, **rest"), "f takes more arguments from 3"),
        (function_facts("a, b=1, *more, c=2"), "f takes any keyword"),
    ],
)
def test_a_change_that_breaks_a_call_is_found(after, lost_fact):
    assert lost_fact in surface.broken(function_facts("a, b=1, *more, c=2, **rest"), after)


@pytest.mark.parametrize("after", ["a, b=1, new=0", "a=0, b=1"])
def test_a_change_that_breaks_no_call_passes(after):
    assert surface.broken(function_facts("a, b=1"), function_facts(after)) == []


def pillar_facts(**changed):
    fields = {"host": (str, ...), "mode": (Literal["a", "b"], "a")} | changed
    item = create_model("Item", **{name: field for name, field in fields.items() if field})
    schema = create_model("Top", vms=(dict[str, item] | None, None)).model_json_schema()
    return set(surface.keys("pillar ", schema, schema["$defs"]))


@pytest.mark.parametrize(
    ("changed", "lost_fact"),
    [
        ({"host": None}, "pillar vms:NAME:host"),
        ({"new": (int, ...)}, "pillar vms:NAME needs only: host"),
        ({"mode": (Literal["a", "b"], "b")}, 'pillar vms:NAME:mode default "a"'),
        ({"mode": (Literal["a"], "a")}, 'pillar vms:NAME:mode accepts "b"'),
    ],
)
def test_a_change_that_breaks_pillar_is_found(changed, lost_fact):
    assert surface.broken(pillar_facts(), pillar_facts(**changed)) == [lost_fact]


def command_facts(name="up", flag="--dir", choices="ab", required=False):
    parser = argparse.ArgumentParser()
    subparser = parser.add_subparsers(required=True).add_parser(name)
    subparser.add_argument(flag, required=required)
    subparser.add_argument("system", nargs="?", choices=choices)
    return set(surface.command("lab", parser))


@pytest.mark.parametrize(
    ("changed", "lost_fact"),
    [
        ({"name": "start"}, "lab up needs only: -"),
        ({"flag": "--folder"}, "lab up flag --dir VALUE"),
        ({"choices": "a"}, "lab up argument 1 accepts b"),
        ({"required": True}, "lab up needs only: -"),
    ],
)
def test_a_change_that_breaks_a_command_is_found(changed, lost_fact):
    assert lost_fact in surface.broken(command_facts(), command_facts(**changed))


def test_a_lost_file_or_extra_is_found(tmp_path):
    names = ("_pillar/p.py", "_output/o.py", "states/orch/all.sls", "states/web/init.sls")
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    setup = "[options.entry_points]\nconsole_scripts =\n[options.extras_require]\n"
    (tmp_path / "setup.cfg").write_text(f"{setup}more = x\n")
    before = set(surface.shipped(tmp_path))
    (tmp_path / "setup.cfg").write_text(setup)
    for name in names:
        (tmp_path / name).unlink()
    lost_facts = surface.broken(before, set(surface.shipped(tmp_path)))
    assert lost_facts == ["ext_pillar p", "extra more", "outputter o", "sls orch.all", "sls web"]


def test_another_exit_code_or_return_key_is_found(monkeypatch):
    before = set(surface.returns())
    runner_return = results.runner_return
    monkeypatch.setitem(results.EXIT_CODES, "changes", 2)
    monkeypatch.setattr(results, "runner_return", lambda *args: {**runner_return(*args), "failed": 0})
    lost_facts = surface.broken(before, set(surface.returns()))
    assert lost_facts == ["return key failed is a list", "return status changes exits 3"]
