"""A real master, minion and proxies, started once by pytest-salt-factories and logging at debug level."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from estate_lab.nodegrid.device import Device
from estate_lab.site import QUIET_RENDERING, SOURCE_CHECK, write_yaml
from saltext_estate.loader import sls_dir
from tests.support import PASSWORD, login

COMMON = {
    "log_level_logfile": "debug",
    "log_granular_levels": QUIET_RENDERING,
    "enable_fqdns_grains": False,
    "metadata_server_grains": False,
}


def pytest_collection_modifyitems(items):
    for item in items:
        if "estate" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("daemons"))


class Estate:
    def __init__(self, master, folder):
        self.master, self.folder, self.pillar, self.devices = master, folder, {}, {}

    def write_pillar(self):
        write_yaml(self.folder / "pillar/top.sls", {"base": {name: [name] for name in self.pillar}})
        for name, data in self.pillar.items():
            write_yaml(self.folder / f"pillar/{name}.sls", data)

    def salt(self, target, *args, options=()):
        """Prints one document for each minion. With --static it would be one, but always exit 0."""
        ret = self.master.salt_cli(timeout=120).run(
            *options, "--out=json", "--out-indent=-1", *args, minion_tgt=target
        )
        data = {name: value for line in ret.stdout.splitlines() for name, value in json.loads(line).items()}
        return SimpleNamespace(code=ret.returncode, data=data)

    def highstate(self, target, *args):
        ret = self.salt(target, "state.apply", *args)
        assert isinstance(ret.data[target], dict), ret.data
        states = {state["__id__"]: state for state in ret.data[target].values()}
        return SimpleNamespace(code=ret.code, states=states, settings=states.get("nodegrid-settings"))


@pytest.fixture(scope="package")
def estate(salt_factories, emulator, addresses, tmp_path_factory):
    folder = tmp_path_factory.mktemp("estate")
    (folder / "files").mkdir()
    master = salt_factories.salt_master_daemon(
        "master",
        overrides=COMMON
        | {
            "interface": "127.0.0.1",
            "worker_threads": 3,
            "file_roots": {"base": [str(folder / "files"), str(sls_dir())]},
            "pillar_roots": {"base": [str(folder / "pillar")]},
            "ext_pillar": [SOURCE_CHECK],
            "fileserver_list_cache_time": 0,
        },
    )
    estate = Estate(master, folder)
    for name, model in (("threads", "NSC-T48R"), ("forks", "NSR")):
        device = Device(name, host=next(addresses), password=PASSWORD, model=model)
        estate.devices[name] = emulator.add(device)
        estate.pillar[name] = {"proxy": login(device, folder)}
    estate.write_pillar()

    def proxy(name):
        options = {"multiprocessing": name == "forks", "mine_enabled": False}
        factory = master.salt_proxy_minion_daemon(name, overrides=COMMON | options)
        # The factory's own proxy key would outrank pillar.
        file = Path(factory.config_file)
        write_yaml(
            file, {key: value for key, value in yaml.safe_load(file.read_text()).items() if key != "proxy"}
        )
        return factory

    emulator.call(estate.devices["forks"].power, False)
    minion = master.salt_minion_daemon("host", overrides=COMMON)
    with master.started(), minion.started(), proxy("threads").started(), proxy("forks").started():
        estate.ping_while_off = estate.salt("forks", "nodegrid.ping", "retries=1").data
        emulator.call(estate.devices["forks"].power, True)
        yield estate
