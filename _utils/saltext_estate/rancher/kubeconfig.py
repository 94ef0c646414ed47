"""Keeps a kubeconfig good. Each one that Rancher makes has a new token, so none is asked for without need."""

from __future__ import annotations

import stat
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from saltext_estate.core import hashing
from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io, locks
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan.edits import Edits

from . import clusters
from .client import NotYet, RancherClient, wait
from .manager import Manager

_VERSION = 1
_MINTING = timedelta(minutes=5)  # how long after its request a token can have been made, on a skewed clock


class _Content(NamedTuple):
    host: str | None
    cluster: str  # its id
    token: str | None  # only the name. With kubeconfig-generate-token off, there is none.


def _read(text: str, name: str, path: object) -> _Content:
    """Refuses a file that holds anything else, such as the user's own ``~/.kube/config``."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        content = safe_yaml.parse_mapping(text, str(path))
        servers = {one["name"]: one["cluster"]["server"] for one in content["clusters"]}
        (user,) = content["users"]
        if "/k8s/clusters/" in servers[name] and all(f"{one}-".startswith(f"{name}-") for one in servers):
            token = user["user"].get("token", "").partition(":")[0] or None
            return _Content(urlsplit(servers[name]).hostname, servers[name].rpartition("/")[2], token)
    raise InputError(f"{path} is not Rancher's kubeconfig for {name} alone, so it is left as it is.")


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _why_stale(server: RancherClient, content: _Content, cluster: str | None) -> str:
    if content.token == server.access_key:
        raise InputError("This kubeconfig holds the API key, so it is left as it is.")
    if content.cluster != cluster:
        if content.host not in {
            urlsplit(url).hostname for url in (server.access.url, server.setting("server-url"))
        }:
            raise InputError(
                f"This kubeconfig is for another Rancher, {content.host}, so it is left as it is."
            )
        return "for an earlier cluster"
    if not content.token:
        return ""
    token = server.get(f"/v3/tokens/{content.token}", absent=(403, 404))
    if not token or token.get("expired") or token.get("enabled") is False:
        return "no longer valid"
    if not token.get("expiresAt"):
        return ""
    end = _time(token["expiresAt"])
    margin = min(timedelta(server.access.renew_days), (end - _time(token["created"])) / 3)
    return f"valid until {token['expiresAt']}" if end - margin < datetime.now(timezone.utc) else ""


class _Keeper:
    """By its record, the next run revokes what a killed one has left: the old token, or a new unsaved one."""

    def __init__(self, server: RancherClient, name: str, path: Path) -> None:
        self._server, self._name, self._path = server, name, path
        self.record = server.cache / f"kubeconfig-{hashing.sha256_hex(bytes(path))[:16]}.json"

    def content(self) -> _Content | None:
        text = file_io.read_text(self._path, str(self._path)) if self._path.exists() else ""
        return _read(text, self._name, self._path) if text.strip() else None

    def _tokens(self) -> dict[str, str]:
        rows = self._server.rows("/v3/tokens")
        return {row["id"]: row["created"] for row in rows if row["id"].startswith("kubeconfig-")}

    def settle(self, edits: Edits) -> None:
        if not (record := file_io.read_cache(self.record, _VERSION)):
            return
        content, doomed = self.content(), [record["old"]]
        if (own := content and content.token) == record["old"] or not own:
            # Two could be the user's own as well, so then neither is touched.
            new = [
                name
                for name, created in self._tokens().items()
                if name not in record["before"] and abs(_time(created) - _time(record["at"])) < _MINTING
            ]
            doomed = new if len(new) == 1 else []
            if len(new) > 1:
                edits.warnings.append(f"One of the tokens {', '.join(new)} may be unused.")
        for name in filter(None, doomed):
            edits.do(f"token {name}", "valid", "revoked", partial(self._revoke, name))
        if not edits.test:
            self.record.unlink()

    def _revoke(self, name: str) -> None:
        try:
            self._server.call("DELETE", f"/v3/tokens/{name}")
        except ApiError as err:
            if err.status not in (403, 404):
                raise

    def renew(self, cluster: str, edits: Edits) -> None:
        def attempt() -> None:
            self.settle(edits)
            old, now = self.content(), datetime.now(timezone.utc).isoformat()
            file_io.write_document(
                self.record, _VERSION, {"old": old and old.token, "before": list(self._tokens()), "at": now}
            )
            try:
                answer = self._server.call(
                    "POST", f"/v3/clusters/{cluster}", params={"action": "generateKubeconfig"}
                )
            except ApiError as err:
                self.record.unlink()
                raise NotYet(str(err)) if err.status in (403, 404) else err from None
            try:
                _read(answer["config"], self._name, "Rancher's answer")
                file_io.write_atomic(self._path.resolve(), answer["config"].encode())
            except EstateError:
                self.settle(Edits(test=False))
                raise

        wait(attempt, self._server.access.timeouts.api, UnknownOutcomeError)


def managed(manager: Manager, name: str, given: str | None, edits: Edits) -> None:
    if not (place := given or manager.declared(name).kubeconfig) or not str(place).startswith("/"):
        raise InputError(f"path: need an absolute one, here or in pillar rancher:clusters:{name}:kubeconfig.")
    server, path = manager.client, Path(place)
    found = clusters.find(server, name) if edits.test else clusters.need(server, name)
    server.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    keeper, cluster = _Keeper(server, name, path), found.id if found else None
    busy = "Another job is still renewing a kubeconfig."
    with locks.file_lock(server.cache / "kubeconfig.lock", 3 * server.access.timeouts.api, busy):
        keeper.settle(edits)
        content = keeper.content()
        if not content or (reason := _why_stale(server, content, cluster)):
            edits.do(
                str(path),
                reason if content else None,
                "a new one",
                lambda: keeper.renew(str(cluster), edits),
            )
            if edits.test and content and content.token:
                edits.do(f"token {content.token}", "valid", "revoked")
            keeper.settle(edits)
        elif (mode := stat.S_IMODE(path.stat().st_mode)) != 0o600:
            edits.do(f"mode of {path}", f"{mode:04o}", "0600", lambda: path.chmod(0o600))
