"""One step's view of a host: what it should be, and the way to its cluster."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from saltext_estate.core import redaction
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.file_sources import FileSources
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, file_io
from saltext_estate.core.net import kube
from saltext_estate.core.net.http import TransientError
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup import pillar
from saltext_estate.k8s_bringup.config import BringupConfig, networks
from saltext_estate.k8s_bringup.starlingx import facts

from .record import NodeRecord

T = TypeVar("T")

KUBERNETES_DIR = Path("/etc/kubernetes")
ADMIN_CONF = KUBERNETES_DIR / "admin.conf"
PKI_DIR = KUBERNETES_DIR / "pki"

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
EMPTY_PROXY_ENV = dict.fromkeys(_PROXY_VARIABLES, "")


@dataclass
class Host:
    pillar: Pillar
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"

    @classmethod
    def from_opts(
        cls, pillar: Pillar, opts: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
    ) -> Host:
        return cls(pillar, opts, functions, opts.get("saltenv") or "base")

    def resolve_sdb(self, address: str) -> Any:
        return self.functions["sdb.get"](address)

    @cached_property
    def config(self) -> BringupConfig:
        """Secrets keep their ``sdb://`` addresses until they are needed."""
        given = pillar.load(self.pillar, None)
        if given.starlingx and given.system_mode != "duplex" and facts.system_type() == "Standard":
            return given.model_copy(update={"system_mode": "duplex"})
        return given

    @cached_property
    def addresses(self) -> networks.Addresses:
        return networks.derive_addresses(self.config)

    @cached_property
    def record(self) -> NodeRecord:
        return NodeRecord(self.config.state_dir)

    @cached_property
    def workload_record(self) -> file_io.StoredRecord:
        """
        ``rolled_out``: each workload's uid and generation, once its rollout was seen to finish.
        ``sdb_paths``: by release, the values that came from ``sdb://``, so that they stay masked as old ones.
        """
        return file_io.StoredRecord(Path(self.config.state_dir, "workloads.json"), 1)

    @cached_property
    def sources(self) -> FileSources:
        return FileSources(self.functions, self.saltenv)

    @property
    def is_worker(self) -> bool:
        role, run = self.config.role, self.config.run
        return role == "worker" if role else bool(run and run.controller != self.opts["id"])

    @property
    def is_unlocked(self) -> bool:
        """Whatever the pillar says, since a forgotten ``profile`` must not expose such a host."""
        return facts.UNLOCKED_FLAG.exists()

    @property
    def default_node_name(self) -> str:
        return (
            "controller-0" if self.config.starlingx and not self.is_worker else socket.gethostname().lower()
        )

    @property
    def permanent_dir(self) -> Path:
        """The playbook's ``config_permdir``."""
        return facts.permanent_dir() if self.config.starlingx else Path(self.config.state_dir)

    @property
    def scratch_dir(self) -> Path:
        folder = Path(self.opts["cachedir"], "estate", "k8s_bringup")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def read_secret(self, key: str, given: Any) -> str:
        """``key`` is below our pillar key."""
        return validation.parse_argument(
            f"pillar {pillar.KEY}:{key}",
            lambda one: secrets.read_secret(one.get_secret_value(), self.resolve_sdb) if one else "",
            given,
        )

    @cached_property
    def proxies(self) -> dict[str, str]:
        """By the name of the variable, such as ``HTTP_PROXY``."""
        keys = {f"{scheme.upper()}_PROXY": f"docker_{scheme}_proxy" for scheme in ("http", "https")}
        found = {name: self.read_secret(key, getattr(self.config, key)).strip() for name, key in keys.items()}
        return {name: url for name, url in found.items() if url}

    @property
    def proxy_passwords(self) -> list[str]:
        passwords = [password for url in self.proxies.values() for password in redaction.url_passwords(url)]
        return [*passwords, *map(unquote, passwords)]

    def run_exclusively(
        self, argv: Sequence[str | Path], timeout: float, **options: Any
    ) -> commands.CommandResult:
        """A killed job leaves its program running. That holds this lock, so the next one waits for it."""
        if not commands.find_program(str(argv[0])):
            return commands.run(argv, timeout, **options)
        return commands.run(["flock", self.scratch_dir / "program.lock", *argv], timeout, **options)

    def wait_for_orphaned_program(self, timeout: float) -> None:
        try:
            self.run_exclusively(["true"], timeout)
        except commands.CommandTimeoutError:
            raise EstateError(f"An earlier run's kubeadm or helm still runs after {timeout:g} s.") from None

    @contextmanager
    def connect_api(self) -> Iterator[kube.KubeClient]:
        with kube.connect(ADMIN_CONF, direct=True) as client:
            yield client

    def is_api_ready(self) -> bool:
        with suppress(EstateError), self.connect_api() as api:
            return bool(api.request("GET", "/readyz"))
        return False

    def retry_transient(self, attempt: Callable[[], T], *also: type[Exception]) -> T:
        return retry(attempt, (TransientError, *also), Deadline(self.config.timeouts.api), longest_pause=1)
