"""What is remembered about a device between jobs, forks and restarts. It holds no secret in clear."""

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
    A JSON file with these keys, each optional. Losing it costs a repeated write or login, or
    the chance to resume.

    ``salt``: for the digests. ``facts``: the last grains. ``rejected``: digest of a login
    configuration -> position of a refused endpoint -> the message. ``written``: digest of a field
    that the device does not export -> digest of what we wrote. ``licenses``: digest of a key ->
    digests of the rows that the licence table had with it. ``upgrade``: a flash that is not yet verified,
    with the masked settings from before it. ``provisioning``: a new unit that is not yet finished.
    ``transaction``: when one that may be unconfirmed began, and its timer. ``named``: a runner was aimed at
    this id, which the master knows from nowhere else.
    """

    def __init__(self, cachedir: str | Path, device_id: str) -> None:
        self.folder = Path(cachedir, "estate", "nodegrid", quote(device_id, safe=""))
        self._path = self.folder / "memory.json"
        self._digests: dict[bytes, str] = {}

    def get(self, key: str) -> dict[str, Any]:
        return dict(read_cache(self._path, VERSION).get(key, {}))

    def put(self, key: str, value: Any) -> None:
        """The caller holds the device's lock."""
        content = read_cache(self._path, VERSION)
        if content.get(key, {}) != value:
            write_document(self._path, VERSION, {**content, key: value})

    def digest(self, *parts: object) -> str:
        """Salted and slow, because the parts may include a password."""
        salt = read_cache(self._path, VERSION).get("salt")
        if not salt:
            self.put("salt", salt := secrets.token_hex(16))
        data = json.dumps([salt, *parts]).encode()
        quick = hashlib.sha256(data).digest()
        if quick not in self._digests:
            self._digests[quick] = hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
        return self._digests[quick]
