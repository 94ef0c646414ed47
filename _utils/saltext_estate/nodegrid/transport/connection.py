"""The connection to a device: opened on demand, used by one job at a time, and kept for the next job."""

from __future__ import annotations

import logging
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
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.waiting import Deadline, retry_until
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
from .login import retry_busy_jump_host
from .session import Session

log = logging.getLogger(__name__)

T = TypeVar("T")


class Connection:
    """
    One device's session, lock and memory file.

    Every method but ``lock``, ``close`` and ``disconnect`` is for use inside ``lock``.
    """

    config: ProxyConfig

    def __init__(
        self,
        cachedir: str | Path,
        device_id: str,
        *,
        forks: bool,
        on_busy_jump_host: Callable[[], None] = lambda: None,
    ) -> None:
        """With ``forks``, jobs run in processes of their own, so a lock file is used as well."""
        self.device_id = device_id
        self._forks = forks
        self.on_busy_jump_host = on_busy_jump_host
        self.memory = DeviceMemory(cachedir, device_id)
        self._folder = self.memory.folder
        self.secrets: set[str] = set()  # the current job's, to be masked in errors and in the log
        self.rollback_timeout = SafetyConfig().rollback_timeout  # the current job's
        self._session: Session | None = None
        self.proxy_pillar: Any = None  # pillar proxy, as the last job had it
        self._resolve: Resolver = None
        self._has_fresh_secrets = False  # whether the current job has looked up the sdb:// values
        self._locks_by_pid: dict[int, tuple[threading.Lock, filelock.BaseFileLock]] = {}
        self._owner_pid = os.getpid()

    @contextmanager
    def lock(
        self, proxy_pillar: Any, resolve: Resolver, *, wait: float | None = None, reload: bool = False
    ) -> Iterator[Connection]:
        """
        Lock the device for one job, and configure the connection from that job's pillar ``proxy``.

        ``wait`` replaces ``proxy:timeouts:busy``. ``reload`` looks up ``sdb://`` values even if pillar is
        unchanged.
        """
        is_unchanged = self.proxy_pillar is not None and proxy_pillar == self.proxy_pillar
        config = self.config if is_unchanged and not reload else pillar.load_proxy(proxy_pillar, resolve)
        with self._acquire_locks(config, config.timeouts.busy if wait is None else wait):
            self.proxy_pillar = to_plain_data(proxy_pillar)
            self._resolve = resolve
            self._has_fresh_secrets = reload or not is_unchanged
            self._set_config(config)
            try:
                yield self
            finally:
                if self._session:
                    self._session.reset(thorough=False)
                self.secrets.clear()

    @contextmanager
    def _acquire_locks(self, config: ProxyConfig, wait: float) -> Iterator[None]:
        # Locks are per process: a fork may have copied the parent's while another thread held them.
        pid = os.getpid()
        if pid not in self._locks_by_pid:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._locks_by_pid.setdefault(pid, (threading.Lock(), filelock.FileLock(self._folder / "lock")))
        thread_lock, file_lock = self._locks_by_pid[pid]
        deadline = Deadline(wait)
        with ExitStack() as stack:
            try:
                if not thread_lock.acquire(timeout=wait):
                    raise filelock.Timeout("")
                stack.callback(thread_lock.release)
                if self._forks:
                    acquire = partial(file_lock.acquire, timeout=0)
                    stack.enter_context(
                        retry_until(deadline, acquire, also_on=(filelock.Timeout,), longest_pause=0.1)
                    )
            except filelock.Timeout as error:
                raise EstateError(
                    f"{config.desired_endpoint}: another job still has the device after {wait:g} s. "
                    "Nothing was sent. See saltutil.running."
                ) from error
            if self._owner_pid != pid and self._session:
                self._session.abandon()
            self._owner_pid = pid
            yield

    def _set_config(self, config: ProxyConfig) -> None:
        """Switch to ``config``. The session is kept only if ``config`` could have opened it."""
        self.config = config
        session = self._session
        if not session or session.config is config:
            return
        has_same_options = session.config.connection_options == config.connection_options
        if has_same_options and session.endpoint in config.endpoints:
            session.config = config
        else:
            log.debug("%s: logging out, because pillar proxy has changed", session.endpoint)
            self.replace_session(None)

    def close(self) -> None:
        """Log out, unless the session belongs to the parent of this fork."""
        if self._session and self._owner_pid == os.getpid():
            self._session.log_out()

    def disconnect(self) -> None:
        """End the connection without sending anything to the device."""
        if self._session:
            self._session.close()

    def replace_session(self, session: Session | None) -> None:
        """Log out of the current session and use ``session`` instead. With None, the next use logs in."""
        if self._session and self._session is not session:
            self._session.log_out()
        self._session = session

    def current_session(self) -> Session | None:
        """Return the open session, or None. This never logs in."""
        if self._session and self._session.prompt.kind == "foreground":  # a console that was not left
            self._session.close()
        return self._session if self._session and self._session.is_open else None

    def get_session(self, timeout: float | None = None) -> Session:
        """Return the open session, logging in first if there is none."""
        session = self.current_session()
        if session:
            return session
        if not self._has_fresh_secrets:
            self._set_config(pillar.load_proxy(self.proxy_pillar, self._resolve))
            self._has_fresh_secrets = True
        self._session = self._log_in(timeout or self.config.timeouts.connect)
        return self._session

    def read_with_reconnect(self, read: Callable[[Session], T]) -> T:
        """Call ``read``, which must change nothing, and call it once more if the connection drops."""
        try:
            return read(self.get_session())
        except PromptTimeoutError:
            raise
        except ConnectionLostError:
            log.debug(
                "%s: the connection dropped during a read, so repeating it", self.config.desired_endpoint
            )
            return read(self.get_session())

    def get_write_session(self) -> Session:
        """Return a session that has just answered, so that a write is not sent into a dead connection."""
        session = self.current_session()
        if session:
            try:
                session.send("", self.config.timeouts.connect)
            except ConnectionLostError as error:
                log_failure(error)
                self.replace_session(None)
        return self.get_session()

    def new_session(self, endpoint: Endpoint, timeout: float, new_password: str | None = None) -> Session:
        """Open another login. The caller must close it, or pass it to ``replace_session``."""
        return retry_busy_jump_host(
            lambda seconds: Session(self.config, endpoint, seconds, self.secrets, new_password),
            timeout,
            self.on_busy_jump_host,
        )

    def clear_login_failures(self) -> None:
        """Forget which logins were refused, so that each gets one more try."""
        self.memory.put("rejected", {})

    def _login_digest(self) -> str:
        """Return the key under which the refused logins of the current configuration are stored."""
        endpoints = [astuple(endpoint) for endpoint in self.config.endpoints]
        return self.memory.digest(self.config.connection_options, endpoints)

    def _log_in(self, timeout: float) -> Session:
        """Log in at the first endpoint that works, skipping those that refused an earlier login."""
        endpoints = self.config.endpoints
        if len(endpoints) > 1:
            ssh.copy_host_key(self.config, endpoints[1], endpoints[0])
        all_rejections = self.memory.get("rejected")
        # These two hold error messages: by the endpoint's position, and by address.
        rejected: dict[str, str] = all_rejections.get(self._login_digest(), {}) if all_rejections else {}
        unreachable: dict[object, str] = {}
        for position, endpoint in enumerate(endpoints):
            if str(position) in rejected or endpoint.address in unreachable:
                log.debug(
                    "%s: skipping login %d of %d, which has failed", endpoint, position + 1, len(endpoints)
                )
                continue
            try:
                session = self.new_session(endpoint, timeout)
            except UnreachableError as error:
                log_failure(error)
                unreachable[endpoint.address] = str(error)
            except LoginRejectedError as error:
                log_failure(error)
                rejected[str(position)] = str(error)
                self.memory.put("rejected", {**all_rejections, self._login_digest(): rejected})
            else:
                self.memory.put("rejected", {self._login_digest(): rejected} if rejected else {})
                return session
        reasons = "\n".join([*unreachable.values(), *dict.fromkeys(rejected.values())])
        if not rejected:
            raise UnreachableError(reasons)
        # A refusal at one address says nothing about the other, which may yet come up.
        error_class = UnreachableError if unreachable else LoginRejectedError
        raise error_class(
            f"{reasons}\nTo avoid locking the account, a refused login is not tried again until pillar "
            "proxy changes or you run nodegrid.reconnect. A factory-fresh unit needs "
            "nodegrid.change_default_password, or salt-run nodegrid.provision."
        )
