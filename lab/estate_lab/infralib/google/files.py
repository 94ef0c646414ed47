"""A bucket as a job's own tools reach it."""

from __future__ import annotations

import threading

from .storage import Blob, Bucket


class Files:
    def __init__(self, bucket: Bucket, guard: threading.Lock) -> None:
        self._bucket, self._guard = bucket, guard

    def keys(self, prefix: str) -> list[str]:
        with self._guard:
            return [key for key in self._bucket.objects if key.startswith(prefix)]

    def read(self, key: str) -> bytes | None:
        with self._guard:
            return found.data if (found := self._bucket.objects.get(key)) else None

    def write(self, key: str, data: bytes) -> None:
        with self._guard:
            self._bucket.write(key, Blob(data))
