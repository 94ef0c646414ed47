"""The nodegrid runner through Salt's real loader and pillar compiler, with no daemon."""

from types import SimpleNamespace

import pytest
import salt.config
import salt.loader

from estate_lab.site import write_yaml
from tests.support import login


class FleetBed:
    """
    A master's configuration and pillar tree. ``fleet.drift("con-*")`` runs ``salt-run nodegrid.drift con-*``.

    ``pillar`` is by id, and may be edited between calls.
    """

    def __init__(self, folder, make_device):
        self.folder = folder
        self.files = folder / "files"
        self._make_device = make_device
        self.files.mkdir()
        self.devices = {}
        self.pillar = {"master": {"nodegrid": {"fleet": {}}}}
        self.settings = self.pillar["master"]["nodegrid"]["fleet"]
        self.config = {
            "id": "master",
            "root_dir": str(folder / "master"),
            "file_roots": {"base": [str(self.files)]},
            "pillar_roots": {"base": [str(folder / "pillar")]},
            "fileserver_list_cache_time": 0,
            "store": {"driver": "env"},
        }

    def add(self, name, nodegrid=None, proxy=None, **options):
        """Start an emulated device with these ``options``, give it pillar, and return it."""
        device = self.devices[name] = self._make_device(name=name, **options)
        self.pillar[name] = {"proxy": login(device, self.folder, **proxy or {}), "nodegrid": nodegrid or {}}
        return device

    def write(self):
        """Write the pillar tree and the configuration to disk."""
        write_yaml(self.folder / "pillar/top.sls", {"base": {name: [name] for name in self.pillar}})
        for name, data in self.pillar.items():
            write_yaml(self.folder / f"pillar/{name}.sls", data)
        write_yaml(self.folder / "etc/master", self.config)
        (self.folder / "master/var/cache/salt/master/proc").mkdir(parents=True, exist_ok=True)

    def opts(self):
        return salt.config.master_config(str(self.folder / "etc/master"))

    def __getattr__(self, name):
        def call_runner(*args, **kwargs):
            self.write()
            return SimpleNamespace(**salt.loader.runner(self.opts())[f"nodegrid.{name}"](*args, **kwargs))

        return call_runner


@pytest.fixture
def fleet(tmp_path, make_device):
    return FleetBed(tmp_path, make_device)
