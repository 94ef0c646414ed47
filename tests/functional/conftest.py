"""A proxy minion's modules through Salt's real loader, with no daemon."""

import copy
from types import SimpleNamespace

import pytest
import salt.config
import salt.loader

from estate_lab.nodegrid.quirks import Quirks
from tests.support import login


@pytest.fixture(scope="session")
def loaders(tmp_path_factory):
    root = tmp_path_factory.mktemp("proxy")
    (root / "files").mkdir()
    (root / "cache").mkdir()
    opts = {**salt.config.proxy_config(None)} | {
        "id": "con-1",
        "cachedir": str(root / "cache"),
        "pki_dir": str(root / "pki"),
        "extension_modules": str(root / "extmods"),
        "file_client": "local",
        "file_roots": {"base": [str(root / "files")]},
        "fileserver_list_cache_time": 0,
        "multiprocessing": False,
        "proxy": {"proxytype": "nodegrid"},
        "grains": {"id": "con-1", "os": "proxy", "os_family": "proxy", "kernel": "proxy"},
        "pillar": {},
        "store": {"driver": "env"},
    }
    context = {}
    utils = salt.loader.utils(opts)
    proxy = salt.loader.proxy(opts, utils=utils, context=context)
    modules = salt.loader.minion_mods(opts, utils=utils, proxy=proxy)
    proxy.pack["__salt__"] = modules
    states = salt.loader.states(opts, modules, utils, None, proxy=proxy)
    return SimpleNamespace(opts=opts, context=context, proxy=proxy, modules=modules, states=states, root=root)


class Minion:
    """``minion.ping()`` is ``nodegrid.ping``. ``pillar`` may be edited between calls."""

    def __init__(self, loaders, folder, device, **proxy):
        self._loaders = loaders
        self.folder = folder
        self.files = loaders.root / "files"
        self.pillar = {"proxy": login(device, folder, **proxy), "nodegrid": {}}
        self.proxy = loaders.proxy
        self.refreshes = 0
        loaders.modules["saltutil.refresh_pillar"] = self._refresh  # there is no daemon to signal
        self.restart()

    def _refresh(self, wait):
        self.refreshes += 1

    def restart(self, **options):
        self.stop()
        test_opts = {
            "cachedir": str(self.folder),
            "pki_dir": str(self.folder / "pki"),
            "pillar": self.pillar,
            "proxy": self.pillar["proxy"],
        }
        self.opts = self._loaders.opts | test_opts | options
        assert self.proxy["nodegrid.init"](self.opts) is True

    def stop(self):
        self.proxy["nodegrid.shutdown"]({})
        self._loaders.context.clear()

    def __getattr__(self, name):
        self._loaders.modules.pack["__pillar__"] = copy.deepcopy(self.pillar)
        return self._loaders.modules[f"nodegrid.{name}"]

    def state(self, function, name="nodegrid", test=False, **arguments):
        self._loaders.modules.pack["__pillar__"] = copy.deepcopy(self.pillar)
        self._loaders.states.opts["test"] = test
        ret = self._loaders.states[f"nodegrid.{function}"](name, **arguments)
        return SimpleNamespace(**{"warnings": [], **ret})

    def apply(self, settings=None, test=False, **pillar_keys):
        self.pillar["nodegrid"].update(
            pillar_keys if settings is None else {"settings": settings, **pillar_keys}
        )
        return self.state("configured", test=test)

    def converge(self, settings=None, **pillar_keys):
        """Apply and return the changes, which a dry run must predict and a second run must not repeat."""
        dry_run = self.apply(settings, test=True, **pillar_keys)
        real_run = self.apply()
        second_run = self.apply()
        assert real_run.result is True, real_run.comment
        assert (dry_run.result, dry_run.changes) == (None, real_run.changes), dry_run.comment
        assert (second_run.result, second_run.changes) == (True, {}), second_run.comment
        return real_run.changes


@pytest.fixture
def connect(loaders, tmp_path):
    minions = []

    def start_minion(device, **proxy):
        minions.append(Minion(loaders, tmp_path, device, **proxy))
        return minions[-1]

    yield start_minion
    for minion in minions:
        minion.stop()


@pytest.fixture
def minion(connect, device):
    return connect(device)


@pytest.fixture(params=range(8), ids="seed{}".format)
def any_firmware(request, device):
    """Choose each of the device's undocumented behaviours at random."""
    device.quirks = Quirks.seeded(request.param)
    device.faults.split = (0, 0, 37, 211)[request.param % 4]
