"""deployd on a real master and three hosts with systemd, dpkg and minions, all logging at debug level."""

import json
import os
import random
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from estate_lab.deployd import tenancy
from estate_lab.deployd.registry import LOGIN_PAGE
from estate_lab.site import write_yaml
from estate_lab.systems import deployd as lab
from estate_lab.web import CertificateAuthority
from saltext_estate.loader import sls_dir
from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    actions_by_address,
    assert_apply_equals_plan,
    assert_converged,
    comments,
    listed,
    outside,
    plan_without_writing,
    removals_in,
)
from tests.support import eventually
from tests.system.conftest import Operator, events_recorded
from tests.system.deployd.hosts import (
    CA_FILE,
    CONFIG_FILE,
    DATA_DIR,
    DEV,
    GRANT_FILE,
    IDENTITY_FILE,
    INTERVAL_FILE,
    LAST,
    OWNERSHIP_FOLDER,
    PILOT,
    RECORD_FILE,
    Agents,
    describe_host,
    reset_host,
)

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def fleet(hosts_can_run, tmp_path_factory):
    with lab.running(
        tmp_path_factory.mktemp("fleet"), print, options={"log_level_logfile": "debug"}
    ) as fleet:
        fleet.grants = []
        fleet.config_secrets = []
        with events_recorded(fleet.site):
            yield fleet


@pytest.fixture(scope="module")
def operator(fleet):
    return Operator(fleet.site)


@pytest.fixture
def host(fleet):
    return fleet.hosts[PILOT]


def mint_grant(fleet, **options):
    """Return a new bootstrap grant for the pilot, and remember it for the search for leaks."""
    fleet.grants.append(tenancy.mint_grant(PILOT, **options))
    return fleet.grants[-1]


def count_ticks(host):
    return len(host.path(f"{DATA_DIR}/ticks").read_text().split())


def is_active(host, unit):
    return host.run("systemctl", "is-active", unit, check=False).status == 0


@pytest.fixture
def declare_standalone(fleet, host):
    """Reset the pilot and put it in no wave. Return a function that rewrites its pillar."""
    reset_host(host)
    first_grant = mint_grant(fleet)

    def declare(version="0.1.5", **overrides):
        fleet.declare(version, **{"rollout": None, "bootstrap_grant": first_grant, **overrides})

    declare()
    return declare


@pytest.fixture
def declare_installed(declare_standalone, operator):
    """Like ``declare_standalone``, with the agent already installed."""
    assert operator.apply(PILOT).failures == ""
    return declare_standalone


# Highstate


def test_a_first_run_does_every_step_and_clean_undoes_them(fleet, operator, host, declare_standalone):
    ca_pem = CertificateAuthority().pem
    declare_standalone(
        bao_ca_pem=ca_pem,
        transport="proxy",
        site="a: b # {{ c }} 'é\"",
        download_token=fleet.registry.token + "\n",
    )
    steps = ["package", "acl", "config", "ca", "proxy", "grant", "timer", "tick"]
    assert set(operator.converge(PILOT)) == {f"deployd-{step}" for step in steps}
    assert host.path(f"{DATA_DIR}/checked-in").read_text() == f"{PILOT} at a: b # {{{{ c }}}} 'é\""
    assert host.path(CA_FILE).read_text() == ca_pem
    assert count_ticks(host) == 1
    assert not host.path(GRANT_FILE).exists()
    assert is_active(host, "monky-deployd-proxy")
    assert operator.call(PILOT, "deployd.doctor").data["problems"] == []

    declare_standalone()
    changes = operator.converge(PILOT)
    assert set(changes) == {"deployd-config", "deployd-proxy", "deployd-tick"}
    assert changes["deployd-config"]["bao.ca_file"] == {"old": CA_FILE, "new": None}
    assert not is_active(host, "monky-deployd-proxy")

    operator.converge(PILOT, "deployd.clean")
    assert not [name for name in ("/usr/bin/monky-deployd", CONFIG_FILE) if host.path(name).exists()]
    assert not is_active(host, "monky-deployd.timer")
    assert "monky-deployd" not in host.run("getfacl", IDENTITY_FILE, lab.IDENTITIES).stdout
    assert host.path(f"{DATA_DIR}/token").exists()
    assert "deployd-grant" not in operator.apply(PILOT).changes
    declare_standalone(purge_data=True)
    assert operator.apply(PILOT, "deployd.clean").code == 0
    assert not host.path(DATA_DIR).exists()


def test_without_an_identity_or_with_bad_pillar_nothing_is_touched(fleet, operator, host, declare_standalone):
    request_count = len(fleet.registry.gitlab.requests)
    (fleet.site.pillar / f"{PILOT}.sls").write_text("deployd:\n  env_id: 007\n")
    altered = operator.apply(PILOT)
    assert (altered.code, altered.changes) == (1, {})
    assert f"{PILOT}.sls, line 2" in altered.failures
    assert '"007"' in altered.failures
    declare_standalone(tenancy={"prot": 1})
    invalid = operator.apply(PILOT)
    assert "pillar deployd:tenancy:prot: unknown key. Did you mean port?" in invalid.failures
    declare_standalone()
    host.path(IDENTITY_FILE).unlink()
    no_identity = operator.apply(PILOT)
    assert f"{IDENTITY_FILE} does not exist. Enrol the host" in no_identity.failures
    assert (invalid.code, invalid.changes, no_identity.code, no_identity.changes) == (1, {}, 1, {})
    assert len(fleet.registry.gitlab.requests) == request_count


