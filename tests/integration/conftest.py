"""A real master, minion and proxies, started once by pytest-salt-factories and logging at debug level."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from estate_lab.nodegrid.device import Device
from estate_lab.site import QUIET_RENDERING, SOURCE_CHECK, write_yaml
from saltext_estate.loader import sls_dir
from tests.support import PASSWORD, login

DAEMON_OPTIONS = {
    "log_level_logfile": "debug",
    "log_granular_levels": QUIET_RENDERING,
    "enable_fqdns_grains": False,
    "metadata_server_grains": False,
}


def pytest_collection_modifyitems(items):
    """Keep the tests that use the shared daemons on one worker."""
    for item in items:
        if "estate" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("daemons"))


class Estate:
    """The shared master, with the pillar and the emulated device of each proxy."""

    def __init__(self, master, folder):
        self.master = master
        self.folder = folder
        self.pillar = {}
        self.devices = {}

    def write_pillar(self):
        """Write ``self.pillar`` as one SLS file for each minion, and a top file."""
        write_yaml(self.folder / "pillar/top.sls", {"base": {name: [name] for name in self.pillar}})
        for name, data in self.pillar.items():
            write_yaml(self.folder / f"pillar/{name}.sls", data)

    def salt(self, target, *args, options=()):
        """
        Run the ``salt`` command, and return its exit code and each minion's return.

        The output is one JSON document for each minion. ``--static`` would join them, but always exits 0.
        """
        process = self.master.salt_cli(timeout=120).run(
            *options, "--out=json", "--out-indent=-1", *args, minion_tgt=target
        )
        data = {
            name: value for line in process.stdout.splitlines() for name, value in json.loads(line).items()
        }
        return SimpleNamespace(code=process.returncode, data=data)

    def highstate(self, target, *args):
        """Run ``state.apply`` on one minion, and return the exit code and the states by id."""
        result = self.salt(target, "state.apply", *args)
        assert isinstance(result.data[target], dict), result.data
        states = {state["__id__"]: state for state in result.data[target].values()}
        return SimpleNamespace(code=result.code, states=states, settings=states.get("nodegrid-settings"))


@pytest.fixture(scope="package")
def estate(salt_factories, emulator, addresses, tmp_path_factory):
    """A master, the minion ``host``, and two proxies: ``threads``, and ``forks`` with multiprocessing."""
    folder = tmp_path_factory.mktemp("estate")
    (folder / "files").mkdir()
    master = salt_factories.salt_master_daemon(
        "master",
        overrides=DAEMON_OPTIONS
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

    def make_proxy(name):
        options = {"multiprocessing": name == "forks", "mine_enabled": False}
        factory = master.salt_proxy_minion_daemon(name, overrides=DAEMON_OPTIONS | options)
        # The factory's own proxy key would override pillar.
        config_file = Path(factory.config_file)
        config = yaml.safe_load(config_file.read_text())
        write_yaml(config_file, {key: value for key, value in config.items() if key != "proxy"})
        return factory

    emulator.call(estate.devices["forks"].power, False)
    minions = [master.salt_minion_daemon("host", overrides=DAEMON_OPTIONS), *map(make_proxy, estate.devices)]
    with master.started(), ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # each start waits for that minion's start event
            starts = [pool.submit(stack.enter_context, minion.started()) for minion in minions]
        for start in starts:
            start.result()
        estate.ping_while_off = estate.salt("forks", "nodegrid.ping", "retries=1").data
        emulator.call(estate.devices["forks"].power, True)
        yield estate
