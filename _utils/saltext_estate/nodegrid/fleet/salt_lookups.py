"""Fetch ``salt://`` files and ``sdb://`` secrets for worker threads."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import salt.fileclient
import salt.loader
import salt.utils.sdb

from saltext_estate.core import cancellation
from saltext_estate.core.config import secrets
from saltext_estate.core.runtime.pillar_loader import Pillar


class SaltLookups:
    """Makes each lookup once, in a single thread of its own, because Salt's clients are not thread-safe."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = dict(opts)
        self._futures: dict[str, Future[Any]] = {}
        self._executor = ThreadPoolExecutor(1)
        self._lock = threading.Lock()

    def _run_once(self, look_up: Callable[[], Any], *key_parts: object) -> Any:
        """Return the result of the first lookup with this key. The wait for it can be cancelled."""
        key = json.dumps(key_parts, default=str)
        with self._lock:
            if key not in self._futures:
                self._futures[key] = self._executor.submit(look_up)
        while wait([self._futures[key]], cancellation.POLL_INTERVAL).not_done:
            cancellation.raise_if_cancelled()
        return self._futures[key].result()

    @cached_property
    def _salt_utils(self) -> Any:
        return salt.loader.utils(self._opts)

    def resolve_secret(self, pillar: Pillar, address: str) -> Any:
        """Return an ``sdb://`` value. As on a proxy, its profile is in the Salt options or in ``pillar``."""
        profile = address.removeprefix(secrets.SDB_PREFIX).partition("/")[0]
        profile_pillar = {profile: pillar[profile]} if profile in pillar else {}

        def look_up() -> Any:
            return salt.utils.sdb.sdb_get(address, {**self._opts, "pillar": profile_pillar}, self._salt_utils)

        return self._run_once(look_up, address, profile_pillar)

    def cache_file(self, url: str, saltenv: str) -> Any:
        """Copy a file to Salt's cache and return its path there, as ``cp.cache_file`` does."""

        def fetch() -> Any:
            with salt.fileclient.get_file_client(self._opts) as client:
                return client.cache_file(url, saltenv)

        return self._run_once(fetch, url, saltenv)