def test_a_dry_run_warns_of_a_host_that_could_not_check_in(operator, declare_standalone):
    declare_standalone(bootstrap_grant=None)
    (warning,) = operator.apply(PILOT, "deployd", "test=True").states["deployd-grant"]["warnings"]
    assert "neither a token nor a grant" in warning


def test_downgrade_upgrade_and_a_bad_download(fleet, operator, host, declare_installed):
    declare_installed("0.1.4")
    assert operator.apply(PILOT).changes["deployd-package"] == {
        "monky-deployd": {"old": "0.1.5", "new": "0.1.4"}
    }
    declare_installed("0.1.5", site="new")
    fleet.registry.faults.append(LOGIN_PAGE)
    result = operator.apply(PILOT)
    assert (result.code, result.changes, fleet.versions()[0]) == (1, {}, "0.1.4")
    assert "login page" in result.failures
    assert operator.call(PILOT, "deployd.tick").data["result"] is True
    assert (operator.apply(PILOT).code, fleet.versions()[0]) == (0, "0.1.5")


@pytest.mark.long
def test_a_failed_install_names_its_cause_and_a_corrected_upload_is_fetched(
    fleet, operator, declare_standalone
):
    declare_standalone("0.3.0")
    failures = operator.apply(PILOT).failures
    assert "no such version" in failures
    assert "create_user" not in failures
    fleet.publish("0.3.0", "install")
    assert operator.apply(PILOT).code == 1
    fleet.publish("0.3.0")
    assert operator.apply(PILOT).failures == ""


def test_a_host_needs_no_master(fleet, host, declare_standalone):
    for name in ("top", "rollout", "agent", PILOT):
        host.write(f"/srv/pillar/{name}.sls", (fleet.site.pillar / f"{name}.sls").read_text())
    salt_call = shutil.which("salt-call", path=fleet.site.env["PATH"])

    def call(*args):
        process = host.run(salt_call, "--local", f"--file-root={sls_dir()}", "--out=json", "-lquiet", *args)
        return json.loads(process.stdout)["local"]

    assert {state["result"] for state in call("state.apply", "deployd").values()} == {True}
    assert (call("deployd.tick")["version"], count_ticks(host)) == ("0.1.5", 2)
    assert call("deployd.doctor")["problems"] == []


def test_the_acl_is_repaired_without_restoring_other_permissions(operator, host, declare_installed):
    lab.enrol(host)
    (problem,) = operator.call(PILOT, "deployd.doctor").data["problems"]
    assert (problem["check"], problem["fix"]) == ("identity", "Run state.apply deployd.")
    assert operator.apply(PILOT).changes["deployd-acl"] == {IDENTITY_FILE: {"old": None, "new": "r--"}}
    host.run("chmod", "600", IDENTITY_FILE)
    assert operator.apply(PILOT).changes["deployd-acl"] == {IDENTITY_FILE: {"old": "---", "new": "r--"}}
    assert "mask::r--" in host.run("getfacl", IDENTITY_FILE).stdout


def test_a_grant_is_delivered_once_and_never_to_a_host_that_was_taken_over_with_a_token(
    fleet, operator, host, declare_installed
):
    host.run("rm", "-r", "/var/lib/saltext-estate")
    assert operator.apply(PILOT).changes == {}
    assert not host.path(GRANT_FILE).exists()
    declare_installed(bootstrap_grant=mint_grant(fleet))
    assert set(operator.apply(PILOT).changes) == {"deployd-grant", "deployd-tick"}
    declare_installed()
    host.run("rm", "-rf", "/var/cache/salt/minion/estate", f"{DATA_DIR}/token")
    assert operator.apply(PILOT).changes == {}


def test_the_doctor_names_each_fault_and_no_output_has_the_grant(fleet, operator, host, declare_standalone):
    declare_standalone(bootstrap_grant=mint_grant(fleet, lifetime=-1))
    result = operator.apply(PILOT)
    assert result.code == 1
    assert "tenancy refused ********: expired" in result.failures
    assert host.run("stat", "-c%a %U", GRANT_FILE).stdout == "600 monky-deployd\n"
    assert "tenancy refused ********" in operator.call(PILOT, "deployd.logs", "since=-1h").data
    assert (
        "Failed to start" in operator.call(PILOT, "deployd.logs", "since=-1h", "lines=2").data.splitlines()[1]
    )
    os.utime(host.path(GRANT_FILE), (0, 0))
    host.run("systemctl", "stop", "monky-deployd.timer")
    host.run("sed", "-i", "s/443/8081/", CONFIG_FILE)
    tick = operator.call(PILOT, "deployd.tick")
    assert tick.code == 1
    assert "OpenZiti intercepts 443" in tick.data
    declare_standalone(tenancy={"port": 8081})
    doctor = operator.call(PILOT, "deployd.doctor")
    checks = [problem["check"] for problem in doctor.data["problems"]]
    assert (doctor.code, checks) == (1, ["pillar", "port", "grant", "timer", "tick", "status"])


