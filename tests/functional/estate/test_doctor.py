"""The doctor on installations that are really broken: a synced pack, in a Python that lacks packages."""

import compileall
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
from saltext_estate.estate.doctor import topology
from tests.support import ROOT

SYNCED_FOLDERS = ("utils", "modules", "pillar", "runners")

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
    validation = loader["estate.validate"]()
except Exception as error:
    validation = str(error)
print(json.dumps([doctor(), validation]))
"""


@pytest.fixture(scope="module")
def compiled_pack(tmp_path_factory):
    """Return a copy of the pack with its bytecode, so that each test's Python need not compile it."""
    folder = tmp_path_factory.mktemp("pack")
    for kind in SYNCED_FOLDERS:
        shutil.copytree(ROOT / f"_{kind}", folder / f"_{kind}", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    return folder


class Installation:
    """The pack on a file server, a synced copy of it, and the configuration of a host that uses both."""

    def __init__(self, folder, pack):
        self.folder = folder
        self.served = folder / "served"
        self.synced = folder / "extmods"
        shutil.copytree(pack, self.served, ignore=shutil.ignore_patterns("__pycache__"))
        for kind in SYNCED_FOLDERS:
            shutil.copytree(pack / f"_{kind}", self.synced / kind)
        self.config = {
            "root_dir": str(folder),
            "extension_modules": str(self.synced),
            "file_client": "local",
            "ext_pillar": [{"estate": {}}],
            "file_roots": {"base": [str(self.served), str(ROOT / "states")]},
            "pillar_roots": {"base": [str(folder / "pillar")]},
        }

    def write_pillar(self, host, data):
        write_yaml(self.folder / "pillar/top.sls", {"base": {host: ["host"]}})
        write_yaml(self.folder / "pillar/host.sls", data)

    def run_doctor(self, role, without=("saltext_estate",), touch=""):
        """Return the findings by check, the doctor's return, and that of ``estate.validate``."""
        packages = self.folder / "packages"
        packages.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith(without):
                (packages / entry.name).symlink_to(entry)
        write_yaml(self.folder / role, {"id": "host", **self.config})
        argv = [sys.executable, "-S", "-c", PROGRAM, role, self.folder, touch]
        env = {**os.environ, "PYTHONPATH": str(packages)}
        process = subprocess.run(argv, env=env, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert process.returncode == 0, process.stderr
        report, validation = json.loads(process.stdout)
        findings = {}
        for finding in (report["results"]["(master)"] if role == "master" else report)["findings"]:
            findings[finding["check"]] = (
                f"{findings.get(finding['check'], '')}{finding['problem']} {finding['advice']}"
            )
        return findings, report, validation


@pytest.fixture
def install(tmp_path, compiled_pack):
    return Installation(tmp_path, compiled_pack)


def test_a_correctly_synced_minion_has_no_finding(install):
    install.write_pillar("host", {"rancher": {}})
    _, report, _ = install.run_doctor("minion")
    assert (report["result"], report["findings"]) == (True, [])


@pytest.mark.parametrize(
    ("role", "options", "expected"),
    [
        ("minion", {"master": ["master-1.example", "master-2.example"]}, "It has 2 masters"),
        ("master", {"order_masters": True, "cluster_id": "pair"}, "This master has syndics"),
    ],
)
def test_more_than_one_master_is_named(install, role, options, expected):
    install.config |= options
    findings, _, _ = install.run_doctor(role)
    assert expected in findings["masters"]
    assert ("estate_state_dir" in findings["masters"]) == ("cluster_id" in options)


def test_the_masters_of_a_proxy_come_from_its_own_files(tmp_path):
    write_yaml(tmp_path / "proxy", {"root_dir": str(tmp_path)})
    write_yaml(tmp_path / "proxy.d/masters.conf", {"master": ["a.example", "b.example"]})
    write_yaml(tmp_path / "minion.d/masters.conf", {"master": ["a.example", "b.example", "c.example"]})
    opts = {"conf_file": str(tmp_path / "proxy"), "id": "con-1", "proxyid": "con-1"}
    (finding,) = topology.check_minion(opts)
    assert "It has 2 masters" in finding.problem


def test_a_minion_without_its_dependencies_still_answers(install):
    install.config["pillar"] = {"k8s_bringup": {}}  # the pillar in its memory
    findings, report, validation = install.run_doctor(
        "minion", ("saltext_estate", "pydantic", "tenacity", "kubernetes")
    )
    assert "salt-pip install 'pydantic>=2.7' 'tenacity>=8.3'" in findings["packages"]
    assert "the extra k8s_bringup, kubernetes is missing" in findings["packages"]
    assert (report["result"], "Install saltext-estate with salt-pip" in validation) == (False, True)


def test_a_stale_copy_an_old_daemon_a_second_install_and_missing_files_are_found(install):
    install.write_pillar("host", {"infralib": {"tool": "/no/tofu"}})
    (install.served / "_utils/saltext_estate/core/new.py").touch()
    with (install.served / "_modules/rancher.py").open("a") as file:
        file.write("# newer\n")
    install.config["file_roots"]["base"].pop()
    findings, _, _ = install.run_doctor(
        "minion", ("none",), install.synced / "utils/saltext_estate/core/errors.py"
    )
    assert set(findings) == {"sync", "restart", "pip_and_sync", "sls", "programs"}
    assert "in _modules/rancher.py, core/new.py." in findings["sync"]
    assert "no SLS estate, infralib." in findings["sls"]
    assert "/no/tofu" in findings["programs"]


def test_a_master_whose_library_is_of_another_version_still_answers(install):
    file = install.synced / "utils/saltext_estate/__init__.py"
    install.config["log_level_logfile"] = "debug"
    findings, report, validation = install.run_doctor("master", touch=file)
    assert set(findings) == {"library", "restart", "sync", "minions", "logging"}
    assert (report["retcode"], validation["retcode"], "See estate.doctor" in validation["summary"]) == (
        1,
        1,
        True,
    )


def test_the_master_needs_the_extra_of_its_nodegrids(install):
    install.write_pillar("con-1", {"proxy": {"proxytype": "nodegrid", "host": "127.0.0.1", "password": "x"}})
    install.config |= {"log_level_logfile": "debug", "log_granular_levels": {"salt": "info"}}
    findings, _, _ = install.run_doctor("master", ("saltext_estate", "pexpect", "legacycrypt"))
    assert set(findings) == {"packages"}
    assert "the extra nodegrid, legacycrypt is missing and pexpect is missing" in findings["packages"]


def test_an_inventory_from_netbox_needs_its_extra(install):
    with Server(lambda request: Response.json(500, {}), None) as server:
        netbox = {"url": server.url, "token": "x", "filters": {"tag": "console"}}
        install.config["ext_pillar"].insert(0, {"nodegrid": {"netbox": netbox}})
        findings, _, _ = install.run_doctor("master", ("saltext_estate", "pynetbox"))
    assert "salt-pip install 'pynetbox>=" in findings["packages"]


@pytest.mark.parametrize("role", ["master", "minion"])
def test_a_host_that_renders_pillar_needs_the_source_check(install, role):
    install.config["ext_pillar"] = []
    findings, report, _ = install.run_doctor(role)
    assert 'Add "- estate: {}" to the end of ext_pillar' in findings["source_check"]
    assert report.get("result") is False or report["status"] == "failed"
