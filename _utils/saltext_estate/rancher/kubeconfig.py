"""
Keeps a cluster's kubeconfig file valid.

Rancher creates a new token with every kubeconfig, so one is requested only when it is needed.
"""

from __future__ import annotations

import logging
import stat
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from saltext_estate.core import hashing
from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.host import file_io, locks
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder

from .client import FORBIDDEN_OR_NOT_FOUND, RancherClient, poll
from .lookup import find_cluster, require_cluster
from .manager import Manager
from .removal.tracking import KUBECONFIG, track_kubeconfig

log = logging.getLogger(__name__)

# A plan that renews a kubeconfig also allows revoking whichever token that leaves over, even after a kill.
_REVOCATION = {"token": "revoked"}
_RECORD_VERSION = 1
# How far a token's creation time can be from the time of its request, allowing for clock skew.
_CREATION_WINDOW = timedelta(minutes=5)


class KubeconfigSummary(NamedTuple):
    """The parts of a kubeconfig that decide whether it needs renewal. None of them is a secret."""

    host: str | None
    cluster_id: str
    token_name: str | None  # None if Rancher's setting kubeconfig-generate-token is off


def ensure_kubeconfig(manager: Manager, name: str, path_argument: str | None, recorder: Recorder) -> None:
    """Keep a valid kubeconfig for the cluster ``name`` at ``path_argument``, or at the path in pillar."""
    configured_path = path_argument or manager.declared_cluster(name).kubeconfig
    if not configured_path or not str(configured_path).startswith("/"):
        raise InputError(
            f"path: need an absolute path, here or in pillar rancher:clusters:{name}:kubeconfig."
        )
    client = manager.client
    path = Path(configured_path)
    cluster = find_cluster(client, name) if recorder.dry_run else require_cluster(client, name)
    cluster_id = cluster.id if cluster else None
    client.cache_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = KubeconfigFile(client, name, path)
    busy_message = "Another job is still renewing a kubeconfig."
    with locks.file_lock(
        client.cache_folder / "kubeconfig.lock", 3 * client.access.timeouts.api, busy_message
    ):
        file.revoke_leftover_token(recorder)
        summary = file.read()
        stale_reason = _stale_reason(client, summary, cluster_id) if summary else None
        if not path_argument:
            track_kubeconfig(manager.open_ownership(name, recorder.dry_run), path, exists=bool(summary))
        if summary and not stale_reason:
            log.debug("The kubeconfig %s is still valid", path)
            mode = stat.S_IMODE(path.stat().st_mode)
            if mode != 0o600:
                attributes = {f"mode of {path}": describe_change(f"{mode:04o}", "0600")}
                recorder.update(KUBECONFIG, str(path), attributes, lambda: path.chmod(0o600))
            return
        log.debug("The kubeconfig %s needs renewal: it is %s", path, stale_reason or "missing")
        renewal = recorder.describe(
            Action.UPDATE if summary else Action.CREATE,
            KUBECONFIG,
            str(path),
            {"": describe_change(stale_reason, "a new one")},
            desired={"": "renewed", **_REVOCATION},
            path=[str(path)],
        )
        recorder.apply(renewal, lambda: file.renew(str(cluster_id), recorder))
        if recorder.dry_run and summary and summary.token_name:
            recorder.apply(file.describe_revocation(recorder, summary.token_name))
        file.revoke_leftover_token(recorder)


def delete_with_cluster(manager: Manager, name: str, path: Path, recorder: Recorder) -> None:
    """Delete a deleted cluster's kubeconfig, and revoke its token. A file that holds anything else stays."""
    client = manager.client
    file = KubeconfigFile(client, name, path)
    summary = None
    with suppress(InputError):
        summary = file.read()
    if summary and summary.token_name != client.access_key and _is_of_this_rancher(client, summary):
        attributes = {"": describe_change("a file and its token", None)}
        recorder.delete(KUBECONFIG, str(path), attributes, file.delete, identity=summary, path=[str(path)])


def _is_of_this_rancher(client: RancherClient, summary: KubeconfigSummary) -> bool:
    rancher_urls = (client.access.url, client.read_setting("server-url"))
    return summary.host in {urlsplit(url).hostname for url in rancher_urls}