@pytest.mark.long
def test_a_change_is_checked_by_a_new_tick_not_by_one_that_read_the_old_config(
    operator, host, declare_installed
):
    host.run("sh", "-c", f"echo 'tick_seconds: 8' >>{CONFIG_FILE}; systemctl start --no-block monky-deployd")
    declare_installed(site="moved")
    assert operator.apply(PILOT).code == 0
    assert host.path(f"{DATA_DIR}/checked-in").read_text() == f"{PILOT} at moved"


def test_template_proxy_command_interval_and_status_pattern_take_effect(
    fleet, operator, host, declare_installed
):
    template = "{{ dict(config, site='templated') | json }}"
    (fleet.site.root / "files/agent.jinja").write_text(template)
    assert fleet.site.run("salt-run", "fileserver.clear_file_list_cache").returncode == 0
    command = ["/usr/bin/monky-deployd", "proxy", '50% "$HOME" ; \\']
    settings = {
        "transport": "proxy",
        "proxy_command": command,
        "create_user": True,
        "status_pattern": "templated",
    }
    declare_installed(config_template="salt://agent.jinja", interval=5, **settings)
    assert operator.apply(PILOT).failures == ""
    pid = host.run("systemctl", "show", "-pMainPID", "--value", "monky-deployd-proxy").stdout.strip()
    assert host.run("cat", f"/proc/{pid}/cmdline").stdout.split("\0")[-2] == command[-1]
    ticks_before = count_ticks(host)
    eventually(lambda: count_ticks(host) > ticks_before + 1)
    assert operator.apply(PILOT).changes == {}
    declare_installed(status_pattern="templated")
    assert "does not match deployd:status_pattern" in operator.apply(PILOT).failures
    assert not list(host.path("/etc/systemd/system").glob("monky*/*.conf"))


@pytest.mark.long
def test_a_package_without_a_proxy_unit(operator, host, declare_installed):
    host.run("rm", "/lib/systemd/system/monky-deployd-proxy.service")
    declare_installed(transport="proxy", proxy_command="/usr/bin/monky-deployd proxy")
    assert operator.apply(PILOT).failures == ""
    assert is_active(host, "monky-deployd-proxy")
    declare_installed()
    assert operator.apply(PILOT).failures == ""
    assert not is_active(host, "monky-deployd-proxy")
    assert not list(host.path("/etc/systemd/system").rglob("monky-deployd-proxy*"))
    for sls in ("deployd", "deployd.clean"):
        assert operator.apply(PILOT, sls).code == 0
        dry_run = operator.apply(PILOT, sls, "test=True")
        assert {state["result"] for state in dry_run.states.values()} == {True}


# The rollout


def hosts_with_grants(fleet):
    """Return the hosts for which the rollout has minted a grant, in order."""
    return [line.split()[0] for line in fleet.ledger.read_text().splitlines()]


@pytest.fixture
def fleet_on_0_1_4(fleet, operator):
    """Roll out version 0.1.4 to every host."""
    fleet.declare("0.1.4")
    assert operator.runner("deployd.rollout", "approve=last").code == 0
    assert fleet.versions() == ["0.1.4"] * 3


def declare_pilot(fleet, version, **overrides):
    """Write the pillar with one wave, which has only the pilot."""
    fleet.declare(version, rollout=fleet.rollout | {"waves": [PILOT]}, **overrides)


@pytest.fixture
def pilot_on_0_1_4(fleet, operator):
    """Roll out version 0.1.4 to the pilot alone."""
    declare_pilot(fleet, "0.1.4")
    assert operator.runner("deployd.rollout").code == 0


def test_a_first_rollout_mints_as_each_wave_starts(fleet, operator):
    for host in fleet.hosts.values():
        reset_host(host)
    fleet.declare("0.1.4")
    highstate = operator.apply(LAST)
    assert (highstate.code, highstate.changes) == (0, {})
    assert "The install of 0.1.4 is held" in highstate.states["deployd-package"]["comment"]
    dry_run = operator.runner("deployd.rollout", "test=True")
    assert (dry_run.code, dry_run.status, hosts_with_grants(fleet)) == (3, "changes", [])
    gated = operator.runner("deployd.rollout")
    assert (gated.code, gated.status, hosts_with_grants(fleet)) == (4, "pending", [PILOT, DEV])
    assert "pilot: changing env-qa-02" in gated.progress
    assert operator.runner("deployd.rollout", "approve=last").code == 0
    assert hosts_with_grants(fleet) == [PILOT, DEV, LAST]


