"""A real master and three hosts with systemd, dpkg and minions, all logging at debug level."""

import json
import os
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
from tests.support import eventually
from tests.system.conftest import Operator, events_recorded

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

PILOT, DEV, LAST = lab.NAMES
CONFIG, GRANT = "/etc/monky-deployd/config.yaml", "/etc/monky-deployd/bootstrap.jwt"
DATA, IDENTITY = "/var/lib/monky-deployd", f"{lab.IDENTITIES}/monky-host.{PILOT}.json"
CA = "/etc/monky-deployd/openbao-ca.pem"
INTERVAL = "/etc/systemd/system/monky-deployd.timer.d/estate-interval.conf"
RECORD = "/var/lib/saltext-estate/deployd/record.json"


@pytest.fixture(scope="module")
def fleet(hosts_can_run, tmp_path_factory):
    with lab.running(
        tmp_path_factory.mktemp("fleet"), print, options={"log_level_logfile": "debug"}
    ) as running:
        running.grants = []
        running.config_secrets = []
        with events_recorded(running.site):
            yield running


@pytest.fixture(scope="module")
def op(fleet):
    return Operator(fleet.site)


@pytest.fixture
def host(fleet):
    return fleet.hosts[PILOT]


def wipe(host):
    host.run("systemctl", "disable", "--now", "monky-deployd.timer", "monky-deployd-proxy", check=False)
    host.run("dpkg", "--purge", "monky-deployd")
    host.run(
        "sh", "-c", f"rm -rf {DATA} /etc/monky-deployd /var/lib/saltext-estate /etc/systemd/system/monky*"
    )
    host.run("rm", "-rf", "/var/cache/salt/minion/estate")
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "reset-failed")
    lab.enrol(host)


def grant(fleet, **options):
    fleet.grants.append(tenancy.mint_grant(PILOT, **options))
    return fleet.grants[-1]


def ticks(host):
    return len(host.path(f"{DATA}/ticks").read_text().split())


def active(host, unit):
    return host.run("systemctl", "is-active", unit, check=False).status == 0


@pytest.fixture
def alone(fleet, host):
    """A bare host in no wave. Calling this rewrites its pillar."""
    wipe(host)
    first = grant(fleet)

    def declare(version="0.1.5", **more):
        fleet.declare(version, **{"rollout": None, "bootstrap_grant": first, **more})

    declare()
    return declare


@pytest.fixture
def installed(alone, op):
    assert op.apply(PILOT).failures == ""
    return alone


# Highstate


def test_a_first_run_does_every_step_and_clean_undoes_them(fleet, op, host, alone):
    ca = CertificateAuthority().pem
    alone(
        bao_ca_pem=ca,
        transport="proxy",
        site="a: b # {{ c }} 'é\"",
        download_token=fleet.registry.token + "\n",
    )
    steps = ["package", "acl", "config", "ca", "proxy", "grant", "timer", "tick"]
    assert set(op.converge(PILOT)) == {f"deployd-{step}" for step in steps}
    assert host.path(f"{DATA}/checked-in").read_text() == f"{PILOT} at a: b # {{{{ c }}}} 'é\""
    assert host.path(CA).read_text() == ca
    assert (ticks(host), host.path(GRANT).exists(), active(host, "monky-deployd-proxy")) == (1, False, True)
    assert op.call(PILOT, "deployd.doctor").data["problems"] == []

    alone()
    changes = op.converge(PILOT)
    assert set(changes) == {"deployd-config", "deployd-proxy", "deployd-tick"}
    assert changes["deployd-config"]["bao.ca_file"] == {"old": CA, "new": None}
    assert not active(host, "monky-deployd-proxy")

    op.converge(PILOT, "deployd.clean")
    assert not [name for name in ("/usr/bin/monky-deployd", CONFIG) if host.path(name).exists()]
    assert not active(host, "monky-deployd.timer")
    assert "monky-deployd" not in host.run("getfacl", IDENTITY, lab.IDENTITIES).out
    assert host.path(f"{DATA}/token").exists()
    assert "deployd-grant" not in op.apply(PILOT).changes
    alone(purge_data=True)
    assert op.apply(PILOT, "deployd.clean").code == 0
    assert not host.path(DATA).exists()


