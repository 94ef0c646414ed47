"""estate.status and estate.history through Salt's real loader, on emulated Nodegrids and with no daemon."""

import shlex

import pytest

from saltext_estate.estate.status import terminal
from tests.support import CLOCK

ZONE = {"settings": {CLOCK: {"zone": "cet"}}}
GATED = {"waves": [["con-1"], {"name": "rest", "hosts": ["con-2"], "gate": "Is con-1 well?"}]}


def test_a_device_that_is_off_and_a_broken_pillar_hide_no_other(fleet, run, emulator):
    for name in ("con-1", "con-2"):
        fleet.add(name)
    assert run("estate.status").retcode == 0
    fleet.add("con-3", {"gateway": ["not", "one"]})
    fleet.pillar["master"]["estate"] = {"stages": {"typo": {}}}
    emulator.call(fleet.devices["con-2"].power, False)
    report = run("estate.status")
    assert {key: (row["status"], row["versions"]) for key, row in report.results.items()} == {
        "pillar:con-3": ("unhealthy", []),
        "pillar:master": ("unhealthy", []),
        "nodegrid:con-1": ("healthy", ["5.8.2"]),
        "nodegrid:con-2": ("unreachable", ["5.8.2"]),
        "nodegrid:con-3": ("unknown", []),
    }
    assert (report.retcode, len(report.failed)) == (1, 4)
    assert "pillar nodegrid:gateway" in terminal.render(vars(report))


@pytest.mark.parametrize(
    ("first_call", "command"),
    [
        (["nodegrid.apply", "con-*"], "salt-run nodegrid.apply tgt='con-*' approve=rest"),
        (["estate.stage", "nodegrid"], "salt-run estate.apply stages=nodegrid approve=nodegrid/rest"),
    ],
    ids=["runner", "stage"],
)
def test_a_gate_shows_until_its_command_has_been_run(fleet, run, first_call, command):
    fleet.add("con-1")
    fleet.add("con-2", ZONE)
    fleet.settings["apply"] = GATED
    assert run(*first_call).status == "pending"
    report = run("estate.status")
    assert (report.retcode, report.results["nodegrid:con-1"]["approvals"]) == (4, {})
    assert [*report.results["nodegrid:con-2"]["approvals"].values()] == [
        {"reason": "Is con-1 well?", "command": command}
    ]
    _, function, *words = shlex.split(command)
    assert run(function, **dict(word.split("=") for word in words)).status == "ok"
    assert run("estate.status").retcode == 0
    (latest,) = run("estate.history", limit=1).results.values()
    stages = [stage["arguments"]["stage"] for stage in latest["stages"]]
    assert (latest["runner"], stages) == (function, ["nodegrid"] if function == "estate.apply" else [])


def test_a_gate_that_a_run_with_another_target_has_passed_is_not_shown(fleet, run):
    fleet.add("con-1")
    fleet.add("con-2", ZONE)
    fleet.settings["apply"] = GATED
    fleet.apply("con-*")
    assert list(run("estate.status").results["nodegrid:con-2"]["approvals"]) == ["nodegrid.apply/rest"]
    assert fleet.apply("con-2", approve="rest").status == "ok"
    assert run("estate.status").retcode == 0


def test_history_has_what_changes_and_neither_dry_runs_nor_secrets(fleet, run):
    fleet.add("con-1", ZONE)
    fleet.apply("con-1", test=True)
    fleet.drift()
    fleet.restore("con-1")
    fleet.call("con-1", "cli_shell", "echo typed-Secret-17")
    run("infralib.approve", "net-1", "infra-*")
    run("estate.stage", "nodegrid")
    runs = list(run("estate.history").results.values())
    assert [(entry["runner"], entry["arguments"], entry["status"]) for entry in runs] == [
        ("estate.stage", {"stage": "nodegrid"}, "ok"),
        ("infralib.approve", {"tgt": "infra-*", "approval": "net-1"}, "failed"),
        ("nodegrid.call", {"tgt": "con-1", "function": "cli_shell"}, "ok"),
    ]
    assert not [file for file in fleet.folder.rglob("history/*") if "Secret" in file.read_text()]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [("status", {"wait": "soon"}), ("status", {"stages": "nodegird"}), ("history", {"limit": 0})],
)
def test_a_bad_argument_is_named(fleet, run, function, arguments):
    fleet.add("con-1")
    report = run(f"estate.{function}", **arguments)
    assert (report.retcode, report.summary.partition(":")[0]) == (1, *arguments)
