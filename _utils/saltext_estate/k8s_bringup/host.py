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

from ..core import commands, config, kube, records, redaction, secrets
from ..core.errors import EstateError
from ..core.http import Transient
from ..core.pillars import Pillar
from ..core.sources import Sources
from ..core.waiting import Deadline, retry
from . import networks, pillar
from .config import BringupConfig
from .record import Record
from .starlingx import facts

T = TypeVar("T")

KUBERNETES = Path("/etc/kubernetes")
ADMIN_CONF = KUBERNETES / "admin.conf"
PKI = KUBERNETES / "pki"

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
NO_PROXIES = dict.fromkeys(_PROXY_VARIABLES, "")


@dataclass
class Host:
    pillar: Pillar
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"

    @classmethod
    def of(cls, pillar: Pillar, opts: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Host:
        return cls(pillar, opts, functions, opts.get("saltenv") or "base")

    def resolve(self, address: str) -> Any:
        return self.functions["sdb.get"](address)

    @cached_property
    def wanted(self) -> BringupConfig:
        """Secrets keep their ``sdb://`` addresses until they are needed."""
        given = pillar.load(self.pillar, None)
        if given.starlingx and given.system_mode != "duplex" and facts.system_type() == "Standard":
            return given.model_copy(update={"system_mode": "duplex"})
        return given

    @cached_property
    def addresses(self) -> networks.Addresses:
        return networks.addresses(self.wanted)

    @cached_property
    def record(self) -> Record:
        return Record(self.wanted.state_dir)

    @cached_property
    def workloads(self) -> records.Record:
        """
        ``rolled_out``: each workload's uid and generation, once its rollout was seen to finish.
        ``sdb_paths``: by release, the values that came from ``sdb://``, so that they stay masked as old ones.
        """
        return records.Record(Path(self.wanted.state_dir, "workloads.json"), 1)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.functions, self.saltenv)

    @property
    def is_worker(self) -> bool:
        role, run = self.wanted.role, self.wanted.run
        return role == "worker" if role else bool(run and run.controller != self.opts["id"])

    @property
    def is_unlocked(self) -> bool:
        """Whatever the pillar says, since a forgotten ``profile`` must not expose such a host."""
        return facts.UNLOCKED.exists()

    @property
    def default_name(self) -> str:
        return (
            "controller-0" if self.wanted.starlingx and not self.is_worker else socket.gethostname().lower()
        )

    @property
    def permanent(self) -> Path:
        """The playbook's ``config_permdir``."""
        return facts.permanent() if self.wanted.starlingx else Path(self.wanted.state_dir)

    @property
    def scratch(self) -> Path:
        folder = Path(self.opts["cachedir"], "estate", "k8s_bringup")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def secret(self, key: str, given: Any) -> str:
        """``key`` is below our pillar key."""
        return config.argument(
            f"pillar {pillar.KEY}:{key}",
            lambda one: secrets.read(one.get_secret_value(), self.resolve) if one else "",
            given,
        )

    @cached_property
    def proxies(self) -> dict[str, str]:
        """By the name of the variable, such as ``HTTP_PROXY``."""
        keys = {f"{scheme.upper()}_PROXY": f"docker_{scheme}_proxy" for scheme in ("http", "https")}
        found = {name: self.secret(key, getattr(self.wanted, key)).strip() for name, key in keys.items()}
        return {name: url for name, url in found.items() if url}

    @property
    def proxy_passwords(self) -> list[str]:
        passwords = [password for url in self.proxies.values() for password in redaction.url_passwords(url)]
        return [*passwords, *map(unquote, passwords)]

    def run_alone(self, argv: Sequence[str | Path], timeout: float, **options: Any) -> commands.Done:
        """A killed job leaves its program running. That holds this lock, so the next one waits for it."""
        if not commands.find(str(argv[0])):
            return commands.run(argv, timeout, **options)
        return commands.run(["flock", self.scratch / "program.lock", *argv], timeout, **options)

    def wait_for_leftover(self, timeout: float) -> None:
        try:
            self.run_alone(["true"], timeout)
        except commands.TimedOut:
            raise EstateError(f"An earlier run's kubeadm or helm still runs after {timeout:g} s.") from None

    @contextmanager
    def api(self) -> Iterator[kube.Kube]:
        with kube.connected(ADMIN_CONF, direct=True) as client:
            yield client

    def api_answers(self) -> bool:
        with suppress(EstateError), self.api() as api:
            return bool(api.request("GET", "/readyz"))
        return False

    def patiently(self, attempt: Callable[[], T], *also: type[Exception]) -> T:
        return retry(attempt, (Transient, *also), Deadline(self.wanted.timeouts.api), longest_pause=1)
