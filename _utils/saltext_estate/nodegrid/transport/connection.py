"""The one connection to a device: opened on demand, held by one job at a time, and kept for the next."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import filelock

from saltext_estate.core.config.secrets import Resolver
from saltext_estate.core.config.validation import to_plain_data
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.config import Endpoint, ProxyConfig, SafetyConfig
from saltext_estate.nodegrid.errors import (
    ConnectionLostError,
    LoginRejectedError,
    PromptTimeoutError,
    UnreachableError,
)
from saltext_estate.nodegrid.memory import DeviceMemory

from . import ssh
from .session import Session

T = TypeVar("T")


class Connection:
    """Every method but ``hold``, ``close`` and ``drop`` is for use inside ``hold``."""

    config: ProxyConfig

    def __init__(self, cachedir: str | Path, device_id: str, *, forks: bool) -> None:
        """With ``forks``, jobs run in processes of their own, and take turns by a lock file."""
        self._forks = forks
        self.memory = DeviceMemory(cachedir, device_id)
        self._folder = self.memory.folder
        self.secrets: set[str] = set()  # this job's, to keep out of what is quoted from the device
        self.rollback_timeout = SafetyConfig().rollback_timeout  # this job's
        self._session: Session | None = None
        self.proxy_pillar: Any = None  # pillar proxy, as the last job had it
        self._resolve: Resolver = None
        self._loaded = False  # whether this hold has looked the secrets up
        self._locks: dict[int, tuple[threading.Lock, filelock.BaseFileLock]] = {}
        self._owner = os.getpid()

    @contextmanager
    def lock(
        self, source: Any, resolve: Resolver, *, wait: float | None = None, reload: bool = False
    ) -> Iterator[Connection]:
        """Have the device to ourselves, as pillar ``proxy`` (``source``) now describes it."""
        known = self.proxy_pillar is not None and source == self.proxy_pillar
        config = self.config if known and not reload else pillar.load_proxy(source, resolve)
        with self._locked(config, config.timeouts.busy if wait is None else wait):
            self.proxy_pillar, self._resolve, self._loaded = (
                to_plain_data(source),
                resolve,
                reload or not known,
            )
            self._configure(config)
            try:
                yield self
            finally:
                if self._session:
                    self._session.reset(thorough=False)
                self.secrets.clear()

    @contextmanager
    def _locked(self, config: ProxyConfig, wait: float) -> Iterator[None]:
        # Locks are per process: a fork may have copied the parent's while another thread held them.
        pid = os.getpid()
        if pid not in self._locks:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._locks.setdefault(pid, (threading.Lock(), filelock.FileLock(self._folder / "lock")))
        between_threads, between_processes = self._locks[pid]
        deadline = Deadline(wait)
        with ExitStack() as held:
            try:
                if not between_threads.acquire(timeout=wait):
                    raise filelock.Timeout("")
                held.callback(between_threads.release)
                if self._forks:
                    take = partial(between_processes.acquire, timeout=0)
                    held.enter_context(retry(take, filelock.Timeout, deadline, longest_pause=0.1))
            except filelock.Timeout:
                raise EstateError(
                    f"{config.desired_endpoint}: another job still has the device after {wait:g} s. Nothing was sent. "
                    "See saltutil.running."
                ) from None
            if self._owner != pid and self._session:
                self._session.abandon()
            self._owner = pid
            yield

    def _configure(self, config: ProxyConfig) -> None:
        self.config = config
        if (session := self._session) and session.config is not config:
            if (
                session.config.connection_options == config.connection_options
                and session.endpoint in config.endpoints
            ):
                session.config = config
            else:
                self.replace_session(None)

    def close(self) -> None:
        if self._session and self._owner == os.getpid():
            self._session.log_out()

    def disconnect(self) -> None:
        """Close without a word to the device."""
        if self._session:
            self._session.close()

    def replace_session(self, session: Session | None) -> None:
        if self._session and self._session is not session:
            self._session.log_out()
        self._session = session

    def current_session(self) -> Session | None:
        return self._session if self._session and self._session.is_open else None

    def get_session(self, timeout: float | None = None) -> Session:
        if session := self.current_session():
            return session
        if not self._loaded:
            self._configure(pillar.load_proxy(self.proxy_pillar, self._resolve))
            self._loaded = True
        self._session = self._log_in(timeout or self.config.timeouts.connect)
        return self._session

    def read_with_reconnect(self, work: Callable[[Session], T]) -> T:
        """Run something that changes nothing, once more if the connection ends under it."""
        try:
            return work(self.get_session())
        except PromptTimeoutError:
            raise
        except ConnectionLostError:
            return work(self.get_session())

    def get_write_session(self) -> Session:
        """A session that has just answered, so that a write is not lost to a connection long dead."""
        if session := self.current_session():
            try:
                session.send("", self.config.timeouts.connect)
            except ConnectionLostError:
                self.replace_session(None)
        return self.get_session()

    def new_session(self, endpoint: Endpoint, timeout: float, new_password: str | None = None) -> Session:
        """A second login, which is the caller's to close or hand to ``adopt``."""
        return Session(self.config, endpoint, timeout, self.secrets, new_password)

    def clear_login_failures(self) -> None:
        """Allow refused credentials one more try."""
        self.memory.put("rejected", {})

    def _login_digest(self) -> str:
        return self.memory.digest(
            self.config.connection_options, [astuple(one) for one in self.config.endpoints]
        )

    def _log_in(self, timeout: float) -> Session:
        endpoints = self.config.endpoints
        if len(endpoints) > 1:
            ssh.copy_host_key(self.config, endpoints[1], endpoints[0])
        everything = self.memory.get("rejected")
        rejected: dict[str, str] = everything.get(self._login_digest(), {}) if everything else {}
        unreachable: dict[object, str] = {}
        for position, endpoint in enumerate(endpoints):
            if str(position) in rejected or endpoint.address in unreachable:
                continue
            try:
                session = self.new_session(endpoint, timeout)
            except UnreachableError as err:
                unreachable[endpoint.address] = str(err)
            except LoginRejectedError as err:
                rejected[str(position)] = str(err)
                self.memory.put("rejected", {**everything, self._login_digest(): rejected})
            else:
                self.memory.put("rejected", {self._login_digest(): rejected} if rejected else {})
                return session
        reasons = "\n".join([*unreachable.values(), *dict.fromkeys(rejected.values())])
        if not rejected:
            raise UnreachableError(reasons)
        # A refusal at one address says nothing about the other, which may yet come up.
        raise (UnreachableError if unreachable else LoginRejectedError)(
            f"{reasons}\nTo avoid the device's lockout, what it refused is not tried again until pillar "
            "proxy changes or you run nodegrid.reconnect. A factory-fresh unit needs "
            "nodegrid.change_default_password."
        )
