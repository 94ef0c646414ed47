"""
The pack as users get it: installed outside the checkout, or synced, on each supported Salt.

The tests share one environment, in which pip swaps the version of Salt. That is much faster than
building one for each, so they are sorted by that version.
"""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

from estate_lab import downloads
from estate_lab.site import Site, write_yaml
from tests.pages import file_on_page
from tests.support import CLOCK, ROOT, eventually, login

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]

LOCKS = {
    "3006": "requirements/salt3006.txt",
    "3007": "requirements/salt3007.txt",
    "3008": "requirements/dev.txt",
}
# The Python in each Salt's official packages, from its release notes. Before 3006.27, it was 3.10.
BUNDLED_PYTHONS = [("3006", "3.10"), ("3006", "3.11"), ("3007", "3.11"), ("3008", "3.14")]
SALT_INTERNALS = "tests/unit/core/runtime/salt_internals"
EXAMPLE_PROVIDER = "tests/example_provider"
DEMO_ENDING = "need root: deployd and k8s_bringup"


def run(*argv, cwd=None):
    """Run a program that must succeed, and return its output."""
    process = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def make_environment(python, folder):
    """Create a virtual environment, and return its ``bin`` folder."""
    run(python, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture(autouse=True)
def compile_on_import(monkeypatch):
    """Most files of the installed packages are never imported, so pip does not compile them."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("CFLAGS", "-O0")  # as in tools/install.sh


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, need):
    """A new git repository with the files that a commit of the working tree would hold."""
    need("git")
    copy = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """The wheel, built from the source distribution."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, checkout)
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The ``bin`` folder of the shared environment."""
    return make_environment(sys.executable, tmp_path_factory.mktemp("venv"))


@pytest.fixture
def install(scripts):
    """
    A function that installs requirements with a given version of Salt.

    The pack's own metadata decides what is installed. The lock file only pins the versions.
    """

    def pip_install(salt_version, *requirements):
        run(scripts / "pip", "install", "--no-compile", "-c", ROOT / LOCKS[salt_version], *requirements)
        assert run(scripts / "salt", "--version").startswith(f"salt {salt_version}")

    yield pip_install
    run(scripts / "pip", "uninstall", "-y", "saltext-estate", "asyncssh", "pexpect")


def test_the_wheel_holds_every_file_of_the_pack(wheel, checkout):
    wheel_folders = {
        "_utils/": "",
        "lab/": "",
        "states/": "saltext_estate/_salt/sls/",
        "_": "saltext_estate/_salt/",
    }
    expected = set()
    for name in run("git", "ls-files", "_*", "lab", "states", cwd=checkout).splitlines():
        prefix = next(prefix for prefix in wheel_folders if name.startswith(prefix))
        expected.add(wheel_folders[prefix] + name.removeprefix(prefix))
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_a_provider_is_installed_by_pip(install, scripts, wheel, checkout, tmp_path):
    install("3008", wheel, checkout / EXAMPLE_PROVIDER)
    try:
        write_yaml(tmp_path / "pillar/top.sls", {"base": {"*": ["motd"]}})
        write_yaml(tmp_path / "pillar/motd.sls", {"motd": {"fiels": {}}})
        options = {"root_dir": str(tmp_path), "pillar_roots": {"base": [str(tmp_path / "pillar")]}}
        write_yaml(tmp_path / "minion", options)
        salt_call = [scripts / "salt-call", "--local", "-c", tmp_path, "--out=json", "estate.validate"]
        result = json.loads(subprocess.run(salt_call, capture_output=True, text=True).stdout)["local"]
    finally:
        run(scripts / "pip", "uninstall", "-y", "saltext-estate-motd")
    assert (result["systems"], "Did you mean files?" in " ".join(result["errors"])) == (["motd"], True)


def test_without_its_extra_a_system_says_what_to_install(install, scripts, wheel, tmp_path):
    install("3008", wheel)
    assert run(scripts / "python", "-m", "saltext_estate", cwd=tmp_path).startswith(str(scripts.parent))
    write_yaml(tmp_path / "minion", {"root_dir": str(tmp_path), "proxy": {"proxytype": "nodegrid"}})
    salt_call = [scripts / "salt-call", "--local", "-c", tmp_path, "--out=json"]
    assert json.loads(run(*salt_call, "estate.validate"))["local"]["result"] is True
    ping = subprocess.run([*salt_call, "nodegrid.ping"], capture_output=True, text=True)
    assert "Install saltext-estate[nodegrid]" in ping.stderr
    demo = subprocess.run([scripts / "estate-lab", "demo"], capture_output=True, text=True)
    assert "saltext-estate[lab]" in demo.stderr


def sync_and_apply(site, device):
    """Sync the pack and the example provider, start a proxy for ``device``, and apply both through it."""
    shutil.copytree(
        ROOT / EXAMPLE_PROVIDER / "saltext_estate_motd", site.root / "files/_utils/saltext_estate_motd"
    )
    write_yaml(site.pillar / "top.sls", {"base": {"con": ["con"]}})
    write_yaml(
        site.pillar / "con.sls",
        {
            "proxy": login(device, site.root),
            "nodegrid": {"settings": {CLOCK: {"zone": "cet"}}},
            "motd": {"files": {str(site.root / "motd"): "welcome"}},
        },
    )

    def succeed(*command):
        process = site.run(*command)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def serves_both_remotes():
        files = json.loads(succeed("salt-run", "fileserver.file_list", "--out=json"))
        return {"_proxy/nodegrid.py", "estate/init.sls"} <= set(files)

    site.start_master()
    eventually(serves_both_remotes, 120)  # fileserver.update does not wait for the master's first fetch
    assert "runners.estate" in succeed("salt-run", "saltutil.sync_all")
    site.restart("master")
    site.start_proxy("con")
    site.wait_for(["con"])
    assert "ok: " in succeed("salt-run", "estate.doctor")
    succeed("salt", "-G", "nodegrid:version:5.8.2", "state.apply")
    plan = site.run("salt-run", "estate.plan", f"save={site.root}/plan.json")
    assert "changes: 1 change on 1 host" in plan.stdout, plan.stdout + plan.stderr
    succeed("salt-run", "estate.apply", f"plan={site.root}/plan.json")
    assert (site.root / "motd").read_text() == "welcome"


def test_a_pack_that_is_only_synced_from_gitfs(install, scripts, wheel, checkout, device, tmp_path):
    install("3008", f"{wheel}[nodegrid]")
    run(scripts / "pip", "uninstall", "-y", "saltext-estate")
    run("git", "clone", "--bare", checkout, tmp_path / "pack.git")
    gitfs = file_on_page("docs/getting-started/install.md", "/etc/salt/master.d/gitfs.conf")
    gitfs = yaml.safe_load(re.sub(r"https://\S+(?=:)", (tmp_path / "pack.git").as_uri(), gitfs))
    master = gitfs | {"file_roots": {"base": [str(tmp_path / "files")]}}
    with Site(tmp_path, scripts=scripts, options={"transport": "tcp"}, master_options=master) as site:
        sync_and_apply(site, device)
    assert device.settings[CLOCK]["zone"] == "cet"


@pytest.mark.long
@pytest.mark.parametrize("salt_version", ["3007", "3006"])
def test_the_salt_internals_that_the_pack_uses_exist(install, scripts, wheel, salt_version):
    """``make test`` runs the same tests on Salt 3008."""
    install(salt_version, f"{wheel}[lab]", "pytest", "pytest-timeout")
    options = ["--confcutdir", SALT_INTERNALS, "-p", "no:cacheprovider", "--tb=short", "--show-capture=no"]
    run(scripts / "python", "-m", "pytest", *options, SALT_INTERNALS, cwd=ROOT)


def test_the_demo_runs_from_git_on_salt_3006(install, scripts, checkout, tmp_path):
    install("3006", f"saltext-estate[lab] @ git+file://localhost{checkout}")
    assert DEMO_ENDING in run(scripts / "estate-lab", "demo", cwd=tmp_path)


def test_a_rehearsal_of_the_example_pillar_at_debug_level(install, scripts, wheel, tmp_path):
    """Its addresses, jump host and secret store do not exist here, so passing shows that none was used."""
    install("3006", f"{wheel}[lab]")
    estate_lab = scripts / "estate-lab"
    dir_option = ["--dir", tmp_path / "lab"]
    example = (ROOT / "pillar.example").read_text().replace("sdb://vault/consoles/oncall", "plain-Secret-96")
    nodegrid_pillar = {key: yaml.safe_load(example)[key] for key in ("proxy", "nodegrid")}
    write_yaml(tmp_path / "pillar/example.sls", nodegrid_pillar)
    write_yaml(tmp_path / "pillar/top.sls", {"base": {"con-*": ["example"]}})
    run(
        estate_lab,
        "up",
        *dir_option,
        "--pillar",
        tmp_path / "pillar",
        "--id",
        "con-ams-07",
        "--log-level",
        "debug",
    )
    try:
        salt = [estate_lab, "shell", *dir_option, "salt", "*", "--out=json"]
        connections = json.loads(run(*salt, "nodegrid.show", "network_connections"))["con-ams-07"]
        assert connections[0]["name"] == "ETH0"
        assert "192.0.2.7" in run(*salt, "state.apply")
        assert json.loads(run(*salt, "nodegrid.configure", "test=True"))["con-ams-07"]["changes"] == {}
        logs = [*tmp_path.glob("lab/logs/*"), *tmp_path.glob("lab/daemons/*/var/log/salt/*")]
        job_cache = tmp_path / "lab/daemons/master/var/cache/salt/master/jobs"
        jobs = [path for path in job_cache.rglob("*") if path.is_file()]
        assert b"[DEBUG" in (tmp_path / "lab/logs/master.log").read_bytes()
        assert not [file for file in (*logs, *jobs) if b"plain-Secret" in file.read_bytes()]
    finally:
        run(estate_lab, "down", *dir_option)
    assert not (tmp_path / "lab").exists()


@pytest.mark.long
def test_the_nodegrid_demo_keeps_its_connections_on_salt_3006(install, scripts, wheel, tmp_path):
    install("3006", f"{wheel}[lab]")
    output = run(scripts / "estate-lab", "demo", "nodegrid", cwd=tmp_path)
    assert "SSH logins in all: con-1 2, con-2 2, con-3 2." in output


@pytest.mark.long
@pytest.mark.parametrize(("salt_version", "python_version"), BUNDLED_PYTHONS)
def test_the_demo_runs_as_salt_pip_installs_it(wheel, tmp_path, salt_version, python_version):
    """
    ``salt-pip`` puts what Salt's own environment lacks in a folder that comes first on ``sys.path``.

    With an ordinary Python, ``--prefix`` does that. ``--target`` would install a second Salt there.
    """
    downloads.install_from_conda([f"python={python_version}"], tmp_path)
    scripts = make_environment(tmp_path / "conda/bin/python", tmp_path / "salt")
    pip_install = [scripts / "pip", "install", "--no-compile", "-c", ROOT / LOCKS[salt_version]]
    run(*pip_install, "salt")
    run(*pip_install, "--prefix", tmp_path / "extras", f"{wheel}[lab]")
    packages = f"lib/python{python_version}/site-packages"
    extras = tmp_path / "extras" / packages
    (tmp_path / "salt" / packages / "extras.pth").write_text(f"import sys; sys.path.insert(0, '{extras}')\n")

    assert run(scripts / "salt", "--version").startswith(f"salt {salt_version}")
    assert not (extras / "salt").exists()
    assert run(scripts / "python", "-m", "saltext_estate", cwd=tmp_path).startswith(str(extras))
    assert DEMO_ENDING in run(tmp_path / "extras/bin/estate-lab", "demo", cwd=tmp_path)
