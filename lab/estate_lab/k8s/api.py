"""A real control plane as plain processes on loopback. It needs no root, and no pod ever runs."""

from __future__ import annotations

import json
import secrets
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from estate_lab.site import free_ports
from estate_lab.web import CertificateAuthority
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry

from . import programs


class _Starting(Exception):
    pass


class ApiServer:
    def __init__(self, folder: Path, say: Callable[[str], None] = print) -> None:
        self._folder, self.kubeconfig = folder, folder / "admin.conf"
        self.bin_dir = programs.ensure_downloaded(say) / "bin"
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> ApiServer:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as self._running:
            self._start()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *exc: object) -> None:
        self._running.close()

    def _start(self) -> None:
        port, *etcd_ports = free_ports(3)
        clients, peers = (f"http://127.0.0.1:{one}" for one in etcd_ports)
        self._write_credentials(port)
        self._spawn(
            "etcd",
            f"--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}",
            f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=pki",
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged",
            "--service-account-key-file=sa.key --service-account-signing-key-file=sa.key",
            "--service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/12",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self._wait_for("get", "--raw=/readyz")
        common = f"--kubeconfig={self.kubeconfig.name} --secure-port=0 --leader-elect=false"
        self._spawn("kube-scheduler", common)
        # That controller would notice that no node has a kubelet.
        self._spawn(
            "kube-controller-manager",
            common,
            "--controllers=*,-node-lifecycle-controller --flex-volume-plugin-dir=volume-plugins",
        )
        for namespace in ("default", "kube-system"):
            self._wait_for("get", "serviceaccount/default", f"--namespace={namespace}")

    def _write_credentials(self, port: int) -> None:
        token = secrets.token_hex()
        # The server makes this certificate itself.
        authority = str(self._folder.resolve() / "pki/apiserver.crt")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        for name, text in (
            (self.kubeconfig.name, json.dumps(config)),
            ("tokens.csv", f"{token},admin,admin,system:masters\n"),
            ("sa.key", CertificateAuthority().key_pem),
        ):
            (self._folder / name).touch(0o600)
            (self._folder / name).write_text(text)

    def _spawn(self, name: str, *flags: str) -> None:
        """The process dies with the thread that started it, even if that is killed."""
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
        self._running.callback(daemon.wait, 30)
        self._running.callback(daemon.kill)

    def _wait_for(self, *argv: str) -> None:
        def answering() -> None:
            for name, daemon in self._daemons.items():
                if daemon.poll() is not None:
                    said = (self._folder / f"{name}.log").read_text(errors="replace")[-2000:]
                    raise EstateError(f"{name} has ended with status {daemon.returncode}:\n{said}")
            if (done := self.kubectl(*argv, check=False)).status:
                raise _Starting(done.output_tail())

        try:
            retry(answering, _Starting, Deadline(120), longest_pause=0.3)
        except _Starting as err:
            raise EstateError(f"The control plane did not become ready: {err}") from None

    def kubectl(self, *argv: str, stdin: str = "", check: bool = True) -> commands.CommandResult:
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._folder / 'cache'}"]
        return commands.run([self.bin_dir / "kubectl", *own, *argv], stdin=stdin, check=check)

    def add_node(self, name: str) -> None:
        """A node that stays Ready. Pods are scheduled to it, and their status is the caller's to set."""
        room = {"cpu": "64", "memory": "256Gi", "pods": "250"}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
            },
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
                "nodeInfo": {"kubeletVersion": f"v{programs.VERSION}"},
            },
        }
        self.kubectl("create", "--filename=-", stdin=json.dumps(node))
