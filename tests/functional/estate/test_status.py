"""estate.status and estate.history through Salt's real loader, on emulated Nodegrids and with no daemon."""

import json
import shlex
from types import SimpleNamespace

import pytest
import salt.loader

from saltext_estate.core.waves import journal
from saltext_estate.estate.status import terminal
from tests.support import CLOCK

ZONE = {"settings": {CLOCK: {"zone": "cet"}}}
GATED = {"waves": [["con-1"], {"name": "rest", "hosts": ["con-2"], "gate": "Is con-1 well?"}]}


@pytest.fixture
def run(fleet):
    def call(function, *args, **kwargs):
        fleet.write()
        return SimpleNamespace(**salt.loader.runner(fleet.opts())[function](*args, **kwargs))

    return call


def test_a_device_that_is_off_and_a_broken_pillar_hide_no_other(fleet, run, emulator):
    for name in ("con-1", "con-2"):
        fleet.add(name)
    assert run("estate.status").retcode == 0
    fleet.add("con-3", {"gateway": ["not", "one"]})
    fleet.get_pillar["master"]["estate"] = {"stages": {"typo": {}}}
    emulator.call(fleet.catalog["con-2"].power, False)
    ret = run("estate.status")
    assert {key: (row["status"], row["versions"]) for key, row in ret.results.items()} == {
        "pillar:con-3": ("unhealthy", []),
        "pillar:master": ("unhealthy", []),
        "nodegrid:con-1": ("healthy", ["5.8.2"]),
        "nodegrid:con-2": ("unreachable", ["5.8.2"]),
        "nodegrid:con-3": ("unknown", []),
    }
    assert (ret.retcode, len(ret.failed)) == (1, 4)
    assert "pillar nodegrid:gateway" in terminal.render(vars(ret))


@pytest.mark.parametrize(
    ("first", "command"),
    [
        (["nodegrid.apply", "con-*"], "salt-run nodegrid.apply tgt='con-*' approve=rest"),
        (["estate.stage", "nodegrid"], "salt-run estate.apply stages=nodegrid approve=nodegrid/rest"),
    ],
    ids=["runner", "stage"],
)
def test_a_gate_shows_until_its_command_has_been_run(fleet, run, first, command):
    fleet.add("con-1"), fleet.add("con-2", ZONE)
    fleet.settings["apply"] = GATED
    assert run(*first).status == "pending"
    ret = run("estate.status")
    assert (ret.retcode, ret.results["nodegrid:con-1"]["approvals"]) == (4, {})
    assert [*ret.results["nodegrid:con-2"]["approvals"].values()] == [
        {"reason": "Is con-1 well?", "command": command}
    ]
    _, function, *words = shlex.split(command)
    assert run(function, **dict(word.split("=") for word in words)).status == "ok"
    assert run("estate.status").retcode == 0
    (latest,) = run("estate.history", limit=1).results.values()
    stages = [one["arguments"]["stage"] for one in latest["stages"]]
    assert (latest["runner"], stages) == (function, ["nodegrid"] if function == "estate.apply" else [])


def test_a_gate_of_an_older_journal_shows_and_one_passed_by_another_target_does_not(fleet, run):
    fleet.add("con-1"), fleet.add("con-2", ZONE)
    fleet.settings["apply"] = GATED
    fleet.apply("con-*")
    (file,) = fleet.folder.rglob("*.jsonl")
    whole = file.read_text()
    file.write_text(
        "".join(f"{json.dumps(one)}\n" for one in journal.read_entries(file) if one.get("event") != "gate")
    )
    assert list(run("estate.status").results["nodegrid:con-2"]["approvals"]) == ["nodegrid.apply/rest"]
    file.write_text(whole)
    assert fleet.apply("con-2", approve="rest").status == "ok"
    assert run("estate.status").retcode == 0


def test_history_has_what_changes_and_neither_dry_runs_nor_secrets(fleet, run):
    fleet.add("con-1", ZONE)
    fleet.apply("con-1", test=True), fleet.find_drift(), fleet.restore("con-1")
    fleet.call("con-1", "cli_shell", "echo typed-Secret-17")
    run("infralib.approve", "net-1", "infra-*"), run("estate.stage", "nodegrid")
    runs = list(run("estate.history").results.values())
    assert [(one["runner"], one["arguments"], one["status"]) for one in runs] == [
        ("estate.stage", {"stage": "nodegrid"}, "ok"),
        ("infralib.approve", {"tgt": "infra-*", "approval": "net-1"}, "failed"),
        ("nodegrid.call", {"tgt": "con-1", "function": "cli_shell"}, "ok"),
    ]
    assert not [file for file in fleet.folder.rglob("history/*") if "Secret" in file.read_text()]


@pytest.mark.parametrize(
    ("function", "given"),
    [("status", {"wait": "soon"}), ("status", {"stages": "nodegird"}), ("history", {"limit": 0})],
)
def test_a_bad_argument_is_named(fleet, run, function, given):
    fleet.add("con-1")
    ret = run(f"estate.{function}", **given)
    assert (ret.retcode, ret.summary.partition(":")[0]) == (1, *given)