def test_without_an_identity_or_with_bad_pillar_nothing_is_touched(fleet, op, host, alone):
    requests = len(fleet.registry.gitlab.requests)
    (fleet.site.pillar / f"{PILOT}.sls").write_text("deployd:\n  env_id: 007\n")
    altered = op.apply(PILOT)
    assert (altered.code, altered.changes) == (1, {})
    assert (f"{PILOT}.sls, line 2" in altered.failures, '"007"' in altered.failures) == (True, True)
    alone(tenancy={"prot": 1})
    ret = op.apply(PILOT)
    assert "pillar deployd:tenancy:prot: unknown key. Did you mean port?" in ret.failures
    alone()
    host.path(IDENTITY).unlink()
    missing = op.apply(PILOT)
    assert f"{IDENTITY} does not exist. Enrol the host" in missing.failures
    assert (ret.code, ret.changes, missing.code, missing.changes) == (1, {}, 1, {})
    assert len(fleet.registry.gitlab.requests) == requests


def test_a_dry_run_warns_of_a_host_that_could_not_check_in(op, alone):
    alone(bootstrap_grant=None)
    (warning,) = op.apply(PILOT, "deployd", "test=True").states["deployd-grant"]["warnings"]
    assert "neither a token nor a grant" in warning


def test_downgrade_upgrade_and_a_bad_download(fleet, op, host, installed):
    installed("0.1.4")
    assert op.converge(PILOT)["deployd-package"] == {"monky-deployd": {"old": "0.1.5", "new": "0.1.4"}}
    installed("0.1.5", site="new")
    fleet.registry.faults.append(LOGIN_PAGE)
    ret = op.apply(PILOT)
    assert (ret.code, ret.changes, fleet.versions()[0]) == (1, {}, "0.1.4")
    assert "login page" in ret.failures
    assert op.call(PILOT, "deployd.tick").data["result"] is True
    assert (op.apply(PILOT).code, fleet.versions()[0]) == (0, "0.1.5")


def test_a_failed_install_names_its_cause_and_a_mended_upload_is_fetched(fleet, op, alone):
    alone("0.3.0")
    failures = op.apply(PILOT).failures
    assert ("no such version" in failures, "create_user" in failures) == (True, False)
    fleet.publish("0.3.0", "install")
    assert op.apply(PILOT).code == 1
    fleet.publish("0.3.0")
    assert op.apply(PILOT).failures == ""


def test_a_host_needs_no_master(fleet, host, alone):
    for name in ("top", "rollout", "agent", PILOT):
        host.write(f"/srv/pillar/{name}.sls", (fleet.site.pillar / f"{name}.sls").read_text())
    salt_call = shutil.which("salt-call", path=fleet.site.env["PATH"])

    def call(*args):
        done = host.run(salt_call, "--local", f"--file-root={sls_dir()}", "--out=json", "-lquiet", *args)
        return json.loads(done.stdout)["local"]

    assert {state["result"] for state in call("state.apply", "deployd").values()} == {True}
    assert (call("deployd.tick")["version"], ticks(host)) == ("0.1.5", 2)
    assert call("deployd.doctor")["problems"] == []


def test_the_acl_is_repaired_and_revives_no_other_right(op, host, installed):
    lab.enrol(host)
    (problem,) = op.call(PILOT, "deployd.doctor").data["problems"]
    assert (problem["check"], problem["fix"]) == ("identity", "Run state.apply deployd.")
    assert op.converge(PILOT)["deployd-acl"] == {IDENTITY: {"old": None, "new": "r--"}}
    host.run("chmod", "600", IDENTITY)
    assert op.apply(PILOT).changes["deployd-acl"] == {IDENTITY: {"old": "---", "new": "r--"}}
    assert "mask::r--" in host.run("getfacl", IDENTITY).out


