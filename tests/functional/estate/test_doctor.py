"""The doctor on installations that are really broken: a synced pack, in a Python that lacks packages."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from estate_lab.site import write_yaml
from estate_lab.web import Response, Server
from tests.support import ROOT

# What the daemons do, in one process.
PROGRAM = """
import json, os, sys, salt.config, salt.loader, salt.utils.extmods
role, folder, touch = sys.argv[1:]
opts = getattr(salt.config, role + "_config")(f"{folder}/{role}")
opts["grains"] = {"id": "host", "kernel": "Linux", "os": "Debian", "os_family": "Debian"}
sys.path.append(opts["extension_modules"] + "/utils")
loader = salt.loader.runner(opts) if role == "master" else salt.loader.minion_mods(opts, whitelist=["estate"])
doctor = loader["estate.doctor"]
if touch:
    text = open(touch).read()
    with open(touch, "w") as file:  # an upgrade under the running daemon
        file.write(text.replace('__version__ = "', '__version__ = "9'))
try:
    other = loader["estate.validate"]()
except Exception as err:
    other = str(err)
print(json.dumps([doctor(), other]))
"""


class Install:
    def __init__(self, folder):
        self.folder, self.served, self.synced = folder, folder / "served", folder / "extmods"
        for kind in ("utils", "modules", "pillar", "runners"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / f"_{kind}", self.served / f"_{kind}", ignore=ignored)
            shutil.copytree(self.served / f"_{kind}", self.synced / kind)
        self.config = {
            "root_dir": str(folder),
            "extension_modules": str(self.synced),
            "file_client": "local",
            "ext_pillar": [{"estate": {}}],
            "file_roots": {"base": [str(self.served), str(ROOT / "states")]},
            "pillar_roots": {"base": [str(folder / "pillar")]},
        }

    def pillar(self, host, data):
        write_yaml(self.folder / "pillar/top.sls", {"base": {host: ["own"]}})
        write_yaml(self.folder / "pillar/own.sls", data)

    def examine(self, role, without=("saltext_estate",), touch=""):
        """Returns the findings by check, the doctor's return, and that of ``estate.validate``."""
        packages = self.folder / "packages"
        packages.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith(without):
                (packages / entry.name).symlink_to(entry)
        write_yaml(self.folder / role, {"id": "host", **self.config})
        argv = [sys.executable, "-S", "-c", PROGRAM, role, self.folder, touch]
        env = {**os.environ, "PYTHONPATH": str(packages)}
        done = subprocess.run(argv, env=env, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        ret, other = json.loads(done.stdout)
        found = {}
        for one in (ret["results"]["(master)"] if role == "master" else ret)["findings"]:
            found[one["check"]] = f"{found.get(one['check'], '')}{one['problem']} {one['advice']}"
        return found, ret, other


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_a_sound_synced_minion_has_no_finding(install):
    install.pillar("host", {"rancher": {}})
    _, ret, _ = install.examine("minion")
    assert (ret["result"], ret["findings"]) == (True, [])


def test_a_minion_without_its_dependencies_still_answers(install):
    install.config["pillar"] = {"k8s_bringup": {}}  # the one in its memory
    found, ret, other = install.examine("minion", ("saltext_estate", "pydantic", "tenacity", "kubernetes"))
    assert "salt-pip install 'pydantic>=2.7' 'tenacity>=8.3'" in found["packages"]
    assert "the extra k8s_bringup, kubernetes is missing" in found["packages"]
    assert (ret["result"], "needs the Python package pydantic" in other) == (False, True)


def test_a_stale_copy_an_old_daemon_a_second_install_and_missing_files_are_found(install):
    install.pillar("host", {"infralib": {"tool": "/no/tofu"}})
    (install.served / "_utils/saltext_estate/core/new.py").touch()
    with (install.served / "_modules/rancher.py").open("a") as file:
        file.write("# newer\n")
    install.config["file_roots"]["base"].pop()
    found, _, _ = install.examine("minion", ("none",), install.synced / "utils/saltext_estate/core/errors.py")
    assert set(found) == {"sync", "restart", "pip_and_sync", "sls", "programs"}
    assert "in _modules/rancher.py, core/new.py." in found["sync"]
    assert "no SLS estate, infralib." in found["sls"]
    assert "/no/tofu" in found["programs"]


def test_a_master_whose_library_is_of_another_version_still_answers(install):
    file = install.synced / "utils/saltext_estate/__init__.py"
    install.config["log_level_logfile"] = "debug"
    found, ret, other = install.examine("master", touch=file)
    assert set(found) == {"library", "restart", "sync", "minions", "logging"}
    assert (ret["retcode"], other["retcode"], "See estate.doctor" in other["summary"]) == (1, 1, True)


def test_the_master_needs_the_extra_of_its_nodegrids(install):
    install.pillar("con-1", {"proxy": {"proxytype": "nodegrid", "host": "127.0.0.1", "password": "x"}})
    install.config |= {"log_level_logfile": "debug", "log_granular_levels": {"salt": "info"}}
    found, _, _ = install.examine("master", ("saltext_estate", "pexpect", "legacycrypt"))
    assert set(found) == {"packages"}
    assert "the extra nodegrid, legacycrypt is missing and pexpect is missing" in found["packages"]


def test_an_inventory_from_netbox_needs_its_extra(install):
    with Server(lambda request: Response.json(500, {}), None) as server:
        netbox = {"url": server.url, "token": "x", "filters": {"tag": "console"}}
        install.config["ext_pillar"].insert(0, {"nodegrid": {"netbox": netbox}})
        found, _, _ = install.examine("master", ("saltext_estate", "pynetbox"))
    assert "salt-pip install 'pynetbox>=" in found["packages"]


@pytest.mark.parametrize("role", ["master", "minion"])
def test_a_host_that_renders_pillar_needs_the_source_check(install, role):
    install.config["ext_pillar"] = []
    found, ret, _ = install.examine(role)
    assert 'Add "- estate: {}" to the end of ext_pillar' in found["source_check"]
    assert ret.get("result") is False or ret["status"] == "failed"