def test_a_good_release_goes_everywhere_and_a_broken_one_stops_at_the_pilot(
    fleet, operator, host, fleet_on_0_1_4
):
    grants = hosts_with_grants(fleet)
    fleet.declare("0.1.5")
    for fleet_host in fleet.hosts.values():  # as if another tool had installed it
        fleet_host.run("rm", "-rf", "/var/cache/salt/minion/estate")
    assert (operator.runner("deployd.rollout", "approve=last").code, fleet.versions()) == (0, ["0.1.5"] * 3)
    config = host.path(CONFIG_FILE).read_text()

    fleet.declare("0.1.6", config={"for": "0.1.6"}, transport="proxy")  # no host has a proxy running yet
    broken = operator.runner("deployd.rollout", "approve=last")
    assert (broken.code, broken.failed, fleet.versions()) == (1, [PILOT], ["0.1.5"] * 3)
    assert broken.results[PILOT]["comment"].endswith("Rolled back to 0.1.5, where it is healthy.")
    assert [row["status"] for row in broken.results.values()] == ["failed", "waiting", "waiting"]
    assert (host.path(CONFIG_FILE).read_text(), hosts_with_grants(fleet)) == (config, grants)

    request_count = len(fleet.registry.gitlab.requests)
    fleet.hosts[LAST].path(RECORD_FILE).unlink()
    for name in (PILOT, LAST):
        highstate = operator.apply(name)
        assert (highstate.code, highstate.changes) == (0, {})
        comment = highstate.states["deployd-package"]["comment"]
        assert "from 0.1.5 to 0.1.6 is held" in comment
        assert ("no record of what was rolled out" in comment) == (name == LAST)
    assert len(fleet.registry.gitlab.requests) == request_count
    assert operator.runner("deployd.fleet").summary == "3 of 3 hosts healthy; 3 on 0.1.5"


@pytest.mark.long
@pytest.mark.parametrize("fault", ["install", "status"])
def test_the_pilot_is_rolled_back_after_any_fault(fleet, operator, fleet_on_0_1_4, fault):
    fleet.publish(f"0.2.0-{fault}", fault)
    fleet.declare(f"0.2.0-{fault}")
    report = operator.runner("deployd.rollout")
    assert (report.code, report.failed, fleet.versions()) == (1, [PILOT], ["0.1.4"] * 3)
    assert report.results[PILOT]["comment"].endswith("Rolled back to 0.1.4, where it is healthy.")
    highstate = operator.apply(PILOT)
    assert (highstate.code, highstate.changes) == (0, {})


@pytest.mark.long
def test_a_configuration_that_the_pilot_rejects_reaches_no_host(fleet, operator, fleet_on_0_1_4):
    configs = [fleet_host.path(CONFIG_FILE).read_text() for fleet_host in fleet.hosts.values()]
    fleet.declare("0.1.4", tenancy={"port": 8443})
    report = operator.runner("deployd.rollout")
    assert (report.code, report.failed) == (1, [PILOT])
    assert report.results[PILOT]["comment"].endswith("Rolled back to 0.1.4, where it is healthy.")
    for name in (PILOT, LAST):
        fleet.hosts[name].run("sed", "-i", "s/cbs/edited/", CONFIG_FILE)
    for name in lab.NAMES:
        highstate = operator.apply(name)
        assert (highstate.code, "deployd-config" in highstate.changes) == (0, name != DEV)
        assert "config: tenancy.port: 443 -> 8443" in highstate.states["deployd-record"]["comment"]
    assert [fleet_host.path(CONFIG_FILE).read_text() for fleet_host in fleet.hosts.values()] == configs
    assert [row["held"] for row in operator.runner("deployd.fleet").results.values()] == [True] * 3


def store_secret(fleet, host):
    """Give the host a new value at ``sdb://store/licence``, and return it."""
    secret = os.urandom(12).hex()
    fleet.config_secrets.append(secret)
    host.write("/root/store.yaml", f"licence: '{secret}'", 0o600)
    return secret


def declare_with_store(fleet, operator, version, **overrides):
    """Like ``declare_pilot``, with the sdb profile ``store``."""
    declare_pilot(fleet, version, **overrides)
    fleet.site.merge_pillar("agent", {"store": {"driver": "yaml", "files": ["/root/store.yaml"]}})
    operator.call(PILOT, "saltutil.refresh_pillar", "wait=True")


