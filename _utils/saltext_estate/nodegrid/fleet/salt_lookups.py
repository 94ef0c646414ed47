"""The ``salt://`` files and ``sdb://`` secrets of many devices. Salt's clients are not made for threads."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import salt.fileclient
import salt.loader
import salt.utils.sdb

from saltext_estate.core import cancellation
from saltext_estate.core.config import secrets
from saltext_estate.core.runtime.pillar_loader import Pillar


class SaltLookups:
    """Each is made once, in one thread of their own."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = dict(opts)
        self._known: dict[str, Any] = {}
        self._thread, self._lock = ThreadPoolExecutor(1), threading.Lock()

    def _once(self, look_up: Callable[[], Any], *key: object) -> Any:
        name = json.dumps(key, default=str)
        with self._lock:
            if name not in self._known:
                self._known[name] = self._thread.submit(look_up)
        while wait([self._known[name]], cancellation.POLL_INTERVAL).not_done:
            cancellation.raise_if_cancelled()
        return self._known[name].result()

    @cached_property
    def _utils(self) -> Any:
        return salt.loader.utils(self._opts)

    def resolve_secret(self, pillar: Pillar, address: str) -> Any:
        """As on a proxy, a profile is in the daemon's configuration or in the device's pillar."""
        profile = address.removeprefix(secrets.SDB_PREFIX).partition("/")[0]
        own = {profile: pillar[profile]} if profile in pillar else {}
        return self._once(
            lambda: salt.utils.sdb.sdb_get(address, {**self._opts, "pillar": own}, self._utils), address, own
        )

    def cache_file(self, url: str, saltenv: str) -> Any:
        def fetch() -> Any:
            with salt.fileclient.get_file_client(self._opts) as client:
                return client.cache_file(url, saltenv)

        return self._once(fetch, url, saltenv)
