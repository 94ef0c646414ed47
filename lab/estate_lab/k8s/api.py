"""A real control plane as plain processes on loopback. It needs no root, and no pod ever runs."""

from __future__ import annotations

import json
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

from estate_lab import PrintLine
from estate_lab.site import free_ports
from estate_lab.web import CertificateAuthority
from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry_until

from . import programs


class ApiServer:
    """A context manager that runs etcd, the API server, the scheduler and the controller manager."""

    def __init__(self, folder: Path, print_line: PrintLine = print) -> None:
        self._folder = folder
        self.kubeconfig = folder / "admin.conf"
        self.bin_dir = programs.ensure_downloaded(print_line) / "bin"
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> ApiServer:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as self._cleanup:
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def _start(self) -> None:
        port, *etcd_ports = free_ports(3)
        client_url, peer_url = (f"http://127.0.0.1:{etcd_port}" for etcd_port in etcd_ports)
        self._write_credentials(port)
        self._spawn(
            "etcd",
            f"--data-dir=etcd --listen-client-urls={client_url} --advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={client_url} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=pki",
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged",
            "--service-account-key-file=sa.key --service-account-signing-key-file=sa.key",
            "--service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/12",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self._wait_for("get", "--raw=/readyz")
        common_flags = f"--kubeconfig={self.kubeconfig.name} --secure-port=0 --leader-elect=false"
        self._spawn("kube-scheduler", common_flags)
        # The node lifecycle controller would notice that no node has a kubelet.
        self._spawn(
            "kube-controller-manager",
            common_flags,
            "--controllers=*,-node-lifecycle-controller --flex-volume-plugin-dir=volume-plugins",
        )
        for namespace in ("default", "kube-system"):
            self._wait_for("get", "serviceaccount/default", f"--namespace={namespace}")

    def _write_credentials(self, port: int) -> None:
        token = secrets.token_hex()
        # The server makes this certificate itself.
        ca_file = str(self._folder.resolve() / "pki/apiserver.crt")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": ca_file}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        for name, text in (
            (self.kubeconfig.name, json.dumps(kubeconfig)),
            ("tokens.csv", f"{token},admin,admin,system:masters\n"),
            ("sa.key", CertificateAuthority().key_pem),
        ):
            (self._folder / name).touch(0o600)
            (self._folder / name).write_text(text)

    def _spawn(self, name: str, *flags: str) -> None:
        """Start a daemon that dies with the thread that started it, even if that is killed."""
        argv = ["setpriv", "--pdeathsig", "KILL", str(self.bin_dir / name), *" ".join(flags).split()]
        with (self._folder / f"{name}.log").open("ab") as log:
            daemon = subprocess.Popen(
                argv,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._daemons[name] = daemon
        self._cleanup.callback(daemon.wait, 30)
        self._cleanup.callback(daemon.kill)

    def _wait_for(self, *argv: str) -> None:
        """Repeat a kubectl command until it succeeds. Fail at once if a daemon has ended."""

        def check_answer() -> None:
            for name, daemon in self._daemons.items():
                if daemon.poll() is not None:
                    log_tail = (self._folder / f"{name}.log").read_text(errors="replace")[-2000:]
                    raise EstateError(f"{name} has ended with status {daemon.returncode}:\n{log_tail}")
            result = self.kubectl(*argv, check=False)
            if result.status:
                raise TransientError(result.output_tail())

        try:
            retry_until(Deadline(120), check_answer, longest_pause=0.3)
        except DeadlineError as error:
            raise EstateError(f"The control plane did not become ready: {error}") from error

    def kubectl(self, *argv: str, stdin: str = "", check: bool = True) -> commands.CommandResult:
        """Run kubectl against this API server, as its administrator."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._folder / 'cache'}"]
        return commands.run([self.bin_dir / "kubectl", *options, *argv], stdin=stdin, check=check)

    def add_node(self, name: str) -> None:
        """Add a node that stays Ready. Pods are scheduled to it, but the caller must set their status."""
        capacity = {"cpu": "64", "memory": "256Gi", "pods": "250"}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
            },
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
                "nodeInfo": {"kubeletVersion": f"v{programs.VERSION}"},
            },
        }
        self.kubectl("create", "--filename=-", stdin=json.dumps(node))
