"""A throwaway Salt installation in one folder: real daemons on loopback, run as the current user."""

from __future__ import annotations

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import salt.utils.yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from estate_lab.hosts.host import Host
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import diff
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.loader import sls_dir

# At debug level Salt itself logs each pillar file as it renders it, plain secrets included.
QUIET_RENDERING = {"salt.template": "info", "salt.loaded.int.render": "info"}
SOURCE_CHECK: dict[str, Any] = {"estate": {}}  # the entry of ext_pillar that every installation has


class _Starting(Exception):
    pass


def free_ports(number: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(number)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def write_yaml(path: Path, data: Mapping[str, Any]) -> None:
    """The first line keeps Salt from reading the values of an SLS file as Jinja."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = salt.utils.yaml.safe_dump(dict(data), default_flow_style=False, sort_keys=False)
    path.write_text("#!yaml\n" * (path.suffix == ".sls") + text)


def environment(root: Path, scripts: Path | None = None) -> dict[str, str]:
    """The environment in which ``salt`` and ``ssh`` mean the site at ``root``."""
    path = [root / "bin", scripts or sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    return {**os.environ, "SALT_CONFIG_DIR": str(root / "etc"), "PATH": os.pathsep.join(map(str, path))}


class Site:
    def __init__(
        self,
        root: Path,
        *,
        pillar: Path | None = None,
        file_roots: Sequence[Path] | None = None,
        scripts: Path | None = None,
        options: Mapping[str, Any] | None = None,
        master_options: Mapping[str, Any] | None = None,
    ) -> None:
        """``scripts`` holds the Salt commands to use, and ``options`` go to every daemon."""
        self.root, self.pillar = root, pillar or root / "pillar"
        self.env = environment(root, scripts)
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, tuple[Sequence[str], Mapping[str, str]]] = {}
        self._top: dict[str, list[str]] = {}
        self._links = Path(tempfile.mkdtemp(prefix="estate-"))
        self._publish_port, self._port = free_ports(2)
        self._common = {
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "publish_port": self._publish_port,
            "enable_fqdns_grains": False,
            "metadata_server_grains": False,
            "log_granular_levels": QUIET_RENDERING,
            **(options or {}),
        }
        (root / "files").mkdir(parents=True, exist_ok=True)
        master: dict[str, Any] = {
            "id": "master",
            "interface": "127.0.0.1",
            "ret_port": self._port,
            "worker_threads": 3,
            "timeout": 15,
            "file_roots": {
                "base": [str(folder) for folder in (root / "files", *(file_roots or [sls_dir()]))]
            },
            "pillar_roots": {"base": [str(self.pillar)]},
        }
        master |= self._own("master") | dict(master_options or {})
        if SOURCE_CHECK not in master.get("ext_pillar", ()):
            master["ext_pillar"] = [*master.get("ext_pillar", ()), SOURCE_CHECK]
        write_yaml(root / "etc" / "master", master)

    def __enter__(self) -> Site:
        return self

    def __exit__(self, *exc: object) -> None:
        self.stop(*self._daemons)
        shutil.rmtree(self._links, ignore_errors=True)

    def _own(self, name: str) -> dict[str, Any]:
        """A socket's path must be short, and Salt 3006 keeps sockets below ``root_dir``."""
        home, link = self.root / "daemons" / name, self._links / str(len(list(self._links.iterdir())))
        home.mkdir(parents=True, exist_ok=True)
        link.symlink_to(home)
        return self._common | {"root_dir": str(link), "pki_dir": "pki", "sock_dir": "sock"}

    def assign_pillar(self, target: str, *names: str) -> None:
        """Give pillar files to a target in ``top.sls``, beside those that it has."""
        self._top[target] = list(dict.fromkeys([*self._top.get(target, ()), *names]))
        write_yaml(self.pillar / "top.sls", {"base": self._top})

    def merge_pillar(self, name: str, more: Mapping[str, Any]) -> None:
        """Merge ``more`` into the pillar file ``NAME.sls``. A value of ``None`` removes its key."""
        path = self.pillar / f"{name}.sls"
        write_yaml(path, diff.deep_merge(salt.utils.yaml.safe_load(path.read_text()), more))

    def _spawn(self, name: str, *argv: str, env: Mapping[str, str] | None = None) -> None:
        self._commands[name] = argv, env or {}
        self.start_stopped(name)

    def start_stopped(self, name: str) -> None:
        """After ``stop``, with the same keys and cache. Only the master is waited for: see ``wait_for``."""
        if name in self._daemons:
            raise EstateError(f"{name} has not been stopped.")
        argv, env = self._commands[name]
        (self.root / "logs").mkdir(exist_ok=True)
        with (self.root / "logs" / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                argv,
                env={**self.env, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if name == "master":
            retry(self._reach_master, OSError, Deadline(120), longest_pause=0.2)

    def restart(self, name: str) -> None:
        self.stop(name)
        self.start_stopped(name)

    def _reach_master(self) -> None:
        self._check_running()
        socket.create_connection(("127.0.0.1", self._port), 1).close()

    def start_master(self) -> None:
        self._spawn("master", "salt-master")

    def start_proxy(self, proxy_id: str, options: Mapping[str, Any] | None = None) -> None:
        home = self.root / "daemons" / proxy_id
        self._accept_key(proxy_id, home / "pki")
        own = {
            "master": "127.0.0.1",
            "master_port": self._port,
            "multiprocessing": False,
            "mine_enabled": False,
        }
        write_yaml(home / "proxy", own | self._own(proxy_id) | dict(options or {}))
        self._spawn(proxy_id, "salt-proxy", "-c", str(home), f"--proxyid={proxy_id}", "--disable-keepalive")

    def start_local_minion(
        self,
        minion_id: str,
        options: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        accepted: bool = True,
    ) -> None:
        """As this user, for work that needs no host of its own."""
        home = self.root / "daemons" / minion_id
        if accepted:
            self._accept_key(minion_id, home / "pki")
        own = {"id": minion_id, "master": "127.0.0.1", "master_port": self._port, "mine_enabled": False}
        write_yaml(home / "minion", own | self._own(minion_id) | dict(options or {}))
        program = str(shutil.which("salt-minion", path=self.env["PATH"]))
        self._spawn(minion_id, program, "-c", str(home), "--disable-keepalive", env=env)

    def start_minion(self, host: Host, options: Mapping[str, Any] | None = None) -> None:
        """As the host's own service, with Salt's usual folders."""
        host.relay(self._publish_port, self._port)
        self._accept_key(host.name, host.path("/etc/salt/pki/minion"))
        own = {"id": host.name, "master": "127.0.0.1", "master_port": self._port, "mine_enabled": False}
        write_yaml(host.path("/etc/salt/minion"), own | self._common | dict(options or {}))
        minion = shutil.which("salt-minion", path=self.env["PATH"])
        host.write(
            "/etc/systemd/system/salt-minion.service", f"[Service]\nExecStart={minion} --disable-keepalive\n"
        )
        host.run("systemctl", "start", "salt-minion")

    def _accept_key(self, minion: str, folder: Path) -> None:
        """With ``auto_accept``, any user of this machine could join and be handed pillar."""
        key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        accepted = self.root / "daemons" / "master" / "pki" / "minions" / minion
        for path, data in (
            (folder / "minion.pem", private),
            (folder / "minion.pub", public),
            (accepted, public),
        ):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o600)

    def wait_for(self, minions: Sequence[str]) -> None:
        waiting = set(minions)

        def answering() -> None:
            self._check_running()
            done = self.run("salt", "-L", ",".join(waiting), "test.true", "-t2", "--static", "--out=json")
            with suppress(ValueError):
                waiting.difference_update(
                    name for name, ret in json.loads(done.stdout).items() if ret is True
                )
            if waiting:
                raise _Starting

        try:
            retry(answering, _Starting, Deadline(120 + 10 * len(minions)), longest_pause=1)
        except _Starting:
            raise EstateError(
                f"{', '.join(sorted(waiting))} did not answer.{self._last_words(min(waiting))}"
            ) from None

    def _check_running(self) -> None:
        for name, daemon in list(self._daemons.items()):
            if daemon.poll() is not None:
                raise EstateError(
                    f"{name} has ended with status {daemon.returncode}.{self._last_words(name)}"
                )

    def _last_words(self, name: str) -> str:
        log = self.root / "logs" / f"{name}.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return "\n".join(["", *lines[-15:]])

    def run(self, *argv: str, timeout: float = 300) -> subprocess.CompletedProcess[str]:
        return subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=timeout)

    def pid(self, name: str) -> int:
        return self._daemons[name].pid

    def stop(self, *names: str) -> None:
        """Each daemon leads a process group of its own, and nothing of a throwaway site needs saving."""
        for daemon in [self._daemons.pop(name) for name in names]:
            with suppress(ProcessLookupError):
                os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait(30)
