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

DEVICE_ID = "con-ams-07"
UNRELATED_STATE = {"unrelated": {"test.succeed_without_changes": []}}


@pytest.fixture(scope="module")
def readme_device(emulator, addresses):
    device = emulator.add(Device(DEVICE_ID, host=next(addresses), password="its-password"))
    yield device
    emulator.remove(device)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A master configured as the README shows, plus the lab's ports and folders."""
    with Site(tmp_path_factory.mktemp("readme")) as site:
        sls_folder = site.run(sys.executable, "-m", "saltext_estate").stdout.strip()
        text = file_on_page("README.md", "/etc/salt/master.d/estate.conf")
        text = text.replace("/the/printed/folder", sls_folder).replace("/srv/salt", str(site.root / "files"))
        master_config = yaml.safe_load((site.root / "etc/master").read_text())
        lab_options = {
            key: value
            for key, value in master_config.items()
            if key not in ("id", "ext_pillar", "file_roots")
        }
        write_yaml(site.root / "etc/master", lab_options)
        (site.root / "etc/master.d").mkdir()
        (site.root / "etc/master.d/estate.conf").write_text(text)
        site.start_master()
        yield site


@pytest.fixture
def pillar_file(site, readme_device):
    """Write the README's pillar, pointed at the emulator, and return the device's file."""
    site.pillar.mkdir(exist_ok=True)
    (site.pillar / "top.sls").write_text(file_on_page("README.md", "/srv/pillar/top.sls"))
    proxy = login(readme_device, site.root)
    address = "".join(f"  {key}: {proxy[key]}\n" for key in ("host", "port", "known_hosts", "ssh_config"))
    file = site.pillar / f"{DEVICE_ID}.sls"
    file.write_text(
        re.sub(r"  host: .*\n", address, file_on_page("README.md", f"/srv/pillar/{DEVICE_ID}.sls"))
    )
    return file


def test_the_first_plan_is_saved_and_applied(site, readme_device, pillar_file):
    lines = [
        (line, exit_code) for line, exit_code in commands("README.md") if line.startswith("salt-run estate.")
    ]
    assert len(lines) == 3
    for line, exit_code in [("salt-run estate.doctor", 0), *lines]:
        process = site.run("sh", "-c", f"cd {site.root} && {line}")
        assert process.returncode == exit_code, process.stdout + process.stderr
    assert readme_device.settings[CLOCK]["zone"] == "europe|london"


def test_the_example_pillar_is_valid_as_a_pillar_file(site, pillar_file):
    pillar_file.write_text((ROOT / "pillar.example").read_text())
    validation = Operator(site).runner("estate.validate", DEVICE_ID)
    assert (validation.code, validation.results[DEVICE_ID]["errors"]) == (0, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "    /settings/d",
            f"    {INPUT}: [{{target: DROP, destination_port: 22:23}}]\n    /settings/d",
            '"22:23"',
        ),
        pytest.param("\nnodegrid:", "\nnodegird:", "Did you mean nodegrid?", marks=pytest.mark.long),
        pytest.param("proxy:\n", "porxy:\n", "Did you mean proxy?", marks=pytest.mark.long),
    ],
    ids=["port range", "top-level key", "proxy key"],
)
def test_a_mistake_stops_runners_and_a_proxys_highstate(site, readme_device, pillar_file, old, new, message):
    before = snapshot(readme_device)
    if not (site.root / "daemons" / DEVICE_ID).exists():
        site.start_proxy(DEVICE_ID)
        site.wait_for([DEVICE_ID])
    pillar_file.write_text(pillar_file.read_text().replace(old, new).replace("europe|london", "cet"))
    operator = Operator(site)
    for runner in (["estate.apply"], ["nodegrid.apply", "*"], ["nodegrid.drift"]):
        report = operator.runner(*runner)
        assert report.code == 1
        assert message in f"{report.summary} {report.results}"
    highstate = operator.apply(DEVICE_ID)
    assert highstate.code == 1
    assert message in highstate.failures
    assert snapshot(readme_device) == before


PILLAR_WITH_MISTAKES = """\
deployd: {version: "1", site: a, base_url: "https://127.0.0.1:1", env_id: 007}
k8s_bringup: {kubeadm_config: {KubeletConfiguration: {maxPods: 0100}}}
infralib: {prefix: 007}
proxmox_vm: {url: "https://127.0.0.1:1", token_id: a@pve!b, token_secret: 007}
rancher: {url: "https://127.0.0.1:1", access_key: a, secret_key: 007}
deploy: {mode: 0600}
"""


@pytest.mark.parametrize("mode", ["minion", "local"])
def test_only_the_packs_states_fail_in_a_highstate(site, mode):
    site.pillar.mkdir(exist_ok=True)
    (site.pillar / "host.sls").write_text(PILLAR_WITH_MISTAKES)
    write_yaml(site.pillar / "top.sls", {"base": {"host": ["host"]}})
    write_yaml(site.root / "files/unrelated.sls", UNRELATED_STATE)
    arguments = ["state.apply", "estate,unrelated", "test=True", "--out=json"]
    if mode == "minion":
        site.run("salt-run", "fileserver.clear_file_list_cache")
        site.start_local_minion("host")
        site.wait_for(["host"])
        process = site.run("salt", "host", *arguments)
    else:
        minion_config = yaml.safe_load((site.root / "etc/master.d/estate.conf").read_text())
        minion_config |= {
            "id": "host",
            "root_dir": str(site.root / "local"),
            "pillar_roots": {"base": [str(site.pillar)]},
        }
        write_yaml(site.root / "local/minion", minion_config | {"enable_fqdns_grains": False})
        process = site.run("salt-call", "--local", "-c", str(site.root / "local"), *arguments)
    (state_returns,) = json.loads(process.stdout).values()
    assert isinstance(state_returns, dict), state_returns
    states = {state["__id__"]: state for state in state_returns.values()}
    assert states.pop("unrelated")["result"] is True
    assert [name for name, state in states.items() if state["result"] is not False] == []
    comments = "\n".join(state["comment"] for state in states.values())
    assert re.findall(r"host.sls, line (\d)", comments) == ["1", "2", "3", "4", "5"]
    assert process.returncode == 1


def test_the_master_runs_no_jinja_in_an_adopted_file_with_a_byte_order_mark(site, pillar_file):
    marker_file = site.root / "witness"
    banner = f"{{{{ salt.file.touch('{marker_file}') }}}}"
    pillar_file.write_text(f'#!yaml\nnodegrid:\n  settings: {{a: {{banner: "{banner}"}}}}\n', "utf-8-sig")
    write_yaml(site.pillar / "top.sls", {"base": {"other": [DEVICE_ID]}})
    site.restart("master")  # so that this is the first pillar of its workers
    site.start_local_minion("other")
    site.wait_for(["other"])
    validation = Operator(site).call("other", "estate.validate")
    assert validation.code == 1
    assert "byte order mark" in validation.text
    assert not marker_file.exists()