def test_a_wave_holds_every_change_and_highstate_repairs_to_what_was_rolled_out(fleet, operator, host):
    def declare(version, **overrides):
        declare_with_store(fleet, operator, version, **overrides)

    def contents():
        return {name: host.path(name).read_text() for name in (CONFIG_FILE, CA_FILE, INTERVAL_FILE)}

    secret = store_secret(fleet, host)
    first_settings = {"bao_ca_pem": CertificateAuthority().pem, "interval": 3000, "transport": "proxy"}
    declare("0.1.4", config={"serial": "sdb://store/licence"}, **first_settings)
    assert operator.runner("deployd.rollout").code == 0
    rolled_out = contents()
    assert secret in rolled_out[CONFIG_FILE]
    assert [
        text for text in (secret, fleet.registry.token) if text in host.path(RECORD_FILE).read_text()
    ] == []

    host.path(CONFIG_FILE).unlink()
    assert (operator.apply(PILOT).failures, contents()) == ("", rolled_out)
    store_secret(fleet, host)
    rotated = operator.apply(PILOT)
    assert (rotated.changes, contents()) == ({}, rolled_out)
    assert "config: serial: '********' -> '********'" in rotated.states["deployd-record"]["comment"]

    (fleet.site.root / "files/held.jinja").write_text("{{ dict(config, added=1) | json }}")
    assert fleet.site.run("salt-run", "fileserver.clear_file_list_cache").returncode == 0
    declare(
        "0.1.5",
        bao_ca_pem=CertificateAuthority().pem,
        config_template="salt://held.jinja",
        proxy_command="/usr/bin/monky-deployd proxy",
        status_pattern="0.1.5",
        user="other",
        create_user=True,
    )
    host.run("sh", "-ec", f"echo 'extra: 1' >>{CONFIG_FILE}; chmod 600 {CA_FILE}; rm {INTERVAL_FILE}")
    host.run("systemctl", "stop", "monky-deployd-proxy")
    host.run("dpkg", "--remove", "monky-deployd")
    repairs = operator.converge(PILOT)
    assert repairs["deployd-config"] == {"extra": {"old": 1, "new": None}}
    assert repairs["deployd-ca"] == {"file mode": {"old": "0600", "new": "0644"}}
    assert contents() == rolled_out
    assert fleet.versions()[0] == "0.1.4"
    assert is_active(host, "monky-deployd-proxy")
    assert host.run("id", "other", check=False).status == 1
    (warning,) = operator.apply(PILOT, "deployd", "test=True").states["deployd-record"]["warnings"]
    assert warning.startswith("Changes to package, config, ca, interval-file, proxy-file, settings are held")

    host.run("sed", "-i", f"s/{secret}/lost/", CONFIG_FILE)
    assert "cannot be repaired" in operator.apply(PILOT).failures
    host.write(CONFIG_FILE, rolled_out[CONFIG_FILE], 0o640)

    declare("0.1.4")
    planned = operator.runner("estate.plan", f"target={PILOT}").results[f"deployd:{PILOT}"]["changes"]
    assert planned["config: serial"] == {"old": "********", "new": None}
    assert planned["interval-file: OnUnitActiveSec"] == {"old": "3000s", "new": None}
    assert operator.runner("estate.apply", f"target={PILOT}").code == 0
    assert not host.path(INTERVAL_FILE).exists()
    assert operator.call(PILOT, "deployd.status").data["held"] is False


@pytest.mark.long
def test_a_rollout_visits_a_host_that_was_edited_to_match_pillar(fleet, operator, host, pilot_on_0_1_4):
    declare_pilot(fleet, "0.1.4", site="moved")
    host.run("sed", "-i", "s/cbs/moved/", CONFIG_FILE)
    changes = operator.runner("deployd.rollout").results[PILOT]["changes"]
    assert (list(changes), changes["config"]) == (
        ["config", "tick"],
        {"site": {"old": "cbs", "new": "moved"}},
    )
    assert operator.apply(PILOT).changes == {}


@pytest.mark.long
def test_a_record_of_version_1_is_kept_and_nothing_is_overwritten_on_a_guess(
    fleet, operator, host, pilot_on_0_1_4
):
    grants = json.loads(host.path(RECORD_FILE).read_text())["grants"]
    old_record = json.dumps({"grants": grants, "checkpoint": None, "rejected": "0.1.4@0f", "version": 1})
    host.write(RECORD_FILE, old_record, 0o600)
    config = host.path(CONFIG_FILE).read_text()
    assert operator.apply(PILOT, "deployd", "test=True").changes == {}
    assert host.path(RECORD_FILE).read_text() == old_record

    declare_pilot(fleet, "0.1.4", tenancy={"port": 8443})
    without_record = operator.apply(PILOT)
    assert without_record.code == 0
    assert without_record.changes == {}
    assert host.path(RECORD_FILE).read_text() == old_record
    comment = without_record.states["deployd-record"]["comment"]
    assert "no record of what was rolled out" in comment
    assert "443 -> 8443" in comment

    declare_pilot(fleet, "0.1.4")  # the host matches pillar, so that is what was rolled out
    assert operator.apply(PILOT).changes == {}
    record = json.loads(host.path(RECORD_FILE).read_text())
    assert (record["version"], record["grants"]) == (2, grants)
    declare_pilot(fleet, "0.1.4", tenancy={"port": 8443})
    host.path(CONFIG_FILE).unlink()
    assert (operator.apply(PILOT).code, host.path(CONFIG_FILE).read_text()) == (0, config)

    assert operator.apply(PILOT, "deployd.clean").code == 0
    assert "The install of 0.1.4 is held" in operator.apply(PILOT).states["deployd-package"]["comment"]


