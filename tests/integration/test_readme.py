"""The README's installation and first plan, as written, and pillar mistakes on top of that set-up."""

import json
import re
import sys

import pytest
import yaml

from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, write_yaml
from tests.pages import commands, file_on_page
from tests.support import CLOCK, INPUT, ROOT, login, snapshot
from tests.system.conftest import Operator

pytestmark = pytest.mark.xdist_group("readme")

DEVICE = "con-ams-07"
OTHERS_STATE = {"theirs": {"test.succeed_without_changes": []}}


@pytest.fixture(scope="module")
def unit(emulator, addresses):
    device = emulator.add(Device(DEVICE, host=next(addresses), password="its-password"))
    yield device
    emulator.remove(device)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Only the lab's ports and folders are added to what the README shows."""
    with Site(tmp_path_factory.mktemp("readme")) as site:
        printed = site.run(sys.executable, "-m", "saltext_estate").stdout.strip()
        text = file_on_page("README.md", "/etc/salt/master.d/estate.conf")
        text = text.replace("/the/printed/folder", printed).replace("/srv/salt", str(site.root / "files"))
        master = yaml.safe_load((site.root / "etc/master").read_text())
        lab_only = {
            key: value for key, value in master.items() if key not in ("id", "ext_pillar", "file_roots")
        }
        write_yaml(site.root / "etc/master", lab_only)
        (site.root / "etc/master.d").mkdir()
        (site.root / "etc/master.d/estate.conf").write_text(text)
        site.start_master()
        yield site


@pytest.fixture
def pillar(site, unit):
    """Write the README's pillar, pointed at the emulator, and return the device's file."""
    site.pillar.mkdir(exist_ok=True)
    (site.pillar / "top.sls").write_text(file_on_page("README.md", "/srv/pillar/top.sls"))
    proxy = login(unit, site.root)
    address = "".join(f"  {key}: {proxy[key]}\n" for key in ("host", "port", "known_hosts", "ssh_config"))
    file = site.pillar / f"{DEVICE}.sls"
    file.write_text(re.sub(r"  host: .*\n", address, file_on_page("README.md", f"/srv/pillar/{DEVICE}.sls")))
    return file


def test_the_first_plan_is_saved_and_applied(site, unit, pillar):
    lines = [(line, status) for line, status in commands("README.md") if line.startswith("salt-run estate.")]
    assert len(lines) == 3
    for line, status in [("salt-run estate.doctor", 0), *lines]:
        done = site.run("sh", "-c", f"cd {site.root} && {line}")
        assert done.returncode == status, done.stdout + done.stderr
    assert unit.settings[CLOCK]["zone"] == "europe|london"


def test_the_example_pillar_is_valid_as_a_pillar_file(site, pillar):
    pillar.write_text((ROOT / "pillar.example").read_text())
    checked = Operator(site).runner("estate.validate", DEVICE)
    assert (checked.code, checked.results[DEVICE]["errors"]) == (0, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "    /settings/d",
            f"    {INPUT}: [{{target: DROP, destination_port: 22:23}}]\n    /settings/d",
            '"22:23"',
        ),
        ("\nnodegrid:", "\nnodegird:", "Did you mean nodegrid?"),
        ("proxy:\n", "porxy:\n", "Did you mean proxy?"),
    ],
    ids=["port range", "top-level key", "proxy key"],
)
def test_a_mistake_stops_runners_and_a_proxys_highstate(site, unit, pillar, old, new, message):
    before = snapshot(unit)
    if not (site.root / "daemons" / DEVICE).exists():
        site.start_proxy(DEVICE)
        site.wait_for([DEVICE])
    pillar.write_text(pillar.read_text().replace(old, new).replace("europe|london", "cet"))
    operator = Operator(site)
    for runner in (["estate.apply"], ["nodegrid.apply", "*"], ["nodegrid.drift"]):
        refused = operator.runner(*runner)
        assert (refused.code, message in f"{refused.summary} {refused.results}") == (1, True)
    highstate = operator.apply(DEVICE)
    assert (highstate.code, message in highstate.failures) == (1, True)
    assert snapshot(unit) == before


MISTAKES = """\
deployd: {version: "1", site: a, base_url: "https://127.0.0.1:1", env_id: 007}
k8s_bringup: {kubeadm_config: {KubeletConfiguration: {maxPods: 0100}}}
infralib: {prefix: 007}
proxmox_vm: {url: "https://127.0.0.1:1", token_id: a@pve!b, token_secret: 007}
rancher: {url: "https://127.0.0.1:1", access_key: a, secret_key: 007}
deploy: {mode: 0600}
"""


@pytest.mark.parametrize("where", ["minion", "local"])
def test_only_the_packs_states_fail_in_a_highstate(site, where):
    site.pillar.mkdir(exist_ok=True)
    (site.pillar / "host.sls").write_text(MISTAKES)
    write_yaml(site.pillar / "top.sls", {"base": {"host": ["host"]}})
    write_yaml(site.root / "files/theirs.sls", OTHERS_STATE)
    arguments = ["state.apply", "estate,theirs", "test=True", "--out=json"]
    if where == "minion":
        site.run("salt-run", "fileserver.clear_file_list_cache")
        site.start_local_minion("host")
        site.wait_for(["host"])
        done = site.run("salt", "host", *arguments)
    else:
        own = yaml.safe_load((site.root / "etc/master.d/estate.conf").read_text())
        own |= {
            "id": "host",
            "root_dir": str(site.root / "local"),
            "pillar_roots": {"base": [str(site.pillar)]},
        }
        write_yaml(site.root / "local/minion", own | {"enable_fqdns_grains": False})
        done = site.run("salt-call", "--local", "-c", str(site.root / "local"), *arguments)
    (returned,) = json.loads(done.stdout).values()
    assert isinstance(returned, dict), returned
    states = {state["__id__"]: state for state in returned.values()}
    assert states.pop("theirs")["result"] is True
    assert [name for name, state in states.items() if state["result"] is not False] == []
    comments = "\n".join(state["comment"] for state in states.values())
    assert re.findall(r"host.sls, line (\d)", comments) == ["1", "2", "3", "4", "5"]
    assert done.returncode == 1


def test_the_master_runs_no_jinja_in_an_adopted_file_with_a_byte_order_mark(site, pillar):
    witness = site.root / "witness"
    banner = f"{{{{ salt.file.touch('{witness}') }}}}"
    pillar.write_text(f'#!yaml\nnodegrid:\n  settings: {{a: {{banner: "{banner}"}}}}\n', "utf-8-sig")
    write_yaml(site.pillar / "top.sls", {"base": {"other": [DEVICE]}})
    site.restart("master")  # so that this is the first pillar of its workers
    site.start_local_minion("other")
    site.wait_for(["other"])
    checked = Operator(site).call("other", "estate.validate")
    assert (checked.code, "byte order mark" in checked.text, witness.exists()) == (1, True, False)
