"""The cache file that remembers a device between jobs, forks and restarts. It holds no secret in clear."""

from __future__ import annotations

import hashlib
import json
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import quote

from saltext_estate.core.host.file_io import read_cache, write_document

VERSION = 1


class DeviceMemory:
    """
    One device's ``memory.json``. Losing it costs a repeated write or login, or the chance to resume.

    Each of its keys is optional:

    - ``salt``: the salt of the digests.
    - ``facts``: the last grains.
    - ``rejected``: digest of a login configuration -> position of a refused endpoint -> the error message.
    - ``written``: digest of a field that the device does not export -> digest of the value written to it.
    - ``licenses``: digest of a key -> digests of the licence table's rows once that key was installed.
    - ``upgrade``: a flash that is not yet verified, with the masked settings from before it.
    - ``provisioning``: a new unit whose provisioning has not finished.
    - ``transaction``: the start time and timer of a transaction that may be unconfirmed.
      Both are None if they are not known.
    - ``console_logins``: the ports whose equipment a job may have left logged in.
    - ``console_rejected``: a port and a password's key -> digest of the credentials that it refused.
    - ``named``: a runner was given this id, which the master knows from nowhere else.
    """

    def __init__(self, cachedir: str | Path, device_id: str) -> None:
        self.folder = Path(cachedir, "estate", "nodegrid", quote(device_id, safe=""))
        self._path = self.folder / "memory.json"
        self._digest_cache: dict[bytes, str] = {}

    def _read(self) -> dict[str, Any]:
        """Return the file's content, with what an earlier release stored moved to today's keys."""
        content = read_cache(self._path, VERSION)
        # That release recorded only a password rotation's transaction, and neither its start nor its timer.
        if content.pop("rotation", None):
            content["transaction"] = {"began": None, "timer": None}
        return content

    def get(self, key: str) -> dict[str, Any]:
        """Return the mapping that is stored under ``key``, or an empty one."""
        return dict(self._read().get(key, {}))

    def put(self, key: str, value: Any) -> None:
        """Store ``value`` under ``key``. The caller must hold the device's lock."""
        content = self._read()
        if content.get(key, {}) != value:
            write_document(self._path, VERSION, {**content, key: value})

    def digest(self, *parts: object) -> str:
        """Return a digest of ``parts``. It is salted and slow, because they may include a password."""
        salt = self._read().get("salt")
        if not salt:
            salt = secrets.token_hex(16)
            self.put("salt", salt)
        data = json.dumps([salt, *parts]).encode()
        cache_key = hashlib.sha256(data).digest()
        if cache_key not in self._digest_cache:
            digest = hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16)
            self._digest_cache[cache_key] = digest.hex()
        return self._digest_cache[cache_key]
