"""The fleet's pages, command by command, in a lab that ``estate-lab`` started."""

import csv
import os
import re
import subprocess

import pytest

from estate_lab.site import environment
from tests.pages import run_page

DEVICES = int(os.environ.get("ESTATE_WEEK_DEVICES", "8"))


def fill_in_token(line, earlier_outputs):
    return (
        line.replace("TOKEN", re.search(r"confirm=(\w+)", earlier_outputs[-1])[1])
        if "TOKEN" in line
        else line
    )


@pytest.mark.system
@pytest.mark.long
@pytest.mark.timeout(300 + 10 * DEVICES)
def test_the_tutorial_works_as_written(tmp_path):
    root = tmp_path / "lab"
    env = environment(root) | {"ESTATE_LAB_DIR": str(root)}
    try:
        subprocess.run(["estate-lab", "up", "--devices", str(DEVICES)], env=env, check=True, timeout=300)
        outputs = run_page("docs/nodegrid/tutorial.md", env, root, fill_in_token)
        run_page("docs/nodegrid/fleet.md", env, root)
        with (root / "units.csv").open(encoding="utf-8-sig") as file:
            assert [row["version"] for row in csv.DictReader(file)] == ["'5.10.4"] * DEVICES
    finally:
        subprocess.run(["estate-lab", "down"], env=env, check=True, timeout=300)
    print(*outputs, sep="\n")
    summaries = "\n".join(output.splitlines()[-1] for output in outputs if output)
    for expected_summary in (
        f"ok: {DEVICES} of {DEVICES} devices provisioned",
        "drifted: con-lon-002",
        "over the failure budget of 0; failed: con-ams-002",
        "failed: con-ams-003",
    ):
        assert expected_summary in summaries
    assert "description: core-router" in outputs[-2]
