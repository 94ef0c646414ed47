"""An unchanged highstate on three hosts beside a playbook, and what a wave costs on a real master."""

from __future__ import annotations

import io
import shlex
import subprocess
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import salt.client
import salt.config

from benchmarks.measure import faster, report, side_by_side
from estate_lab.site import write_yaml
from estate_lab.systems import deployd as lab
from estate_lab.web import CertificateAuthority
from saltext_estate.core.host import commands
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey


def _inventory(fleet: lab.Fleet, folder: Path, ca: str) -> None:
    """Each login is a real sshd, whose connection ssh keeps for later tasks and runs."""
    commands.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / "key"])
    hosts = {}
    for name, host in fleet.hosts.items():
        host.write("/root/.ssh/authorized_keys", (folder / "key.pub").read_text(), 0o600)
        host.path("/run/sshd").mkdir(exist_ok=True)
        server = shlex.join([*host.nsenter_argv(), "/usr/sbin/sshd", "-i", "-oUsePAM=no"])
        options = ["-F/dev/null", f"-i{folder}/key", f"-oUserKnownHostsFile={folder}/known_hosts"]
        options += ["-oStrictHostKeyChecking=accept-new", f"-oProxyCommand={server}"]
        hosts[name] = {
            "ansible_ssh_common_args": shlex.join(options),
            "config": host.path("/etc/monky-deployd/config.yaml").read_text(),
        }
    shared = {"ansible_python_interpreter": "/usr/bin/python3", "version": "0.1.5", "bao_ca_pem": ca}
    shared |= {
        "base_url": fleet.registry.base_url,
        "download_token": fleet.registry.token,
        "arch": fleet.arch,
    }
    write_yaml(folder / "inventory.yaml", {"all": {"hosts": hosts, "vars": shared}})


def _unchanged(fleet: lab.Fleet, folder: Path, ca: str) -> None:
    _inventory(fleet, folder, ca)
    environment = fleet.site.env | {
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_HOME": str(folder),
        "LC_ALL": "C.UTF-8",
    }
    playbook = ["ansible-playbook", "-i", f"{folder}/inventory.yaml", str(Path(__file__).with_suffix(".yml"))]

    def run_idle(argv: list[str], idle: str) -> None:
        done = subprocess.run(argv, env=environment, input="", capture_output=True, text=True, timeout=300)
        if done.returncode or done.stdout.count(idle) != 3 or "(changed=" in done.stdout:
            raise RuntimeError(done.stdout + done.stderr)

    requests = len(fleet.registry.gitlab.requests)
    ours, highstate, theirs = side_by_side(
        3,
        3,
        partial(run_idle, ["salt", "*", "state.apply", "deployd"], "Failed:"),
        partial(run_idle, ["salt", "*", "state.apply"], "Failed:"),
        partial(run_idle, playbook, "changed=0"),
    )
    faster("unchanged formula on three hosts, against Ansible", ours, theirs, 2)
    faster("the same as highstate, which also syncs modules", highstate, theirs)
    requests = len(fleet.registry.gitlab.requests) - requests
    report("requests to the registry", str(requests), "0", requests == 0)


class _Idle:
    """Jobs that do nothing, so that all that is timed is the mechanism and Salt's round trips."""

    def __init__(self, runner: salt_jobs.JobClient) -> None:
        self._jobs = runner

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        return dict.fromkeys(hosts, HostSurvey("", {"due": True}))

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        replies = self._jobs.run(hosts, "test.arg_clean", deadline)
        return {host: HostResult(not reply.error) for host, reply in replies.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        return dict.fromkeys(hosts, HostResult(True))


def _waves(fleet: lab.Fleet) -> None:
    opts = salt.config.client_config(str(fleet.site.root / "etc/master"))
    settings = Waves.model_validate({"waves": list(lab.NAMES)})
    hosts, work = settings.assign_hosts([], ""), _Idle(salt_jobs.JobClient(opts))

    def in_waves() -> None:
        with redirect_stderr(io.StringIO()):
            if (
                wave_run.run_waves(opts, "bench", "m", settings, hosts, work, approve=None, test=False).status
                != "ok"
            ):
                raise RuntimeError("A host did not answer.")

    with salt.client.get_local_client(mopts=opts) as client:
        waves, bare = side_by_side(
            3, 5, in_waves, lambda: [client.cmd(name, "test.arg_clean") for name in lab.NAMES]
        )
    figures = f"{waves / 3:.0f} ms against {bare / 3:.0f} ms for its bare job"
    report("a wave, with journal, claims and events", figures, "adds under 500 ms", (waves - bare) / 3 < 500)


def run(folder: Path) -> None:
    ca = CertificateAuthority().pem
    with lab.running(folder / "site", lambda text: None) as fleet:
        fleet.declare("0.1.5", bao_ca_pem=ca)
        fleet.site.run("salt-run", "deployd.rollout", "approve=last").check_returncode()
        _unchanged(fleet, folder, ca)
        _waves(fleet)