@pytest.mark.long
def test_a_rejected_release_can_be_corrected_and_uploaded_again(fleet, operator, pilot_on_0_1_4):
    declare_pilot(fleet, "0.4.0")
    for fault, code, version in (("tick", 1, "0.1.4"), ("", 0, "0.4.0")):
        fleet.publish("0.4.0", fault)
        assert (operator.runner("deployd.rollout").code, fleet.versions()[0]) == (code, version)


@pytest.mark.long
def test_an_orchestration_waits_at_the_gate(fleet, fleet_on_0_1_4):
    fleet.declare("0.1.5")

    def orchestrate(name, *arguments):
        steps = {
            "roll": {"salt.runner": [{"name": "deployd.rollout"}, *arguments]},
            "then": {"test.succeed_without_changes": [{"require": ["roll"]}]},
        }
        write_yaml(fleet.site.root / f"files/{name}.sls", steps)
        fleet.site.run("salt-run", "fileserver.clear_file_list_cache")
        process = fleet.site.run("salt-run", "state.orchestrate", name, "--out=json", "-lquiet")
        (states,) = json.loads(process.stdout)["data"].values()
        return process.returncode, [state["result"] for state in states.values()], fleet.versions()

    assert orchestrate("gated") == (1, [False, False], ["0.1.5", "0.1.5", "0.1.4"])
    assert orchestrate("approved", {"approve": "last"}) == (0, [True, True], ["0.1.5"] * 3)


