"""Two Nodegrids behind a real deltaproxy, which is safe only if it forks."""

import json
import shutil

import pytest

from estate_lab.site import Site, write_yaml
from tests.support import CLOCK, login
from tests.system.conftest import Operator

pytestmark = pytest.mark.system

ZONES = {"con-1": "cet", "con-2": "europe|london"}


@pytest.fixture
def devices(make_device):
    return {name: make_device() for name in ZONES}


@pytest.fixture
def site(tmp_path, devices, forks):
    with Site(tmp_path) as site:
        write_yaml(site.pillar / "hub.sls", {"proxy": {"proxytype": "deltaproxy", "ids": list(devices)}})
        site.assign_pillar("hub", "hub")
        for name, device in devices.items():
            nodegrid_pillar = {"settings": {CLOCK: {"zone": ZONES[name]}}}
            write_yaml(
                site.pillar / f"{name}.sls", {"proxy": login(device, tmp_path), "nodegrid": nodegrid_pillar}
            )
            site.assign_pillar(name, name)
        site.start_master()
        site.start_proxy("hub", {"metaproxy": "deltaproxy", "multiprocessing": forks})
        keys = site.root / "daemons/master/pki/minions"
        for name in devices:  # they share the key of the proxy that hosts them
            shutil.copy(keys / "hub", keys / name)
        site.wait_for(list(devices))
        yield site


def zones(devices):
    return {name: device.settings[CLOCK]["zone"] for name, device in devices.items()}


@pytest.mark.parametrize("forks", [True])
def test_with_forks_each_device_gets_its_own_pillar(site, devices):
    salt_run = Operator(site).runner
    assert salt_run("estate.doctor").code == 0
    assert (salt_run("estate.plan").code, set(zones(devices).values())) == (3, {"utc"})
    assert (salt_run("estate.apply").code, zones(devices)) == (0, ZONES)
    assert salt_run("estate.plan").code == 0


@pytest.mark.parametrize("forks", [False])
def test_with_threads_no_device_is_touched_and_the_doctor_says_why(site, devices):
    salt_run = Operator(site).runner
    doctor = salt_run("estate.doctor")
    assert (doctor.code, doctor.failed) == (1, list(ZONES))
    assert "multiprocessing: False gives one device" in json.dumps(doctor.results)
    assert salt_run("estate.apply").failed == [f"nodegrid:{name}" for name in ZONES]
    assert not any(device.logins for device in devices.values())