def test_a_grant_is_delivered_once_and_an_old_one_never_again(fleet, op, host, installed):
    installed(bootstrap_grant=grant(fleet))
    assert set(op.apply(PILOT).changes) == {"deployd-grant", "deployd-tick"}
    installed()
    host.run("rm", "-rf", "/var/cache/salt/minion/estate", f"{DATA}/token")
    assert op.apply(PILOT).changes == {}


def test_a_host_taken_over_with_a_token_is_not_given_its_spent_grant(op, host, installed):
    host.run("rm", "-r", "/var/lib/saltext-estate")
    for _ in range(2):
        assert (op.apply(PILOT).changes, host.path(GRANT).exists()) == ({}, False)


def test_the_doctor_names_each_fault_and_no_output_has_the_grant(fleet, op, host, alone):
    alone(bootstrap_grant=grant(fleet, lifetime=-1))
    ret = op.apply(PILOT)
    assert (ret.code, "tenancy refused ********: expired" in ret.failures) == (1, True)
    assert host.run("stat", "-c%a %U", GRANT).out == "600 monky-deployd\n"
    assert "tenancy refused ********" in op.call(PILOT, "deployd.logs", "since=-1h").data
    assert "Failed to start" in op.call(PILOT, "deployd.logs", "since=-1h", "lines=2").data.splitlines()[1]
    os.utime(host.path(GRANT), (0, 0))
    host.run("systemctl", "stop", "monky-deployd.timer")
    host.run("sed", "-i", "s/443/8081/", CONFIG)
    tick = op.call(PILOT, "deployd.tick")
    assert (tick.code, "OpenZiti intercepts 443" in tick.data) == (1, True)
    alone(tenancy={"port": 8081})
    found = op.call(PILOT, "deployd.doctor")
    checks = [problem["check"] for problem in found.data["problems"]]
    assert (found.code, checks) == (1, ["pillar", "port", "grant", "timer", "tick", "status"])


def test_a_change_does_not_join_a_tick_that_read_the_old_config(op, host, installed):
    host.run("sh", "-c", f"echo 'tick_seconds: 8' >>{CONFIG}; systemctl start --no-block monky-deployd")
    installed(site="moved")
    assert op.apply(PILOT).code == 0
    assert host.path(f"{DATA}/checked-in").read_text() == f"{PILOT} at moved"


def test_the_settings_for_what_is_unknown(fleet, op, host, installed):
    template = "{{ dict(config, site='templated') | json }}"
    (fleet.site.root / "files/agent.jinja").write_text(template)
    assert fleet.site.run("salt-run", "fileserver.clear_file_list_cache").returncode == 0
    command = ["/usr/bin/monky-deployd", "proxy", '50% "$HOME" ; \\']
    more = {
        "transport": "proxy",
        "proxy_command": command,
        "create_user": True,
        "status_pattern": "templated",
    }
    installed(config_template="salt://agent.jinja", interval=5, **more)
    assert op.apply(PILOT).failures == ""
    pid = host.run("systemctl", "show", "-pMainPID", "--value", "monky-deployd-proxy").out.strip()
    assert host.run("cat", f"/proc/{pid}/cmdline").out.split("\0")[-2] == command[-1]
    before = ticks(host)
    eventually(lambda: ticks(host) > before + 1)
    assert op.apply(PILOT).changes == {}
    installed(status_pattern="templated")
    assert "does not match deployd:status_pattern" in op.apply(PILOT).failures
    assert not list(host.path("/etc/systemd/system").glob("monky*/*.conf"))


def test_a_package_without_a_proxy_unit(op, host, installed):
    host.run("rm", "/lib/systemd/system/monky-deployd-proxy.service")
    installed(transport="proxy", proxy_command="/usr/bin/monky-deployd proxy")
    assert (op.apply(PILOT).failures, active(host, "monky-deployd-proxy")) == ("", True)
    installed()
    assert (op.apply(PILOT).failures, active(host, "monky-deployd-proxy")) == ("", False)
    assert not list(host.path("/etc/systemd/system").rglob("monky-deployd-proxy*"))
    for sls in ("deployd", "deployd.clean"):
        assert op.apply(PILOT, sls).code == 0
        assert {state["result"] for state in op.apply(PILOT, sls, "test=True").states.values()} == {True}


