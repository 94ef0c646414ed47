"""What a saved plan undoes on a host, with stand-ins for dpkg, ACLs and accounts."""

import pwd
from functools import partial
from types import SimpleNamespace

import pytest

from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan import context
from saltext_estate.deployd.agent import identity
from saltext_estate.deployd.host import Host
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.removal import leftovers, tracking

UIDS = {"monky-deployd": 900, "other": 901}


@pytest.fixture
def machine(monkeypatch):
    """The host's packages, ACL entries and shell, and the programs that have been run."""
    state = SimpleNamespace(packages={"monky-deployd"}, acl={}, shell="/bin/bash", programs=[])

    def run(argv, *arguments, **options):
        if argv[0] != "systemctl":
            state.programs.append(list(argv))
        return commands.CommandResult(0, "", "")

    def query_installed(name):
        return dpkg.InstalledPackage("0.1.5" if name in state.packages else None, name in state.packages)

    def getpwnam(name):
        return SimpleNamespace(pw_uid=UIDS[name], pw_shell=state.shell)

    unit = {"UnitFileState": "enabled", "ActiveState": "active"}
    monkeypatch.setattr(commands, "run", run)
    monkeypatch.setattr(systemd, "unit_properties", lambda name: [unit])
    monkeypatch.setattr(dpkg, "query_installed", query_installed)
    monkeypatch.setattr(identity, "read_entry", lambda path, uid: state.acl.get((path.resolve(), uid)))
    monkeypatch.setattr(pwd, "getpwnam", getpwnam)
    return state


@pytest.fixture
def host(tmp_path):
    def declare(**overrides):
        settings = {
            "version": "0.1.5",
            "env_id": "env-qa-02",
            "site": "cbs",
            "base_url": "https://h/api/v4/p",
        }
        settings |= {key: str(tmp_path / key) for key in ("state_dir", "identity_file")}
        return Host({"deployd": settings | overrides}, "web", tmp_path, {}, opts={"pki_dir": str(tmp_path)})

    return declare


def track(host):
    tracking.track_installation(host, host.new_recorder(dry_run=False))
    tracking.track_acl(host, host.new_recorder(dry_run=False))


def remove(host, recorder):
    leftovers.remove_reversible(host, recorder)
    leftovers.remove_irreversible(host, recorder)


def plan_and_apply(host):
    with context.activate(context.PlanContext(b"key", lists_removals=True)):
        plan = host.new_recorder(dry_run=True).run(partial(remove, host))
    fingerprints = frozenset(value for change in plan.changes for value in change.fingerprints.values())
    with context.activate(context.PlanContext(b"key", context.Allowed(fingerprints))):
        remove(host, host.new_recorder(dry_run=False))


def test_of_two_renamed_packages_only_the_one_that_the_pack_installed_is_removed(machine, host):
    track(host())
    track(host(package="second"))
    machine.packages |= {"second", "third"}
    remove(host(package="third"), host().new_recorder(dry_run=False))
    assert machine.programs == []
    plan_and_apply(host(package="third"))
    assert machine.programs == [["dpkg", "--force-remove-reinstreq", "--remove", "--", "second"]]


def test_a_user_that_was_there_already_gets_its_shell_back(machine, host):
    track(host(create_user=True))
    machine.shell = "/usr/sbin/nologin"
    track(host(create_user=True))
    plan_and_apply(host())
    assert machine.programs == [["usermod", "--shell", "/bin/bash", "--", "monky-deployd"]]


def test_an_acl_entry_gets_its_rights_back_or_is_removed(machine, host, tmp_path):
    file = tmp_path / "identity_file"
    machine.acl[file, 901] = "rw-"
    track(host(user="other"))
    machine.acl = {(file, 901): "r--", (tmp_path, 901): "r-x"}
    plan_and_apply(host())
    assert [argv[3:] for argv in machine.programs] == [
        ["-m", "u:901:rw-", "--", file],
        ["-x", "u:901", "--", tmp_path],
    ]


def test_an_identity_under_another_path_keeps_its_acl_entry(machine, host, tmp_path):
    track(host())
    machine.acl = {(tmp_path / "identity_file", 900): "r--", (tmp_path, 900): "r-x"}
    (tmp_path / "link").symlink_to(tmp_path)
    plan_and_apply(host(identity_file=str(tmp_path / "link/identity_file")))
    assert machine.programs == []
