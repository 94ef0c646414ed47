"""The paths on the lab's deployd hosts, and two of those hosts as the subject of the providers' contract."""

import itertools
import json
import re
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import salt.payload

from estate_lab.deployd import tenancy
from estate_lab.systems import deployd as lab
from estate_lab.web import CertificateAuthority
from saltext_estate.deployd.agent_files.rendering import MANAGED_HEADER
from tests.contract.contract import Subject
from tests.support import eventually

PILOT, DEV, LAST = lab.NAMES
CONFIG_FILE = "/etc/monky-deployd/config.yaml"
GRANT_FILE = "/etc/monky-deployd/bootstrap.jwt"
DATA_DIR = "/var/lib/monky-deployd"
IDENTITY_FILE = f"{lab.IDENTITIES}/monky-host.{PILOT}.json"
CA_FILE = "/etc/monky-deployd/openbao-ca.pem"
INTERVAL_FILE = "/etc/systemd/system/monky-deployd.timer.d/estate-interval.conf"
RECORD_FILE = "/var/lib/saltext-estate/deployd/record.json"
OWNERSHIP_FOLDER = "/etc/salt/pki/minion/estate/records/deployd"


def reset_host(host):
    """Remove every trace of the agent and of the pack's records, and enrol the host again."""
    host.run("systemctl", "disable", "--now", "monky-deployd.timer", "monky-deployd-proxy", check=False)
    host.run("dpkg", "--purge", "monky-deployd")
    host.run(
        "sh", "-c", f"rm -rf {DATA_DIR} /etc/monky-deployd /var/lib/saltext-estate /etc/systemd/system/monky*"
    )
    host.run("rm", "-rf", "/var/cache/salt/minion/estate", OWNERSHIP_FOLDER)
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "reset-failed")
    lab.enrol(host)


def observe_files(host):
    """Return the inode and change time of the file that shows a write to each address."""
    paths = {
        "package:monky-deployd": "/usr/bin/monky-deployd",
        "agent:monky-deployd": f"{DATA_DIR}/ticks",
        f"grant:{GRANT_FILE}": f"{DATA_DIR}/spent",
        **{f"file:{path}": path for path in (CONFIG_FILE, CA_FILE, INTERVAL_FILE)},
    }
    observed = {}
    for name, path in paths.items():
        address = f"deployd:{host.name}:{name}"
        observed[address] = None
        with suppress(FileNotFoundError):
            file_stat = host.path(path).stat()
            observed[address] = (file_stat.st_ino, file_stat.st_ctime_ns)
    return observed


def observe_units(host):
    """Return the state of the timer and the proxy, and when each was last started."""
    units = {"deployd-timer": "monky-deployd.timer", "deployd-proxy": "monky-deployd-proxy.service"}
    show = ("systemctl", "show", "--property=ActiveState,ActiveEnterTimestampMonotonic")
    blocks = host.run(*show, *units.values()).stdout.strip().split("\n\n")
    return {
        f"deployd:{host.name}:service:{state_id}": "ActiveState=active" in block and block
        for state_id, block in zip(units, blocks, strict=True)
    }


def observe_acl(host):
    """Return each user's rights on the identity. A former user's entry has an address of its own."""
    identity_file = f"{lab.IDENTITIES}/monky-host.{host.name}.json"
    entries = re.findall(r"^user:(.+):(.+)", host.run("getfacl", "-p", identity_file).stdout, re.MULTILINE)
    return {
        f"deployd:{host.name}:acl:{identity_file}:{user}".removesuffix(":monky-deployd"): rights
        for user, rights in entries
    }


def describe_host(host):
    """Return the agent's files, its running units, the identity's ACL and the accounts."""
    script = f"""
        find /etc/monky-deployd /etc/systemd/system -path '*monky*' ! -type d | sort | xargs -r sha256sum
        systemctl list-units --state=active --plain --no-legend 'monky*' | cut -d' ' -f1
        getfacl -pR {lab.IDENTITIES}
        cat /etc/passwd /etc/group
    """
    return host.run("sh", "-c", script).stdout.splitlines()


def kill_jobs(host):
    """Kill the jobs of the host's minion, and wait for any install that they have started."""
    for job_file in host.path("/var/cache/salt/minion/proc").iterdir():
        with suppress(FileNotFoundError):
            pid = salt.payload.loads(job_file.read_bytes())["pid"]
            host.run("sh", "-c", f"kill -9 {pid}", check=False)
    eventually(
        lambda: (
            not {"apt-get", "dpkg"}
            & set(host.run("sh", "-c", "cat /proc/*/comm", check=False).stdout.split())
        )
    )