# The rollout


def minted(fleet):
    return [line.split()[0] for line in fleet.ledger.read_text().splitlines()]


@pytest.fixture
def on_0_1_4(fleet, op):
    fleet.declare("0.1.4")
    assert op.runner("deployd.rollout", "approve=last").code == 0
    assert fleet.versions() == ["0.1.4"] * 3


def test_a_first_rollout_mints_as_each_wave_starts(fleet, op):
    for host in fleet.hosts.values():
        wipe(host)
    fleet.declare("0.1.4")
    held = op.apply(LAST)
    assert (held.code, held.changes) == (0, {})
    assert "The install of 0.1.4 is held" in held.states["deployd-package"]["comment"]
    dry = op.runner("deployd.rollout", "test=True")
    assert (dry.code, dry.status, minted(fleet)) == (3, "changes", [])
    gated = op.runner("deployd.rollout")
    assert (gated.code, gated.status, minted(fleet)) == (4, "pending", [PILOT, DEV])
    assert "pilot: changing env-qa-02" in gated.progress
    assert (op.runner("deployd.rollout", "approve=last").code, minted(fleet)) == (0, [PILOT, DEV, LAST])


def test_a_good_release_goes_everywhere_and_a_broken_one_stops_at_the_pilot(fleet, op, host, on_0_1_4):
    grants = minted(fleet)
    fleet.declare("0.1.5")
    for each in fleet.hosts.values():  # as if another tool had installed it
        each.run("rm", "-rf", "/var/cache/salt/minion/estate")
    assert (op.runner("deployd.rollout", "approve=last").code, fleet.versions()) == (0, ["0.1.5"] * 3)
    config = host.path(CONFIG).read_text()

    fleet.declare("0.1.6", config={"for": "0.1.6"}, transport="proxy")  # no host has a proxy running yet
    broken = op.runner("deployd.rollout", "approve=last")
    assert (broken.code, broken.failed, fleet.versions()) == (1, [PILOT], ["0.1.5"] * 3)
    assert broken.results[PILOT]["comment"].endswith("Put back on 0.1.5, where it is healthy.")
    assert [result["status"] for result in broken.results.values()] == ["failed", "waiting", "waiting"]
    assert (host.path(CONFIG).read_text(), minted(fleet)) == (config, grants)

    requests = len(fleet.registry.gitlab.requests)
    for name in lab.NAMES:
        ret = op.apply(name)
        assert (ret.code, ret.changes) == (0, {})
        assert "from 0.1.5 to 0.1.6 is held" in ret.states["deployd-package"]["comment"]
    assert len(fleet.registry.gitlab.requests) == requests
    assert op.runner("deployd.fleet").summary == "3 of 3 hosts healthy; 3 on 0.1.5"


@pytest.mark.parametrize("fault", ["install", "status"])
def test_the_pilot_is_put_back_from_any_fault(fleet, op, on_0_1_4, fault):
    fleet.publish(f"0.2.0-{fault}", fault)
    fleet.declare(f"0.2.0-{fault}")
    ret = op.runner("deployd.rollout")
    assert (ret.code, ret.failed, fleet.versions()) == (1, [PILOT], ["0.1.4"] * 3)
    assert ret.results[PILOT]["comment"].endswith("Put back on 0.1.4, where it is healthy.")
    after = op.apply(PILOT)
    assert (after.code, after.changes) == (0, {})


def test_a_configuration_that_the_pilot_rejects_reaches_no_host(fleet, op, on_0_1_4):
    configs = [each.path(CONFIG).read_text() for each in fleet.hosts.values()]
    fleet.declare("0.1.4", tenancy={"port": 8443})
    ret = op.runner("deployd.rollout")
    assert (ret.code, ret.failed) == (1, [PILOT])
    assert ret.results[PILOT]["comment"].endswith("Put back on 0.1.4, where it is healthy.")
    for name in (PILOT, LAST):
        fleet.hosts[name].run("sed", "-i", "s/cbs/edited/", CONFIG)
    for name in lab.NAMES:
        after = op.apply(name)
        assert (after.code, "deployd-config" in after.changes) == (0, name != DEV)
        assert "config: tenancy.port: 443 -> 8443" in after.states["deployd-record"]["comment"]
    assert [each.path(CONFIG).read_text() for each in fleet.hosts.values()] == configs
    assert [row["held"] for row in op.runner("deployd.fleet").results.values()] == [True] * 3


