"""What a plan that installs a package shows and allows: repairs after its scripts, and a new grant."""

from pathlib import Path

import pytest

from saltext_estate.core.errors import PlanExceededError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd import formula
from saltext_estate.deployd.agent_files.managed import ManagedFile
from saltext_estate.deployd.host import Host
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.rollout.upgrade import HostUpgrade

ATTRIBUTE = "restored if its scripts change them"


@pytest.fixture(autouse=True)
def old_version_under_a_plan(monkeypatch):
    monkeypatch.setattr(dpkg, "query_installed", lambda name: dpkg.InstalledPackage("0.1.4", True))
    monkeypatch.setattr(ManagedFile, "_compare_permissions", lambda self: {})
    with context.activate(context.PlanContext(b"key")):
        yield


def new_host(folder, secret="planned"):
    settings = {
        "version": "0.1.5",
        "env_id": "env-qa-02",
        "site": "cbs",
        "base_url": "https://h/api/v4/p",
        "config": {"serial": "sdb://store/serial"},
        **{
            key: str(folder / key)
            for key in ("config_file", "ca_file", "state_dir", "token_file", "grant_file")
        },
    }
    functions = {"sdb.get": lambda address: secret}
    return Host({"deployd": settings}, "web", folder, functions, opts={"pki_dir": str(folder)})


def plan_install(host):
    recorder = host.new_recorder(dry_run=True)
    formula.install_package(host, recorder)
    return recorder.changes[0]


def is_repair_allowed(host, install):
    recorder = host.new_recorder(dry_run=True)
    formula.write_file(host, "config", recorder)
    assert recorder.changes
    allowed = context.Allowed(frozenset(install.fingerprints.values()))
    return not enforcement.find_unplanned(recorder.changes, allowed)


@pytest.mark.parametrize("alter", [Path.unlink, lambda path: path.write_text("packaged: true\n")])
def test_the_plan_names_a_file_and_allows_only_its_planned_text_after_the_install(tmp_path, alter):
    host = new_host(tmp_path)
    config_file = tmp_path / "config_file"
    config_file.write_text(host.declared_text("config"))
    install = plan_install(host)
    assert install.attributes[ATTRIBUTE]["new"] == str(config_file)

    alter(config_file)
    assert not is_repair_allowed(host, install)  # before the install, this is an edit by hand
    host.record.put(installing={"missing_files": []})
    assert is_repair_allowed(host, install)
    assert not is_repair_allowed(new_host(tmp_path, "changed since"), install)


def test_a_first_install_has_no_files_to_restore(tmp_path):
    assert list(plan_install(new_host(tmp_path)).attributes) == ["monky-deployd"]


def test_a_host_that_has_drifted_from_its_plan_is_refused_before_it_asks_for_a_grant(tmp_path, monkeypatch):
    host = new_host(tmp_path)
    upgrade = HostUpgrade(host, Deadline(10))
    minting = upgrade._describe_minting()
    monkeypatch.setattr(upgrade, "_preview", lambda: Result(changes=[plan_install(host), minting]))
    allowed = context.Allowed(frozenset(minting.fingerprints.values()))
    with (
        context.activate(context.PlanContext(b"key", allowed)),
        pytest.raises(PlanExceededError, match="package"),
    ):
        upgrade.prepare(rollback=True)
