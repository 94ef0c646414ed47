"""A typo in a CSV inventory, with a real master and minion. It must stop the work, without a traceback."""

import pytest

from estate_lab.site import Site, write_yaml

pytestmark = pytest.mark.xdist_group("broken-inventory")

MESSAGE = "row 1, column pasword: unknown column. Did you mean password?"
TRACEBACK_LINE = 'File "'  # Salt logs the frames of an external pillar's error without the word "Traceback"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A site whose highstate would create the file ``applied``. An ordinary minion stands in for a proxy."""
    root = tmp_path_factory.mktemp("broken-inventory")
    csv_file = root / "consoles.csv"
    csv_file.write_text("id,host,pasword\ncon-1,127.0.0.1,secret\n")
    with Site(root, master_options={"ext_pillar": [{"nodegrid": {"file": str(csv_file)}}]}) as site:
        write_yaml(root / "files/top.sls", {"base": {"*": ["marker"]}})
        write_yaml(root / "files/marker.sls", {str(root / "applied"): {"file.touch": []}})
        site.start_master()
        site.start_local_minion("con-1")
        site.wait_for(["con-1"])
        yield site


def test_highstate_stops_and_the_masters_log_has_the_message(site):
    process = site.run("salt", "con-1", "state.apply")
    assert process.returncode == 1
    assert (process.stdout + process.stderr).count(MESSAGE) == 1
    assert not (site.root / "applied").exists()
    master_log = (site.root / "logs/master.log").read_text()
    assert TRACEBACK_LINE not in master_log
    # Each of the master's three workers loads the inventory at most once.
    assert 1 <= master_log.count(MESSAGE) <= 3


@pytest.mark.parametrize("arguments", [["nodegrid.drift"], ["estate.validate", "con-1"]], ids=" ".join)
def test_a_runner_fails_with_one_message(site, arguments):
    process = site.run("salt-run", *arguments, "--out=json")
    assert process.returncode == 1
    assert process.stdout.count(MESSAGE) == 1
    assert MESSAGE not in process.stderr
    assert TRACEBACK_LINE not in process.stdout + process.stderr