class Agents(Subject):
    """The pilot, which is in a wave, and a host that is in none. The witness is their files and systemd."""

    system = "deployd"
    actions = ("create", "update", "delete")

    def __init__(self, fleet, operator):
        self.plan_path = fleet.site.root / "plan.json"
        self.estate = SimpleNamespace(run=self._run)
        self._fleet = fleet
        self._operator = operator
        self._hosts = [fleet.hosts[PILOT], fleet.hosts[DEV]]
        self._numbers = itertools.count()
        self._settings = {"version": "0.5.0", "site": "cbs", "bao_ca_pem": CertificateAuthority().pem}
        self._grant = tenancy.mint_grant(DEV)
        fleet.grants.append(self._grant)
        fleet.publish("0.5.0", "scripts")
        for host in self._hosts:
            reset_host(host)
        self._declare()
        self._log = []
        self._seen = self._observe()

    def _run(self, function, **arguments):
        return self._operator.runner(
            function, *(f"{key}={json.dumps(value)}" for key, value in arguments.items())
        )

    def _declare(self, **settings):
        self._settings |= settings
        self._fleet.declare(rollout=self._fleet.rollout | {"waves": [PILOT]}, **self._settings)
        self._fleet.site.merge_pillar(DEV, {"deployd": {"bootstrap_grant": self._grant}})

    def _observe_files(self):
        return {address: mark for host in self._hosts for address, mark in observe_files(host).items()}

    def _observe(self):
        observed = self._observe_files()
        for host in self._hosts:
            observed |= observe_units(host) | observe_acl(host)
        return observed

    def writes(self):
        observed = self._observe()
        self._log += [
            address for address in observed | self._seen if observed.get(address) != self._seen.get(address)
        ]
        self._seen = observed
        return list(self._log)

    def drift(self, action):
        self.writes()
        for host in self._hosts:
            if action == "create":
                host.path(CA_FILE).unlink(missing_ok=True)
            elif action == "update":  # the file that the plan changes, but another key
                host.run("sh", "-c", f"echo 'by_hand_{next(self._numbers)}: 1' >>{CONFIG_FILE}")
            else:
                host.write(INTERVAL_FILE, f"{MANAGED_HEADER}# {next(self._numbers)}\n")
        self._seen = self._observe()

    def edit_pillar(self, rng):
        self._declare(site=f"site-{next(self._numbers)}")

    def start_again(self):
        """Call for another version and another configuration: three writes on each host, with the tick."""
        version = "0.1.4" if self._settings["version"] == "0.1.5" else "0.1.5"
        self._declare(version=version, site=f"site-{next(self._numbers)}")

    def extend_pillar(self, rng):
        """Move the CA and the configuration, and run a proxy unit of the pack's own under a new account."""
        earlier = dict(self._settings)
        name = f"extra{rng.randrange(10**6)}"
        self._declare(
            ca_file=f"/etc/monky-deployd/{name}.pem",
            transport="proxy",
            proxy_unit=f"monky-{name}.service",
            proxy_command="/usr/bin/monky-deployd proxy",
            interval=3000,
            create_user=True,
            user=name,
            group=name,
            config_file=f"/etc/monky-deployd/{name}.yaml",
        )

        def revert():
            self._settings = earlier
            self._declare()

        return revert

    def contents(self):
        return [describe_host(host) for host in self._hosts]

    def lose_record(self):
        for host in self._hosts:
            host.run("rm", "-r", OWNERSHIP_FOLDER)

    def apply_without_plan(self):
        return self._operator.runner("estate.stage", "deployd", f"exclude={LAST}")

    def plan(self):
        return self._operator.runner("estate.plan", f"exclude={LAST}", f"save={self.plan_path}")

    def _apply_arguments(self):
        return ["estate.stage", "deployd", f"plan={self.plan_path}"]

    def apply(self):
        """Apply the plan. If that succeeds, each agent must have run with its new configuration."""
        report = self._operator.runner(*self._apply_arguments())
        for host in self._hosts if report.status == "ok" else ():
            assert host.path(f"{DATA_DIR}/checked-in").read_text().endswith(self._settings["site"])
            assert not json.loads(host.path(RECORD_FILE).read_text()).get("checkpoint")
        return report

    def apply_killed(self, write_number):
        """Kill the runner and its jobs as soon as that many files have changed."""
        before = self._observe_files()
        argv = ["salt-run", *self._apply_arguments()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(argv, env=self._fleet.site.env, **quiet) as runner:
            while runner.poll() is None:
                if len(self._observe_files().items() - before.items()) >= write_number:
                    runner.kill()
                    for host in self._hosts:
                        kill_jobs(host)
                    return True
                time.sleep(0.02)
        return False