def _parse_kubeconfig(text: str, cluster_name: str, source: object) -> KubeconfigSummary:
    """Parse Rancher's kubeconfig for one cluster. Refuse any other, such as the user's ``~/.kube/config``."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        content = safe_yaml.parse_mapping(text, str(source))
        urls = {entry["name"]: entry["cluster"]["server"] for entry in content["clusters"]}
        (user,) = content["users"]
        url = urls[cluster_name]
        if "/k8s/clusters/" in url and all(f"{name}-".startswith(f"{cluster_name}-") for name in urls):
            token_name = user["user"].get("token", "").partition(":")[0] or None
            return KubeconfigSummary(urlsplit(url).hostname, url.rpartition("/")[2], token_name)
    raise InputError(f"{source} is not Rancher's kubeconfig for only {cluster_name}, so it was not changed.")


def _parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _stale_reason(client: RancherClient, summary: KubeconfigSummary, cluster_id: str | None) -> str:
    """Return why a kubeconfig needs renewal, or an empty string. Raise if it must not be replaced."""
    if summary.token_name == client.access_key:
        raise InputError("This kubeconfig holds the API key, so it was not changed.")
    if summary.cluster_id != cluster_id:
        if not _is_of_this_rancher(client, summary):
            raise InputError(
                f"This kubeconfig is for another Rancher, {summary.host}, so it was not changed."
            )
        return "for an earlier cluster"
    if not summary.token_name:
        return ""
    token = client.get(f"/v3/tokens/{summary.token_name}", FORBIDDEN_OR_NOT_FOUND)
    if not token or token.get("expired") or token.get("enabled") is False:
        return "no longer valid"
    if not token.get("expiresAt"):
        return ""
    expiry = _parse_time(token["expiresAt"])
    lifetime = expiry - _parse_time(token["created"])
    margin = min(timedelta(days=client.access.renew_days), lifetime / 3)
    return f"valid until {token['expiresAt']}" if expiry - margin < datetime.now(timezone.utc) else ""


class KubeconfigFile:
    """
    One kubeconfig file, and the record of a renewal that is under way.

    The record lets the next run revoke what a killed run left behind. Its keys are ``old`` (the name of
    the token being replaced), ``before`` (the tokens that existed before the request) and ``at`` (its time).
    """

    def __init__(self, client: RancherClient, cluster_name: str, path: Path) -> None:
        self._client = client
        self._cluster_name = cluster_name
        self._path = path
        self._record_path = client.cache_folder / f"kubeconfig-{hashing.sha256_hex(bytes(path))[:16]}.json"

    def read(self) -> KubeconfigSummary | None:
        """Return a summary of the file, or None if it is missing or empty."""
        text = file_io.read_text(self._path, str(self._path)) if self._path.exists() else ""
        return _parse_kubeconfig(text, self._cluster_name, self._path) if text.strip() else None

    def describe_revocation(self, recorder: Recorder, token_name: str) -> Change:
        """Return the revocation of a token that this file no longer holds."""
        attributes = {f"token {token_name}": describe_change("valid", "revoked")}
        return recorder.describe(Action.UPDATE, KUBECONFIG, str(self._path), attributes, desired=_REVOCATION)

    def revoke_leftover_token(self, recorder: Recorder) -> None:
        """End a recorded renewal: revoke the old token if the new one was saved, or else the new one."""
        record = file_io.read_cache(self._record_path, _RECORD_VERSION)
        if not record:
            return
        current_token = self._read_token_name()
        if current_token and current_token != record["old"]:
            leftovers = [record["old"]]
        else:
            leftovers = [
                name
                for name, created in self._fetch_creation_times().items()
                if name not in record["before"]
                and abs(_parse_time(created) - _parse_time(record["at"])) < _CREATION_WINDOW
            ]
            if len(leftovers) > 1:  # the user may have made one of them, so none is revoked
                recorder.warnings.append(f"One of the tokens {', '.join(leftovers)} may be unused.")
                leftovers = []
        log.debug(
            "The renewal of %s that began at %s left these tokens: %s", self._path, record["at"], leftovers
        )
        for name in filter(None, leftovers):
            recorder.apply(self.describe_revocation(recorder, name), partial(self._revoke, name))
        if not recorder.dry_run:
            self._record_path.unlink()

    def renew(self, cluster_id: str, recorder: Recorder) -> None:
        """Request a new kubeconfig and save it. Call ``revoke_leftover_token`` afterwards."""
        attempt = partial(self._attempt_renewal, cluster_id, recorder)
        poll(attempt, self._client.access.timeouts.api, also_on=(UnknownOutcomeError,))

    def delete(self) -> None:
        """Revoke the file's token, and then delete the file."""
        token_name = self._read_token_name()
        if token_name:
            self._revoke(token_name)
        self._path.resolve().unlink()

    def _attempt_renewal(self, cluster_id: str, recorder: Recorder) -> None:
        self.revoke_leftover_token(recorder)
        old_token = self._read_token_name()
        requested_at = datetime.now(timezone.utc).isoformat()
        record = {"old": old_token, "before": list(self._fetch_creation_times()), "at": requested_at}
        file_io.write_document(self._record_path, _RECORD_VERSION, record)
        try:
            response = self._client.request(
                "POST", f"/v3/clusters/{cluster_id}", params={"action": "generateKubeconfig"}
            )
        except ApiError as error:
            self._record_path.unlink()
            if error.status in FORBIDDEN_OR_NOT_FOUND:  # a new cluster's permissions arrive late
                raise TransientError(str(error)) from error
            raise
        try:
            _parse_kubeconfig(response["config"], self._cluster_name, "Rancher's answer")
            file_io.write_atomic(self._path.resolve(), response["config"].encode())
        except EstateError:
            self.revoke_leftover_token(Recorder(recorder.system, recorder.scope, dry_run=False))
            raise

    def _read_token_name(self) -> str | None:
        summary = self.read()
        return summary.token_name if summary else None

    def _fetch_creation_times(self) -> dict[str, str]:
        """Return when each kubeconfig token of the API key's user was created, by token name."""
        tokens = self._client.iter_collection("/v3/tokens")
        return {token["id"]: token["created"] for token in tokens if token["id"].startswith("kubeconfig-")}

    def _revoke(self, token_name: str) -> None:
        try:
            self._client.request("DELETE", f"/v3/tokens/{token_name}")
        except ApiError as error:
            if error.status not in FORBIDDEN_OR_NOT_FOUND:
                raise