def store_secret(fleet, host):
    """Give the host a new value at ``sdb://store/licence``, and return it."""
    secret = os.urandom(12).hex()
    fleet.config_secrets.append(secret)
    host.write("/root/store.yaml", f"licence: '{secret}'", 0o600)
    return secret


def test_a_wave_holds_every_change_and_highstate_repairs_to_what_was_rolled_out(fleet, op, host, on_0_1_4):
    def declare(version, **more):
        fleet.declare(version, rollout=fleet.rollout | {"waves": [PILOT]}, **more)
        fleet.site.merge_pillar("agent", {"store": {"driver": "yaml", "files": ["/root/store.yaml"]}})
        op.call(PILOT, "saltutil.refresh_pillar", "wait=True")

    def contents():
        return {name: host.path(name).read_text() for name in (CONFIG, CA, INTERVAL)}

    secret = store_secret(fleet, host)
    first = {"bao_ca_pem": CertificateAuthority().pem, "interval": 3000, "transport": "proxy"}
    declare("0.1.4", config={"serial": "sdb://store/licence"}, **first)
    assert op.runner("deployd.rollout").code == 0
    rolled_out = contents()
    assert secret in rolled_out[CONFIG]
    assert [text for text in (secret, fleet.registry.token) if text in host.path(RECORD).read_text()] == []

    host.path(CONFIG).unlink()
    assert (op.apply(PILOT).failures, contents()) == ("", rolled_out)
    store_secret(fleet, host)
    rotated = op.apply(PILOT)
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
    host.run("sh", "-ec", f"echo 'extra: 1' >>{CONFIG}; chmod 600 {CA}; rm {INTERVAL}")
    host.run("systemctl", "stop", "monky-deployd-proxy")
    host.run("dpkg", "--remove", "monky-deployd")
    repairs = op.converge(PILOT)
    assert repairs["deployd-config"] == {"extra": {"old": 1, "new": None}}
    assert repairs["deployd-ca"] == {"file mode": {"old": "0600", "new": "0644"}}
    assert (contents(), fleet.versions()[0], active(host, "monky-deployd-proxy")) == (
        rolled_out,
        "0.1.4",
        True,
    )
    assert host.run("id", "other", check=False).status == 1
    (warning,) = op.apply(PILOT, "deployd", "test=True").states["deployd-record"]["warnings"]
    assert warning.startswith("Changes to package, config, ca, interval-file, proxy-file, settings are held")

    host.run("sed", "-i", f"s/{secret}/lost/", CONFIG)
    assert "cannot be repaired" in op.apply(PILOT).failures
    host.write(CONFIG, rolled_out[CONFIG], 0o640)

    declare("0.1.4")
    planned = op.runner("estate.plan").results[f"deployd:{PILOT}"]["changes"]
    assert planned["config: serial"] == {"old": "********", "new": None}
    assert planned["interval-file: OnUnitActiveSec"] == {"old": "3000s", "new": None}
    assert op.runner("estate.apply").code == 0
    assert (host.path(INTERVAL).exists(), op.call(PILOT, "deployd.status").data["held"]) == (False, False)


def test_a_rollout_visits_a_host_that_was_edited_to_match_pillar(fleet, op, host, on_0_1_4):
    fleet.declare("0.1.4", site="moved", rollout=fleet.rollout | {"waves": [PILOT]})
    host.run("sed", "-i", "s/cbs/moved/", CONFIG)
    changes = op.runner("deployd.rollout").results[PILOT]["changes"]
    assert changes == {"config": {"site": {"old": "cbs", "new": "moved"}}}
    assert op.apply(PILOT).changes == {}


