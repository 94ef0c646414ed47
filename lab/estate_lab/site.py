"""A throwaway Salt installation in one folder: real daemons on loopback, run as the current user."""

from __future__ import annotations

import json
import logging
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
from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.plan import diff
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.loader import sls_dir

log = logging.getLogger(__name__)

# For log_granular_levels. At debug level, Salt logs each pillar file that it renders, secrets included.
QUIET_RENDERING = {"salt.template": "info", "salt.loaded.int.render": "info"}
# The ext_pillar entry that checks the pillar files. Every installation has it.
SOURCE_CHECK: dict[str, Any] = {"estate": {}}


def free_ports(count: int) -> list[int]:
    """Return ``count`` different loopback ports that are free at this moment."""
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def write_yaml(path: Path, data: Mapping[str, Any]) -> None:
    """Write a YAML file. An SLS file starts with ``#!yaml``, so that Salt does not render it as Jinja."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shebang = "#!yaml\n" if path.suffix == ".sls" else ""
    text = salt.utils.yaml.safe_dump(dict(data), default_flow_style=False, sort_keys=False)
    path.write_text(shebang + text)


def environment(root: Path, scripts: Path | None = None) -> dict[str, str]:
    """Return the environment variables with which ``salt`` and ``ssh`` reach the site in ``root``."""
    path = [root / "bin", scripts or sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    return {**os.environ, "SALT_CONFIG_DIR": str(root / "etc"), "PATH": os.pathsep.join(map(str, path))}


class Site:
    """
    A master with its minions and proxies, whose configuration, keys and logs are all below ``root``.

    Each daemon is started by its own method, and is known by its id: "master", or the minion's. Leaving
    the ``with`` block kills them all.
    """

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
        """
        Write the master's configuration, without starting anything.

        ``scripts`` is the folder of the Salt commands to use. ``options`` go to every daemon.
        """
        self.root = root
        self.pillar = pillar or root / "pillar"
        self.env = environment(root, scripts)
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}
        self._daemon_commands: dict[str, tuple[Sequence[str], Mapping[str, str]]] = {}  # argv, extra env
        self._worker_failure_count = 0
        self._pillar_top: dict[str, list[str]] = {}
        self._symlink_dir = Path(tempfile.mkdtemp(prefix="estate-"))
        self._publish_port, self._ret_port = free_ports(2)
        self._common_config = {
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "publish_port": self._publish_port,
            "enable_fqdns_grains": False,
            "metadata_server_grains": False,
            "log_granular_levels": QUIET_RENDERING,
            **(options or {}),
        }
        (root / "files").mkdir(parents=True, exist_ok=True)
        master_config: dict[str, Any] = {
            "id": "master",
            "interface": "127.0.0.1",
            "ret_port": self._ret_port,
            "worker_threads": 3,
            "timeout": 15,
            "file_roots": {
                "base": [str(folder) for folder in (root / "files", *(file_roots or [sls_dir()]))]
            },
            "pillar_roots": {"base": [str(self.pillar)]},
        }
        master_config |= self._prepare_daemon("master") | dict(master_options or {})
        if SOURCE_CHECK not in master_config.get("ext_pillar", ()):
            master_config["ext_pillar"] = [*master_config.get("ext_pillar", ()), SOURCE_CHECK]
        write_yaml(root / "etc" / "master", master_config)

    def __enter__(self) -> Site:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop(*self._daemons)
        shutil.rmtree(self._symlink_dir, ignore_errors=True)

    def _prepare_daemon(self, name: str) -> dict[str, Any]:
        """
        Create a daemon's folder, and return the common configuration with the paths into that folder.

        ``root_dir`` is a short symlink: Salt 3006 keeps its sockets there, and their paths must be short.
        """
        daemon_dir = self.root / "daemons" / name
        symlink = self._symlink_dir / str(len(list(self._symlink_dir.iterdir())))
        daemon_dir.mkdir(parents=True, exist_ok=True)
        symlink.symlink_to(daemon_dir)
        return self._common_config | {"root_dir": str(symlink), "pki_dir": "pki", "sock_dir": "sock"}

    def assign_pillar(self, target: str, *names: str) -> None:
        """Add pillar files to a target in ``top.sls``, keeping those that it already has."""
        self._pillar_top[target] = list(dict.fromkeys([*self._pillar_top.get(target, ()), *names]))
        write_yaml(self.pillar / "top.sls", {"base": self._pillar_top})

    def merge_pillar(self, name: str, overrides: Mapping[str, Any]) -> None:
        """Merge ``overrides`` into the pillar file ``NAME.sls``. A value of ``None`` removes its key."""
        path = self.pillar / f"{name}.sls"
        write_yaml(path, diff.deep_merge(salt.utils.yaml.safe_load(path.read_text()), overrides))

    def _start_daemon(self, name: str, *argv: str, env: Mapping[str, str] | None = None) -> None:
        self._daemon_commands[name] = argv, env or {}
        self.start_stopped(name)

    def start_stopped(self, name: str) -> None:
        """
        Start a daemon again after ``stop``, with the same keys and cache.

        This waits only for the master. To wait for a minion, call ``wait_for``.
        """
        if name in self._daemons:
            raise EstateError(f"{name} has not been stopped.")
        argv, env = self._daemon_commands[name]
        (self.root / "logs").mkdir(exist_ok=True)
        with (self.root / "logs" / f"{name}.log").open("ab") as log_file:
            self._daemons[name] = subprocess.Popen(
                argv,
                env={**self.env, **env},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        log.debug("Started %s as process %d", name, self._daemons[name].pid)
        if name == "master":
            retry_until(Deadline(120), self._connect_to_master, also_on=(OSError,), longest_pause=0.2)

    def restart(self, name: str) -> None:
        """Kill a daemon and start it again, with the same keys and cache."""
        self.stop(name)
        self.start_stopped(name)

    def _connect_to_master(self) -> None:
        self._require_daemons_running()
        socket.create_connection(("127.0.0.1", self._ret_port), 1).close()

    def start_master(self) -> None:
        """Start the master, and wait until it accepts connections."""
        self._start_daemon("master", "salt-master")

    def start_proxy(self, proxy_id: str, options: Mapping[str, Any] | None = None) -> None:
        """Start a proxy minion with an accepted key. ``options`` override its configuration."""
        daemon_dir = self.root / "daemons" / proxy_id
        self._create_accepted_key(proxy_id, daemon_dir / "pki")
        config = {
            "master": "127.0.0.1",
            "master_port": self._ret_port,
            "multiprocessing": False,
            "mine_enabled": False,
        }
        write_yaml(daemon_dir / "proxy", config | self._prepare_daemon(proxy_id) | dict(options or {}))
        self._start_daemon(
            proxy_id, "salt-proxy", "-c", str(daemon_dir), f"--proxyid={proxy_id}", "--disable-keepalive"
        )

    def _minion_config(self, minion_id: str) -> dict[str, Any]:
        return {"id": minion_id, "master": "127.0.0.1", "master_port": self._ret_port, "mine_enabled": False}

    def start_local_minion(
        self,
        minion_id: str,
        options: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        accepted: bool = True,
    ) -> None:
        """
        Start a minion as the current user, for work that needs no host of its own.

        Without ``accepted``, the minion makes its own key, which stays pending on the master.
        """
        daemon_dir = self.root / "daemons" / minion_id
        if accepted:
            self._create_accepted_key(minion_id, daemon_dir / "pki")
        config = self._minion_config(minion_id) | self._prepare_daemon(minion_id) | dict(options or {})
        write_yaml(daemon_dir / "minion", config)
        program = str(shutil.which("salt-minion", path=self.env["PATH"]))
        self._start_daemon(minion_id, program, "-c", str(daemon_dir), "--disable-keepalive", env=env)

    def start_minion(self, host: Host, options: Mapping[str, Any] | None = None) -> None:
        """Start a minion on ``host`` as a systemd service, with Salt's usual folders and an accepted key."""
        host.relay(self._publish_port, self._ret_port)
        self._create_accepted_key(host.name, host.path("/etc/salt/pki/minion"))
        config = self._minion_config(host.name) | self._common_config | dict(options or {})
        write_yaml(host.path("/etc/salt/minion"), config)
        program = shutil.which("salt-minion", path=self.env["PATH"])
        host.write(
            "/etc/systemd/system/salt-minion.service", f"[Service]\nExecStart={program} --disable-keepalive\n"
        )
        host.run("systemctl", "start", "salt-minion")

    def _create_accepted_key(self, minion_id: str, pki_dir: Path) -> None:
        """
        Write a new key pair for a minion, and add it to the master's accepted keys.

        ``auto_accept`` is not used, since any user of this machine could then join and receive pillar.
        """
        key = rsa.generate_private_key(65537, 2048)
        pem = serialization.Encoding.PEM
        public_pem = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        private_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        accepted_key_path = self.root / "daemons" / "master" / "pki" / "minions" / minion_id
        for path, content in (
            (pki_dir / "minion.pem", private_pem),
            (pki_dir / "minion.pub", public_pem),
            (accepted_key_path, public_pem),
        ):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o600)

    def wait_for(self, minions: Sequence[str]) -> None:
        """Wait until every minion answers a job. Raises EstateError on a timeout, or if a daemon dies."""
        pending = set(minions)

        def ping_pending() -> None:
            self._require_daemons_running()
            self._restart_broken_master()
            result = self.run("salt", "-L", ",".join(pending), "test.true", "-t2", "--static", "--out=json")
            with suppress(ValueError):
                pending.difference_update(
                    minion_id for minion_id, reply in json.loads(result.stdout).items() if reply is True
                )
            if pending:
                raise TransientError(f"{', '.join(sorted(pending))} did not answer.")

        try:
            retry_until(Deadline(120 + 10 * len(minions)), ping_pending, longest_pause=1)
        except DeadlineError as error:
            raise EstateError(f"{error}{self._log_tail(min(pending))}") from error

    def _restart_broken_master(self) -> None:
        """
        Restart the master if one of its workers has not started, and so drops every request that it gets.

        A worker of Salt 3008 loads modules in two threads, which now and then race in ``invalidate_caches``.
        """
        log_path = self.root / "logs" / "master.log"
        failure_count = log_path.read_bytes().count(b"worker will be non-functional")
        if failure_count > self._worker_failure_count:
            self._worker_failure_count = failure_count
            self.restart("master")

    def _require_daemons_running(self) -> None:
        for name, daemon in list(self._daemons.items()):
            if daemon.poll() is not None:
                raise EstateError(f"{name} has ended with status {daemon.returncode}.{self._log_tail(name)}")

    def _log_tail(self, name: str) -> str:
        """
        Return the end of a daemon's log, each line after a newline, to append to an error message.

        The last errors before it come first, since Salt logs pages of tracebacks as it exits.
        """
        log_path = self.root / "logs" / f"{name}.log"
        lines = log_path.read_text(errors="replace").splitlines() if log_path.exists() else []
        errors = [line for line in lines[:-15] if line.startswith(("[ERROR", "[CRITICAL"))]
        return "\n".join(["", *errors[-5:], *lines[-15:]])

    def run(self, *argv: str, timeout: float = 300) -> subprocess.CompletedProcess[str]:
        """Run a command such as ``salt-run`` against this site. The caller checks the exit status."""
        return subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=timeout)

    def pid(self, name: str) -> int:
        """Return the id of a daemon's main process."""
        return self._daemons[name].pid

    def stop(self, *names: str) -> None:
        """Kill the daemons with their process groups. A throwaway site needs no clean shutdown."""
        for daemon in [self._daemons.pop(name) for name in names]:
            log.debug("Killing process group %d", daemon.pid)
            with suppress(ProcessLookupError):
                os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait(30)
