"""The ``Host`` that every step receives: its config, its stored records, and access to its cluster."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import salt.loader

from saltext_estate.core import redaction
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.file_sources import FileSources
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import commands, file_io
from saltext_estate.core.net import kube
from saltext_estate.core.plan import ownership
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.waiting import Deadline, retry_until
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
    """The minion that a step runs on. It caches what it derives from pillar, so make one for each job."""

    pillar: Pillar
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    saltenv: str = "base"
    # These two matter only to one of several controllers, and only the runner sets them.
    is_rolling: bool = False  # a runner is at work, and changes one controller at a time
    may_create: bool = False  # no other controller has a cluster

    @classmethod
    def from_opts(
        cls, pillar: Pillar, opts: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
    ) -> Host:
        """Return a host that reads ``salt://`` files from the minion's configured ``saltenv``."""
        return cls(pillar, opts, functions, opts.get("saltenv") or "base")

    def new_recorder(self, dry_run: bool) -> Recorder:
        """Return a recorder for this host's scope."""
        return Recorder(pillar.KEY, self.opts["id"], dry_run)

    def open_ownership(self, dry_run: bool) -> ownership.OwnershipRecord:
        """Read the record of what pillar has driven on this host and, on a controller, in its cluster."""
        return ownership.open_file(self.opts, pillar.KEY, self.opts["id"], dry_run)

    def track_only(self, dry_run: bool, kind: str, is_present_by_name: Mapping[str, bool]) -> None:
        """Record all the declared things of a kind whose step itself removes those that they replace."""
        record = self.open_ownership(dry_run)
        for leftover in record.leftovers({(kind, name): () for name in is_present_by_name}, [kind]):
            record.drop(kind, leftover.name)
        for name, is_present in is_present_by_name.items():
            if is_present or not dry_run:
                record.track(kind, name, "found" if is_present else "created")
        record.save()

    def resolve_sdb(self, address: str) -> Any:
        """Return the value at an ``sdb://`` address."""
        return self.functions["sdb.get"](address)

    @cached_property
    def config(self) -> BringupConfig:
        """Return the validated pillar. Secrets keep their ``sdb://`` addresses until they are needed."""
        config = pillar.load(self.pillar, None)
        if config.is_starlingx and config.system_mode != "duplex" and facts.system_type() == "Standard":
            return config.model_copy(update={"system_mode": "duplex"})
        return config

    @cached_property
    def addresses(self) -> networks.Addresses:
        """Return the addresses that are derived from pillar's subnets."""
        return networks.derive_addresses(self.config)

    @cached_property
    def record(self) -> NodeRecord:
        """Return the stored record of what earlier runs applied, or left unfinished."""
        return NodeRecord(self.config.state_dir)

    @cached_property
    def workload_record(self) -> file_io.StoredRecord:
        """
        Return the stored record of the cluster's workloads, which has two keys.

        ``rolled_out``: each workload's uid and generation, once its rollout was seen to finish.
        ``sdb_paths``: by release, the values that came from ``sdb://``, so that they stay masked later.
        """
        return file_io.StoredRecord(Path(self.config.state_dir, "workloads.json"), 1)

    @cached_property
    def sources(self) -> FileSources:
        """Return the reader for the files that pillar names, on the host or under ``salt://``."""
        return FileSources(self.functions, self.saltenv)

    @cached_property
    def templates(self) -> FileSources:
        """Return a renderer whose Salt functions see this host's pillar. The minion's copy may be stale."""
        opts = {**self.opts, "pillar": self.pillar}
        return FileSources(salt.loader.minion_mods(opts, utils=salt.loader.utils(opts)), self.saltenv)

    @property
    def is_worker(self) -> bool:
        """Return whether ``role`` is ``worker``, or is unset while the controllers are other minions."""
        if self.config.role:
            return self.config.role == "worker"
        return bool(self.config.run and self.opts["id"] not in self.config.run.controller_ids)

    @property
    def controller_ids(self) -> list[str]:
        """Return the minion ids of this controller and its peers."""
        declared = self.config.run.controller_ids if self.config.run else []
        return declared if self.opts["id"] in declared else [self.opts["id"]]

    @property
    def is_first_controller(self) -> bool:
        """Return whether this is the controller that applies what the cluster has only once."""
        return bool(self.controller_ids[0] == self.opts["id"])

    @property
    def has_peers(self) -> bool:
        """Return whether pillar makes this host one of several controllers."""
        return len(self.controller_ids) > 1

    @property
    def is_unlocked(self) -> bool:
        """
        Return whether this is a StarlingX host in service, which no step may touch.

        Pillar is not asked, since a forgotten ``profile`` must not put such a host at risk.
        """
        return facts.UNLOCKED_FLAG.exists()

    @property
    def default_node_name(self) -> str:
        """Return the node name to use if neither pillar nor a running cluster has one."""
        if self.config.is_starlingx and not self.is_worker:
            return "controller-0"
        return socket.gethostname().lower()

    @property
    def permanent_dir(self) -> Path:
        """Return the folder of the last-config file and completed flag: the playbook's ``config_permdir``."""
        return facts.permanent_dir() if self.config.is_starlingx else Path(self.config.state_dir)

    @property
    def scratch_dir(self) -> Path:
        """Return a private folder for locks and temporary files, creating it if needed."""
        folder = Path(self.opts["cachedir"], "estate", "k8s_bringup")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def read_secret(self, key: str, value: Any) -> str:
        """Return a secret's text, resolving ``sdb://``. Errors name it as pillar ``k8s_bringup:KEY``."""

        def reveal(secret: Any) -> str:
            return secrets.read_secret(secret.get_secret_value(), self.resolve_sdb) if secret else ""

        return validation.parse_argument(f"pillar {pillar.KEY}:{key}", reveal, value)

    @cached_property
    def proxies(self) -> dict[str, str]:
        """Return the URLs of the proxies that are set, by variable name, such as ``HTTP_PROXY``."""
        keys = {f"{scheme.upper()}_PROXY": f"docker_{scheme}_proxy" for scheme in ("http", "https")}
        urls = {name: self.read_secret(key, getattr(self.config, key)).strip() for name, key in keys.items()}
        return {name: url for name, url in urls.items() if url}

    @property
    def proxy_passwords(self) -> list[str]:
        """Return the passwords in the proxies' URLs, both encoded and decoded, for masking."""
        passwords = [password for url in self.proxies.values() for password in redaction.url_passwords(url)]
        return [*passwords, *map(unquote, passwords)]

    def run_exclusively(
        self, argv: Sequence[str | Path], timeout: float, **options: Any
    ) -> commands.CommandResult:
        """
        Run kubeadm or Helm under a lock that the program itself holds.

        A killed job leaves its program running, and the next one must wait for it to end.
        """
        if not commands.find_program(str(argv[0])):  # so that the error names the program, and not flock
            return commands.run(argv, timeout, **options)
        return commands.run(["flock", self.scratch_dir / "program.lock", *argv], timeout, **options)

    def wait_for_orphaned_program(self, timeout: float) -> None:
        """Wait until any kubeadm or Helm that a killed job left running has ended."""
        try:
            self.run_exclusively(["true"], timeout)
        except commands.CommandTimeoutError as error:
            raise EstateError(f"An earlier run's kubeadm or helm still runs after {timeout:g} s.") from error

    @contextmanager
    def connect_api(self) -> Iterator[kube.KubeClient]:
        """Yield a client for this host's API server, as the administrator and without any proxy."""
        with kube.connect(ADMIN_CONF, direct=True) as client:
            yield client

    def is_api_ready(self) -> bool:
        """Return whether the API server reports ready right now."""
        try:
            with self.connect_api() as api:
                return bool(api.request("GET", "/readyz"))
        except EstateError as error:
            log_failure(error)
            return False

    def retry_transient(self, attempt: Callable[[], T], also_on: tuple[type[Exception], ...] = ()) -> T:
        """Call ``attempt``, and retry transient errors and those in ``also_on`` for ``timeouts:api``."""
        return retry_until(Deadline(self.config.timeouts.api), attempt, also_on=also_on, longest_pause=1)