def test_a_record_of_version_1_is_kept_and_nothing_is_overwritten_on_a_guess(fleet, op, host, on_0_1_4):
    grants = json.loads(host.path(RECORD).read_text())["grants"]
    released = json.dumps({"grants": grants, "checkpoint": None, "rejected": "0.1.4@0f", "version": 1})
    host.write(RECORD, released, 0o600)
    config = host.path(CONFIG).read_text()
    assert (op.apply(PILOT, "deployd", "test=True").changes, host.path(RECORD).read_text()) == ({}, released)

    fleet.declare("0.1.4", tenancy={"port": 8443})
    unknown = op.apply(PILOT)
    assert (unknown.code, unknown.changes, host.path(RECORD).read_text()) == (0, {}, released)
    comment = unknown.states["deployd-record"]["comment"]
    assert ("no record of what was rolled out" in comment, "443 -> 8443" in comment) == (True, True)

    fleet.declare("0.1.4")  # the host matches pillar, so that is what was rolled out
    assert op.apply(PILOT).changes == {}
    record = json.loads(host.path(RECORD).read_text())
    assert (record["version"], record["grants"]) == (2, grants)
    fleet.declare("0.1.4", tenancy={"port": 8443})
    host.path(CONFIG).unlink()
    assert (op.apply(PILOT).code, host.path(CONFIG).read_text()) == (0, config)

    assert op.apply(PILOT, "deployd.clean").code == 0
    assert "The install of 0.1.4 is held" in op.apply(PILOT).states["deployd-package"]["comment"]


def test_a_rejected_release_can_be_mended_and_uploaded_again(fleet, op, on_0_1_4):
    fleet.declare("0.4.0", rollout=fleet.rollout | {"waves": [PILOT]})
    for fault, code, version in (("tick", 1, "0.1.4"), ("", 0, "0.4.0")):
        fleet.publish("0.4.0", fault)
        assert (op.runner("deployd.rollout").code, fleet.versions()[0]) == (code, version)


def test_an_orchestration_waits_at_the_gate(fleet, on_0_1_4):
    fleet.declare("0.1.5")

    def orchestrate(name, *arguments):
        steps = {
            "roll": {"salt.runner": [{"name": "deployd.rollout"}, *arguments]},
            "then": {"test.succeed_without_changes": [{"require": ["roll"]}]},
        }
        write_yaml(fleet.site.root / f"files/{name}.sls", steps)
        fleet.site.run("salt-run", "fileserver.clear_file_list_cache")
        done = fleet.site.run("salt-run", "state.orchestrate", name, "--out=json", "-lquiet")
        (states,) = json.loads(done.stdout)["data"].values()
        return done.returncode, [state["result"] for state in states.values()], fleet.versions()

    assert orchestrate("gated") == (1, [False, False], ["0.1.5", "0.1.5", "0.1.4"])
    assert orchestrate("approved", {"approve": "last"}) == (0, [True, True], ["0.1.5"] * 3)


