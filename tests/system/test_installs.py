"""The pack as users get it: installed outside the checkout, or synced, and on the oldest Salt."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from estate_lab.site import Site, write_yaml
from tests.pages import file_on_page
from tests.support import CLOCK, ROOT, login, skip_or_fail

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, need):
    """What a commit of the working tree would hold, as a repository of its own."""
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
    """Built from the source distribution, as an index would."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, checkout)
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    scripts = tmp_path_factory.mktemp("venv") / "bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    return scripts


@pytest.fixture
def install(environment):
    """Only the pack's own metadata says what gets installed. The lock just picks the versions."""
    yield lambda requirement: run(
        environment / "pip", "install", "-c", ROOT / "requirements/dev.txt", requirement
    )
    run(environment / "pip", "uninstall", "-y", "saltext-estate", "asyncssh", "pexpect")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_pack(install, environment, wheel, checkout, tmp_path, source):
    install(f"{wheel}[lab]" if source == "wheel" else f"saltext-estate[lab] @ git+file://localhost{checkout}")
    assert run(environment / "python", "-m", "saltext_estate", cwd=tmp_path).startswith(
        str(environment.parent)
    )
    assert "SSH logins in all: con-1 2, con-2 2, con-3 2." in run(
        environment / "estate-lab", "demo", "nodegrid", cwd=tmp_path
    )


def test_without_its_extra_a_system_says_what_to_install(install, environment, wheel, tmp_path):
    install(str(wheel))
    write_yaml(tmp_path / "minion", {"root_dir": str(tmp_path), "proxy": {"proxytype": "nodegrid"}})
    call = [environment / "salt-call", "--local", "-c", tmp_path, "--out=json"]
    assert json.loads(run(*call, "estate.validate"))["local"]["result"] is True
    assert (
        "Install saltext-estate[nodegrid]"
        in subprocess.run([*call, "nodegrid.ping"], capture_output=True, text=True).stderr
    )
    assert (
        "saltext-estate[lab]"
        in subprocess.run([environment / "estate-lab", "demo"], capture_output=True, text=True).stderr
    )


def apply_synced(site, device):
    write_yaml(site.pillar / "top.sls", {"base": {"con": ["con"]}})
    write_yaml(
        site.pillar / "con.sls",
        {"proxy": login(device, site.root), "nodegrid": {"settings": {CLOCK: {"zone": "cet"}}}},
    )

    def succeed(*command):
        done = site.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    site.start_master()
    succeed("salt-run", "fileserver.update")
    succeed("salt-run", "saltutil.sync_all")
    site.restart("master")
    site.start_proxy("con")
    site.wait_for(["con"])
    assert "ok: " in succeed("salt-run", "estate.doctor")
    succeed("salt", "-G", "nodegrid:version:5.8.2", "state.apply")
    assert "ok: nothing to change on 1 host" in succeed("salt-run", "estate.plan")


def test_a_pack_that_is_only_synced_from_gitfs(install, environment, wheel, checkout, device, tmp_path):
    install(f"{wheel}[nodegrid]")
    run(environment / "pip", "uninstall", "-y", "saltext-estate")
    run("git", "clone", "--bare", checkout, tmp_path / "pack.git")
    gitfs = file_on_page("README.md", "/etc/salt/master.d/gitfs.conf")
    gitfs = yaml.safe_load(re.sub(r"https://\S+(?=:)", (tmp_path / "pack.git").as_uri(), gitfs))
    master = gitfs | {"file_roots": {"base": [str(tmp_path / "files")]}}
    with Site(tmp_path, scripts=environment, options={"transport": "tcp"}, master_options=master) as site:
        apply_synced(site, device)
    assert device.settings[CLOCK]["zone"] == "cet"


@pytest.fixture
def salt_3006():
    scripts = ROOT / ".venv-3006/bin"
    if not scripts.exists():
        skip_or_fail("run: make test-system")
    assert run(scripts / "salt", "--version").startswith("salt 3006")
    return scripts


def test_the_demo_on_salt_3006(salt_3006):
    assert "SSH logins in all: con-1 2, con-2 2, con-3 2." in run(
        salt_3006 / "estate-lab", "demo", "nodegrid"
    )


def test_a_rehearsal_of_the_example_pillar_at_debug_level(salt_3006, tmp_path):
    """Its addresses, jump host and secret store do not exist here, so passing shows that none was used."""
    lab = [salt_3006 / "estate-lab"]
    folder = ["--dir", tmp_path / "lab"]
    example = (ROOT / "pillar.example").read_text().replace("sdb://vault/consoles/oncall", "plain-Secret-96")
    (tmp_path / "pillar").mkdir()
    nodegrid = {key: yaml.safe_load(example)[key] for key in ("proxy", "nodegrid")}
    write_yaml(tmp_path / "pillar/example.sls", nodegrid)
    write_yaml(tmp_path / "pillar/top.sls", {"base": {"con-*": ["example"]}})
    run(*lab, "up", *folder, "--pillar", tmp_path / "pillar", "--id", "con-ams-07", "--log-level", "debug")
    try:
        salt = [*lab, "shell", *folder, "salt", "*", "--out=json"]
        assert (
            json.loads(run(*salt, "nodegrid.show", "network_connections"))["con-ams-07"][0]["name"] == "ETH0"
        )
        assert "192.0.2.7" in run(*salt, "state.apply")
        assert json.loads(run(*salt, "nodegrid.configure", "test=True"))["con-ams-07"]["changes"] == {}
        kept = [*tmp_path.glob("lab/logs/*"), *tmp_path.glob("lab/daemons/*/var/log/salt/*")]
        kept += [
            file
            for file in tmp_path.glob("lab/daemons/master/var/cache/salt/master/jobs/**/*")
            if file.is_file()
        ]
        assert b"[DEBUG" in (tmp_path / "lab/logs/master.log").read_bytes()
        assert not [file for file in kept if b"plain-Secret" in file.read_bytes()]
    finally:
        run(*lab, "down", *folder)
    assert not (tmp_path / "lab").exists()
