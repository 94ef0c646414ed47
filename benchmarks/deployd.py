"""Compares an unchanged run on three hosts with Ansible, and measures what a wave adds to a Salt job."""

from __future__ import annotations

import io
import shlex
import subprocess
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import salt.client
import salt.config

from benchmarks.measure import interleaved_medians_ms, report, report_speedup
from estate_lab.site import write_yaml
from estate_lab.systems import deployd as deployd_lab
from estate_lab.web import CertificateAuthority
from saltext_estate.core.host import commands
from saltext_estate.core.plan.changes import Action, Address, Change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import Waves


def _write_ansible_inventory(fleet: deployd_lab.Fleet, folder: Path, ca_pem: str) -> None:
    """Write an inventory that logs in to each host's real sshd. ssh reuses the connections afterwards."""
    commands.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / "key"])
    hosts = {}
    for name, host in fleet.hosts.items():
        host.write("/root/.ssh/authorized_keys", (folder / "key.pub").read_text(), 0o600)
        host.path("/run/sshd").mkdir(exist_ok=True)
        sshd_command = shlex.join([*host.nsenter_argv(), "/usr/sbin/sshd", "-i", "-oUsePAM=no"])
        options = ["-F/dev/null", f"-i{folder}/key", f"-oUserKnownHostsFile={folder}/known_hosts"]
        options += ["-oStrictHostKeyChecking=accept-new", f"-oProxyCommand={sshd_command}"]
        hosts[name] = {
            "ansible_ssh_common_args": shlex.join(options),
            "config": host.path("/etc/monky-deployd/config.yaml").read_text(),
        }
    group_vars = {
        "ansible_python_interpreter": "/usr/bin/python3",
        "version": "0.1.5",
        "bao_ca_pem": ca_pem,
        "base_url": fleet.registry.base_url,
        "download_token": fleet.registry.token,
        "arch": fleet.arch,
    }
    write_yaml(folder / "inventory.yaml", {"all": {"hosts": hosts, "vars": group_vars}})


def _compare_with_ansible(fleet: deployd_lab.Fleet, folder: Path, ca_pem: str) -> None:
    _write_ansible_inventory(fleet, folder, ca_pem)
    environment = fleet.site.env | {
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_HOME": str(folder),
        "LC_ALL": "C.UTF-8",
    }
    playbook = ["ansible-playbook", "-i", f"{folder}/inventory.yaml", str(Path(__file__).with_suffix(".yml"))]

    def run_unchanged(argv: list[str], host_summary: str) -> None:
        """Run a command that must change nothing, and must print ``host_summary`` once for each host."""
        result = subprocess.run(argv, env=environment, input="", capture_output=True, text=True, timeout=300)
        if result.returncode or result.stdout.count(host_summary) != 3 or "(changed=" in result.stdout:
            raise RuntimeError(result.stdout + result.stderr)

    requests_before = len(fleet.registry.gitlab.requests)
    formula_ms, highstate_ms, ansible_ms = interleaved_medians_ms(
        3,
        3,
        partial(run_unchanged, ["salt", "*", "state.apply", "deployd"], "Failed:"),
        partial(run_unchanged, ["salt", "*", "state.apply"], "Failed:"),
        partial(run_unchanged, playbook, "changed=0"),
    )
    report_speedup("unchanged formula on three hosts, against Ansible", formula_ms, ansible_ms, 2)
    report_speedup("the same as highstate, which also syncs modules", highstate_ms, ansible_ms)
    request_count = len(fleet.registry.gitlab.requests) - requests_before
    report("requests to the registry", str(request_count), "0", request_count == 0)


class _NoOpExecutor:
    """A wave executor whose jobs do nothing, so that only the waves and Salt's round trips are timed."""

    def __init__(self, jobs: salt_jobs.JobClient) -> None:
        self._jobs = jobs

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        return {host: Result(changes=[Change(Address("bench", host), Action.UPDATE, {})]) for host in hosts}

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        replies = self._jobs.run(hosts, "test.arg_clean", deadline)
        return {
            host: Result.failure(reply.error) if reply.error else Result() for host, reply in replies.items()
        }

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        return dict.fromkeys(hosts, Result())


def _measure_wave_overhead(fleet: deployd_lab.Fleet) -> None:
    opts = salt.config.client_config(str(fleet.site.root / "etc/master"))
    settings = Waves.model_validate({"waves": list(deployd_lab.NAMES)})
    hosts = settings.assign_hosts([], "")
    executor = _NoOpExecutor(salt_jobs.JobClient(opts))

    def run_in_waves() -> None:
        with redirect_stderr(io.StringIO()):
            result = wave_run.run_waves(
                opts, "bench", "m", settings, hosts, executor, approve=None, test=False
            )
        if result.status != "ok":
            raise RuntimeError("A host did not answer.")

    with salt.client.get_local_client(mopts=opts) as client:
        waves_ms, plain_jobs_ms = interleaved_medians_ms(
            3, 5, run_in_waves, lambda: [client.cmd(name, "test.arg_clean") for name in deployd_lab.NAMES]
        )
    figures = f"{waves_ms / 3:.0f} ms against {plain_jobs_ms / 3:.0f} ms for its bare job"
    overhead_ms = (waves_ms - plain_jobs_ms) / 3
    report("a wave, with journal, claims and events", figures, "adds under 500 ms", overhead_ms < 500)


def run(folder: Path) -> None:
    """Roll the agent out to the lab's hosts, then run both measurements on them."""
    ca_pem = CertificateAuthority().pem
    with deployd_lab.running(folder / "site", lambda line: None) as fleet:
        fleet.declare("0.1.5", bao_ca_pem=ca_pem)
        fleet.site.run("salt-run", "deployd.rollout", "approve=last").check_returncode()
        _compare_with_ansible(fleet, folder, ca_pem)
        _measure_wave_overhead(fleet)