@contextmanager
def rolling(fleet, approve=("approve=last",)):
    argv = ["salt-run", "deployd.rollout", *approve, "--out=json", "-lquiet"]
    with subprocess.Popen(
        argv, env=fleet.site.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as runner:
        yield runner
        runner.kill()


def test_a_killed_runner_resumes_and_can_still_go_back(fleet, op, host, on_0_1_4):
    rollout = fleet.rollout
    rollout["waves"][0]["soak"] = 600
    fleet.declare("0.1.5", rollout=rollout)
    with rolling(fleet):
        eventually(lambda: "0.1.5" in host.path(f"{DATA}/ticks").read_text().split()[-1:], 120)
        second = op.runner("deployd.rollout")
        assert (second.code, "holds env-dev-01, env-dev-06" in second.summary) == (1, True)
    fleet.declare("0.1.5")
    eventually(lambda: "is installed" in op.apply(PILOT).states["deployd-package"]["comment"], 120)
    assert fleet.versions()[0] == "0.1.5"  # highstate does not undo an upgrade that awaits its last check
    host.write(f"{DATA}/sick", "")
    sick = op.runner("deployd.rollout")
    host.path(f"{DATA}/sick").unlink()
    assert ("Resuming run" in sick.progress, sick.failed, fleet.versions()) == (True, [PILOT], ["0.1.4"] * 3)
    assert (op.runner("deployd.rollout", "approve=last").code, fleet.versions()) == (0, ["0.1.5"] * 3)


def test_a_healthy_install_that_was_never_confirmed_is_the_way_back_from_the_next(fleet, op, host):
    wipe(host)
    fleet.publish("0.1.5-1")  # with Debian's revision in the registry's name
    fleet.declare("0.1.5-1", rollout=fleet.rollout | {"waves": [{"hosts": PILOT, "soak": 600}]})
    with rolling(fleet, approve=()):
        eventually(host.path(f"{DATA}/checked-in").exists, 120)
    fleet.declare("0.1.6", rollout=fleet.rollout | {"waves": [PILOT]})
    comment = op.runner("deployd.rollout").results[PILOT]["comment"]
    assert comment.endswith("Put back on 0.1.5-1, where it is healthy.")


def test_a_minion_that_dies_in_mid_wave_fails_and_later_waves_wait(fleet, op, on_0_1_4):
    dev = fleet.hosts[DEV]
    fleet.declare("0.1.5", config={"tick_seconds": 4})
    with rolling(fleet) as runner:
        eventually(lambda: dev.path(f"{DATA}/ticks").read_text().split()[-1] == "0.1.5", 120)
        dev.run("systemctl", "kill", "--signal=KILL", "salt-minion")
        report = json.loads(runner.communicate(timeout=200)[0])
    assert (runner.returncode, report["failed"], fleet.versions()[2]) == (1, [DEV], "0.1.4")
    assert report["results"][DEV]["comment"] == "The minion did not answer."
    assert op.runner("deployd.fleet").results[DEV]["status"] == "unknown"
    dev.run("systemctl", "restart", "salt-minion")
    fleet.site.wait_for([DEV])
    fleet.declare("0.1.5")
    assert (op.runner("deployd.rollout", "approve=last").code, fleet.versions()) == (0, ["0.1.5"] * 3)


def test_a_rollout_that_could_not_hold_its_hosts_or_go_back_changes_nothing(fleet, op, host):
    versions = fleet.versions()
    fleet.declare("0.1.6")
    assert "managed host's pillar" in op.runner("deployd.rollout", f"pillar_id={PILOT}").summary
    top = fleet.site.pillar / "top.sls"
    top.write_text(top.read_text().replace(f"{LAST}:\n  - rollout\n", f"{LAST}:\n"))
    unheld = op.runner("deployd.rollout")
    assert (unheld.failed, "out of turn" in unheld.results[LAST]["comment"]) == ([LAST], True)
    fleet.declare("0.1.6")
    host.run("rm", "-rf", "/var/cache/salt/minion/estate")
    kept = dict(fleet.registry.files)
    fleet.registry.files = {key: file for key, file in kept.items() if key.startswith("0.1.6")}
    stuck = op.runner("deployd.rollout")
    fleet.registry.files = kept
    assert ("no way back" in stuck.results[PILOT]["comment"], fleet.versions()) == (True, versions)


def test_no_token_or_grant_is_in_any_log_event_or_job_cache(fleet, on_0_1_4):
    grants = fleet.grants + fleet.ledger.read_text().split()[1::2]
    tokens = [host.path(f"{DATA}/token").read_text() for host in fleet.hosts.values()]
    master = fleet.site.root / "daemons/master/var"
    kept = [fleet.site.root / "events", *fleet.site.root.glob("logs/*"), *master.glob("log/**/*")]
    kept += [*master.glob("cache/salt/master/jobs/**/*"), *master.glob("cache/salt/master/estate/**/*")]
    kept += [host.path("/var/log/salt/minion") for host in fleet.hosts.values()]
    everything = b"".join(file.read_bytes() for file in kept if file.is_file())
    for witness in (b"[DEBUG", b"sealed1.", b"estate/deployd/rollout/batch"):
        assert witness in everything
    assert [
        secret
        for secret in (fleet.registry.token, *grants, *tokens, *fleet.config_secrets)
        if secret.encode() in everything
    ] == []
