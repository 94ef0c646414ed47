"""The minion that the Proxmox tests drive through Salt's real loader."""

import copy
import shutil
from types import SimpleNamespace

SSH_KEY = "ssh-ed25519 AAAAC3Nza+C1lZDI1/NTE5AAAAIOe+7/x= Ann Lee 100% <ann@example.org>"
PASSWORD = "hush+hush 42"


class Minion:
    """``minion.converge()`` is ``proxmox_vm.converge``. ``pillar`` may be edited between calls."""

    def __init__(self, loader, server):
        self.loader = loader
        self.records = loader.root / "pki/estate/records/proxmox_vm"
        self.web = {}
        self.other_systems = {}
        self.pillar = {**server.settings, "defaults": {"template": "debian"}, "vms": {"web": self.web}}

    def __getattr__(self, name):
        return self.loader.functions[f"proxmox_vm.{name}"]

    def full_pillar(self):
        return copy.deepcopy({"proxmox_vm": self.pillar, **self.other_systems})

    def state(self, function, name="web", test=False):
        states = self.loader.states
        states.pack["__pillar__"] = self.full_pillar()
        states.opts["test"] = test
        return SimpleNamespace(**{"warnings": [], **states[f"proxmox_vm.{function}"](name)})

    def run(self, function="present", name="web", test=False):
        """Run ``checked`` and then one state, as the formula does."""
        checked = self.state("checked", test=test)
        return self.state(function, name, test) if checked.result else checked

    def apply(self, function="present", **keys):
        """Add ``keys`` to the VM and apply it. A dry run must predict the changes, and a rerun make none."""
        self.web.update(keys)
        dry = self.run(function, test=True)
        real = self.run(function)
        rerun = self.run(function)
        assert real.result is True, real.comment
        assert (dry.result, dry.changes) == (None, real.changes), dry.comment
        assert (rerun.result, rerun.changes) == (True, {}), rerun.comment
        return real

    def clear_cache(self):
        """Delete all that the minion has stored, with its records."""
        shutil.rmtree(self.records, ignore_errors=True)
        shutil.rmtree(self.loader.root / "cache/estate/proxmox_vm", ignore_errors=True)


def writes(proxmox, since=0):
    """Return the last path segment of each request that could have changed something."""
    return [
        request.path.rpartition("/")[2] for request in proxmox.requests[since:] if request.method != "GET"
    ]