@contextmanager
def rollout_in_background(fleet, approve=("approve=last",)):
    """Start ``deployd.rollout``, yield its process, and kill it at the end of the block."""
    argv = ["salt-run", "deployd.rollout", *approve, "--out=json", "-lquiet"]
    with subprocess.Popen(
        argv, env=fleet.site.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as runner:
        yield runner
        runner.kill()


@pytest.mark.long
def test_a_killed_runner_resumes_and_can_still_roll_back(fleet, operator, host, pilot_on_0_1_4):
    fleet.declare("0.1.5", rollout=fleet.rollout | {"waves": [{"hosts": PILOT, "soak": 600}]})
    with rollout_in_background(fleet, approve=()):
        eventually(lambda: "0.1.5" in host.path(f"{DATA_DIR}/ticks").read_text().split()[-1:], 120)
        second_rollout = operator.runner("deployd.rollout")
        assert second_rollout.code == 1
        assert f"holds {PILOT}" in second_rollout.summary
    declare_pilot(fleet, "0.1.5")
    eventually(lambda: "is installed" in operator.apply(PILOT).states["deployd-package"]["comment"], 120)
    assert fleet.versions()[0] == "0.1.5"  # highstate does not undo an upgrade that awaits its last check
    host.write(f"{DATA_DIR}/sick", "")
    resumed = operator.runner("deployd.rollout")
    host.path(f"{DATA_DIR}/sick").unlink()
    assert "Resuming run" in resumed.progress
    assert (resumed.failed, fleet.versions()[0]) == ([PILOT], "0.1.4")


@pytest.mark.long
def test_a_healthy_install_that_was_never_confirmed_is_the_next_rollback_target(fleet, operator, host):
    reset_host(host)
    fleet.publish("0.1.5-1")  # with Debian's revision in the registry's name
    fleet.declare("0.1.5-1", rollout=fleet.rollout | {"waves": [{"hosts": PILOT, "soak": 600}]})
    with rollout_in_background(fleet, approve=()):
        eventually(host.path(f"{DATA_DIR}/checked-in").exists, 120)
    declare_pilot(fleet, "0.1.6")
    comment = operator.runner("deployd.rollout").results[PILOT]["comment"]
    assert comment.endswith("Rolled back to 0.1.5-1, where it is healthy.")


@pytest.mark.long
def test_a_minion_that_dies_in_mid_wave_fails_and_later_waves_wait(fleet, operator, fleet_on_0_1_4):
    dev = fleet.hosts[DEV]
    fleet.declare("0.1.5", config={"tick_seconds": 4})
    with rollout_in_background(fleet) as runner:
        eventually(lambda: dev.path(f"{DATA_DIR}/ticks").read_text().split()[-1] == "0.1.5", 120)
        dev.run("systemctl", "kill", "--signal=KILL", "salt-minion")
        report = json.loads(runner.communicate(timeout=200)[0])
    assert (runner.returncode, report["failed"], fleet.versions()[2]) == (1, [DEV], "0.1.4")
    assert report["results"][DEV]["comment"] == "The minion did not answer."
    assert operator.runner("deployd.fleet").results[DEV]["status"] == "unknown"
    dev.run("systemctl", "restart", "salt-minion")
    fleet.site.wait_for([DEV])
    fleet.declare("0.1.5")
    assert (operator.runner("deployd.rollout", "approve=last").code, fleet.versions()) == (0, ["0.1.5"] * 3)


def test_a_rollout_that_could_not_hold_its_hosts_or_roll_back_changes_nothing(fleet, operator, host):
    versions = fleet.versions()
    declare_pilot(fleet, "0.1.6")
    assert "managed host's pillar" in operator.runner("deployd.rollout", f"pillar_id={PILOT}").summary
    top = fleet.site.pillar / "top.sls"
    top.write_text(top.read_text().replace(f"{PILOT}:\n  - rollout\n", f"{PILOT}:\n"))
    assert "out of turn" in operator.runner("deployd.rollout").results[PILOT]["comment"]
    declare_pilot(fleet, "0.1.6")
    host.run("rm", "-rf", "/var/cache/salt/minion/estate")
    published = dict(fleet.registry.files)
    fleet.registry.files = {key: file for key, file in published.items() if key.startswith("0.1.6")}
    no_rollback = operator.runner("deployd.rollout")
    fleet.registry.files = published
    assert "would be impossible" in no_rollback.results[PILOT]["comment"]
    assert fleet.versions() == versions


# Saved plans


@pytest.fixture(scope="class")
def subject(fleet, operator):
    return Agents(fleet, operator)


@pytest.mark.long
@pytest.mark.timeout(3600)
class TestWholeContract(ProviderContract):
    subject_class = Agents


@pytest.mark.long
@pytest.mark.timeout(3600)
class TestRemovals(RemovalContract):
    pass


class TestContract:
    """A sample of the contract, with as few runs as it can have."""

    def test_from_empty_the_apply_makes_the_plans_changes(self, subject):
        assert assert_apply_equals_plan(subject).status == "changes"

    def test_a_saved_plan_undoes_a_revert(self, subject):
        contents = subject.contents()
        revert = subject.extend_pillar(random.Random(0))
        extended = subject.apply_without_plan()
        assert extended.status == "ok", comments(extended)
        assert any("estate.forget" in note for note in listed(extended, "notes"))
        revert()
        kinds = {change["address"].split(":")[2] for change in removals_in(assert_apply_equals_plan(subject))}
        assert kinds == {"acl", "file", "group", "service", "user"}
        assert subject.contents() == contents

    @pytest.mark.long
    def test_an_extra_change_is_refused_and_a_killed_apply_resumes_within_its_plan(self, subject, fleet):
        assert_apply_equals_plan(subject)  # the tests above are not among the long ones
        subject.start_again()
        plan = plan_without_writing(subject)
        configs = {name: fleet.hosts[name].path(CONFIG_FILE).read_text() for name in (PILOT, DEV)}
        subject.drift("update")
        write_count = len(subject.writes())
        refused = subject.apply()
        assert (refused.code, subject.writes()[write_count:]) == (1, [])
        unplanned = {change["address"]: len(change["attributes"]) for change in listed(refused, "unplanned")}
        assert unplanned == {f"deployd:{name}:file:{CONFIG_FILE}": 1 for name in configs}

        for name, config in configs.items():
            fleet.hosts[name].write(CONFIG_FILE, config, 0o640)
        assert subject.apply_killed(2)  # the pilot has its package and files, but has not run a tick
        rerun = subject.apply()
        assert rerun.status == "ok", comments(rerun)
        assert outside([*actions_by_address(rerun), *subject.writes()[write_count:]], plan) == []
        assert_converged(subject)


def plan_pilot(fleet, operator):
    return operator.runner("estate.plan", f"target={PILOT}", f"save={fleet.site.root}/pilot.json")


def apply_pilot(fleet, operator, *arguments):
    return operator.runner("estate.stage", "deployd", f"plan={fleet.site.root}/pilot.json", *arguments)


def test_a_plan_binds_a_secret_and_allows_a_rollback(fleet, operator, host):
    """The pilot is healthy after the contract."""
    version = fleet.versions()[0]
    secret = store_secret(fleet, host)
    declare_with_store(fleet, operator, "0.1.6", config={"serial": "sdb://store/licence"})
    disruptive = [
        change["address"] for change in listed(plan_pilot(fleet, operator)) if "disruptive" in change
    ]
    assert disruptive == [f"deployd:{PILOT}:service:deployd-timer"]
    store_secret(fleet, host)
    refused = apply_pilot(fleet, operator)
    assert list(actions_by_address(refused, "unplanned")) == [f"deployd:{PILOT}:file:{CONFIG_FILE}"]
    host.write("/root/store.yaml", f"licence: '{secret}'", 0o600)
    broken = apply_pilot(fleet, operator)
    comment = broken.results[f"deployd:{PILOT}"]["comment"]
    assert comment.endswith(f"Rolled back to {version}, where it is healthy.")
    assert (broken.code, listed(broken), listed(broken, "unplanned")) == (1, [], [])
    assert host.path(CA_FILE).exists()  # it has left pillar, so the upgrade had removed it


def list_removals(plan):
    return {change["address"].split(":", 2)[2]: change["action"] for change in removals_in(plan)}


@pytest.mark.long
def test_removals_wait_at_the_gate_and_a_rollback_brings_them_back(fleet, operator, host):
    def declare(**overrides):
        waves = [{"name": "pilot", "hosts": [PILOT], "gate": "Now?"}]
        fleet.declare("0.1.4", rollout=fleet.rollout | {"waves": waves}, **overrides)

    reset_host(host)
    declare()
    assert operator.runner("deployd.rollout", "approve=pilot").code == 0
    original = describe_host(host)
    proxy = {
        "transport": "proxy",
        "proxy_unit": "monky-x.service",
        "proxy_command": "/usr/bin/monky-deployd proxy",
    }
    declare(bao_ca_pem=CertificateAuthority().pem, user="x", group="monky-deployd", create_user=True, **proxy)
    rollout = operator.runner("deployd.rollout", "approve=pilot")
    assert f"{IDENTITY_FILE}:monky-deployd has left pillar" in str(rollout.results[PILOT]["warnings"])
    extended = describe_host(host)

    declare()
    removals = list_removals(plan_pilot(fleet, operator))
    assert {"user:x", "service:monky-x.service", f"file:{CA_FILE}"} < removals.keys()
    assert (apply_pilot(fleet, operator).code, operator.apply(PILOT).changes) == (4, {})
    host.write(f"{DATA_DIR}/sick", "")
    assert "Rolled back" in comments(apply_pilot(fleet, operator, "approve=deployd/pilot"))[1]
    host.path(f"{DATA_DIR}/sick").unlink()
    assert describe_host(host) == extended

    assert list_removals(plan_pilot(fleet, operator)) == removals
    assert apply_pilot(fleet, operator, "approve=deployd/pilot").code == 0
    assert describe_host(host) == original


@pytest.mark.long
def test_without_a_record_the_rollouts_survey_starts_one_and_nothing_is_deleted_on_a_guess(
    fleet, operator, host
):
    reset_host(host)
    declare_pilot(fleet, "0.1.4", bao_ca_pem=CertificateAuthority().pem)
    assert operator.runner("deployd.rollout").code == 0
    host.run("rm", "-r", OWNERSHIP_FOLDER)
    assert operator.runner("deployd.rollout", "test=True").code == 0
    assert not host.path(OWNERSHIP_FOLDER).exists()
    assert operator.runner("deployd.rollout").results[PILOT]["status"] == "unchanged"
    declare_pilot(fleet, "0.1.4")
    assert list_removals(plan_pilot(fleet, operator)) == {f"file:{CA_FILE}": "forget"}
    assert (apply_pilot(fleet, operator).code, host.path(CA_FILE).exists()) == (0, True)


@pytest.mark.long
def test_an_unused_grant_that_leaves_pillar_is_deleted(fleet, operator, host, declare_installed):
    declare_installed(bootstrap_grant=mint_grant(fleet))
    assert operator.apply(PILOT).failures == ""
    host.write(GRANT_FILE, fleet.grants[-1], 0o600)  # as an agent would leave it that does not delete it
    declare_installed(bootstrap_grant=None)
    assert list_removals(plan_pilot(fleet, operator)) == {f"grant:{GRANT_FILE}": "delete"}
    assert (apply_pilot(fleet, operator).code, host.path(GRANT_FILE).exists()) == (0, False)


@pytest.mark.long
def test_a_planned_upgrade_undoes_what_the_packages_scripts_do(fleet, operator, host, pilot_on_0_1_4):
    config = host.path(CONFIG_FILE).read_text()
    fleet.publish("0.6.0", "scripts")
    declare_pilot(fleet, "0.6.0")
    planned = plan_pilot(fleet, operator).results[f"deployd:{PILOT}"]["changes"]
    assert CONFIG_FILE in planned["package: restored if its scripts change them"]["new"]
    assert (apply_pilot(fleet, operator).code, fleet.versions()[0]) == (0, "0.6.0")
    assert host.path(CONFIG_FILE).read_text() == config
    assert not is_active(host, "monky-deployd-proxy")


def test_no_secret_or_unkeyed_digest_is_in_any_log_event_or_job_cache(fleet):
    """This searches what the tests above have left, so it cannot run alone."""
    grants = fleet.grants + fleet.ledger.read_text().split()[1::2]
    tokens = [host.path(f"{DATA_DIR}/token").read_text() for host in fleet.hosts.values()]
    master_var = fleet.site.root / "daemons/master/var"
    files = [fleet.site.root / "events", *fleet.site.root.glob("logs/*"), *master_var.glob("log/**/*")]
    files += master_var.glob("cache/salt/master/jobs/**/*")
    files += [host.path("/var/log/salt/minion") for host in fleet.hosts.values()]
    contents = b"".join(file.read_bytes() for file in files if file.is_file())
    records = [file for file in master_var.glob("cache/salt/master/estate/**/*") if file.is_file()]
    stored = b"".join(file.read_bytes() for file in records)
    goals = set(re.findall(rb"\d@([0-9a-f]{16})", stored))  # in the journals
    assert goals
    assert [goal for goal in goals if goal in contents] == []
    contents += stored
    for expected_text in (b"[DEBUG", b"sealed1.", b"estate/deployd/rollout/batch"):
        assert expected_text in contents
    assert [
        secret
        for secret in (fleet.registry.token, *grants, *tokens, *fleet.config_secrets)
        if secret.encode() in contents
    ] == []
